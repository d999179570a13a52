"""Figures of finished runs. They need matplotlib, which the `plot` extra installs."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sensecert.errors import InvalidRequestError, SetupError
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import BASELINES, KNOWLEDGE
from sensecert.files.folders import staged_file
from sensecert.files.printing import printable
from sensecert.results import PipelineInfo

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARGINS = "margins.json"
HOW_TO_PLOT = "plots need matplotlib: pip install 'sensecert[plot]', then repeat the command"


@dataclass(frozen=True)
class _Run:
    pipeline: str
    sigma: float
    right: dict[str, list[float]]  # by variant, the radii of the examples that got their true label
    wrong: dict[str, list[float]]
    examples: int

    @property
    def title(self) -> str:
        return f"{printable(self.pipeline)}, sigma {self.sigma:g}"

    @property
    def main(self) -> list[str]:
        return [name for name in (KNOWLEDGE, *BASELINES) if name in self.right]


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def write_margins(folder: Path, info: PipelineInfo, trial: Trial) -> None:
    """Store the radii from which the figures are drawn."""
    records = trial.records
    run = _Run(info.name, info.sigma, {}, {}, len(records))
    for name, found in trial.verdicts.items():
        pairs = [(v.radius, v.is_right(r.truth)) for v, r in zip(found, records, strict=True) if v.label]
        run.right[name] = [radius for radius, right in pairs if right]
        run.wrong[name] = [radius for radius, right in pairs if not right]
    (folder / MARGINS).write_text(json.dumps(asdict(run)), "utf-8")


def plot_accuracy(folders: Sequence[Path], out: Path, legends: Sequence[str] = ()) -> None:
    """Plot certified accuracy against radius: every variant of one run, or a colour for each of several.

    With `legends`, one for each run, only the pipelines' own curves are drawn, under those names.
    """
    if legends and len(legends) != len(folders):
        raise InvalidRequestError(f"found {len(legends)} legends for {len(folders)} runs; give one for each")
    runs, curves = [_read(folder) for folder in folders], []
    for place, (run, title) in enumerate(zip(runs, _titles(runs, folders), strict=True)):
        if legends:
            curves.append((run, KNOWLEDGE, place, printable(legends[place])))
        elif len(runs) == 1:
            curves += [(run, name, colour, printable(name)) for colour, name in enumerate(run.right)]
        else:
            curves += [(run, name, place, f"{title}: {name}") for name in run.main]
    with _figure(out, "L2 radius", "certified accuracy (%)") as axes:
        for run, name, colour, legend in curves:
            radii = np.sort(run.right[name])
            axes.step(
                [0, *radii],
                100 * np.arange(len(radii), -1, -1) / run.examples,
                where="post",
                color=f"C{colour % 10}",
                linestyle="-" if name == KNOWLEDGE else "--" if name in BASELINES else ":",
                label=f" {legend}",  # a legend leaves out any label that starts with an underscore
            )
        axes.set(xlim=(0, None), ylim=(0, 101), title=runs[0].title if len(runs) == 1 else "")


def _titles(runs: Sequence[_Run], folders: Sequence[Path]) -> list[str]:
    """Names that tell the runs apart: by pipeline and sigma, and if need be by folder."""
    if len({run.title for run in runs}) == len(runs):
        return [run.title for run in runs]
    return [f"{run.title}, {printable(at.resolve().name)}" for run, at in zip(runs, folders, strict=True)]


def plot_margins(folder: Path, out: Path) -> None:
    """How far each example provably is from a change of label; negative where its label is wrong."""
    run = _read(folder)
    margins = [[*run.right[name], *(-radius for radius in run.wrong[name])] for name in run.main]
    reach = max((abs(margin) for each in margins for margin in each), default=0.0) or 1.0
    labels = [
        f"{name} ({run.examples - len(each):,} with no label)"
        for name, each in zip(run.main, margins, strict=True)
    ]
    with _figure(out, "margin: the certified radius, negative for a wrong label", "examples") as axes:
        axes.hist(margins, bins=40, range=(-reach, reach), label=labels)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_title(run.title)


def _read(folder: Path) -> _Run:
    try:
        return _Run(**json.loads((folder / MARGINS).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise InvalidRequestError(f"{folder} holds no finished evaluation of the L2 radius") from None


@contextmanager
def _figure(out: Path, across: str, up: str) -> Iterator["Axes"]:
    if not can_plot():
        raise SetupError(HOW_TO_PLOT)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(8, 5), dpi=130, layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=across, ylabel=up, axisbelow=True)
        axes.grid(alpha=0.25)
        yield axes
        figure.legend(loc="outside lower center", ncols=2, fontsize="small", frameon=False)
        # Drawn in memory, since some of matplotlib's writers do not report a full disk as an OSError.
        try:
            figure.savefig(image := io.BytesIO(), format=Path(out).suffix[1:] or None)
        except ValueError as error:
            raise InvalidRequestError(f"cannot write {out}: {error}") from None
    with staged_file(Path(out)) as staged:
        staged.write_bytes(image.getvalue())
