"""Filling in the page's template, which escapes every value."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sensecert.certification.issuing.statement import edit_in_words, in_grey_levels
from sensecert.evaluation.page.confusion import confusion
from sensecert.evaluation.page.curves import chart
from sensecert.evaluation.page.examples import Examples
from sensecert.evaluation.summary import Summary
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import KNOWLEDGE, LABEL
from sensecert.files.printing import exact, printable, round_down
from sensecert.results import PipelineInfo

Share = tuple[float, float, float]  # with the ends of its 95% interval


@dataclass(frozen=True)
class Result:
    """A threat's line in the table of results."""

    name: str
    meaning: str
    rows: dict[str, tuple[Share, Share]]  # right and wrong, for the label and then for each level
    classes: dict[str, float]  # the share that is certified and right, by true class


def write_page(
    path: Path, info: PipelineInfo, summary: Summary, trials: Sequence[Trial], examples: Examples
) -> None:
    certificates = [r.certificate for trial in trials for r in trial.records if r.certificate]
    page = _environment().get_template("report.html")
    filled = page.render(
        info=info,
        summary=summary,
        trials=trials,
        examples=examples,
        version=version("sensecert"),
        now=datetime.now(UTC).isoformat(),
        times=sorted(c.time for c in certificates if c.time),
        results=[*_within_radii(info, summary), *_under_edits(summary, trials)],
        statements=[words for trial in trials if (words := _statement(trial))],
        chart=chart(trials[0], info.spec) if summary.variants else None,
        confusion=confusion(trials[0], info, query=summary.query),
        grey_levels=in_grey_levels(1, info.spec),
        sizes=Counter(record.truth for record in trials[0].records),
    )
    path.write_text(filled, "utf-8")


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__ or "", "."),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(exact=exact, round_down=round_down, percent=_percent, thousands="{:,}".format)
    return environment


def _percent(share: float) -> str:
    """Neither none nor all is written for a share that only rounds to it."""
    text = f"{100 * share:.1f}"
    return {"0.0": "<0.1", "100.0": ">99.9"}.get(text, text) if 0 < share < 1 else text


def _within_radii(info: PipelineInfo, summary: Summary) -> Iterator[Result]:
    names = {KNOWLEDGE: LABEL} | {name: name for name in summary.variants if name.startswith("level ")}
    for i, radius in enumerate(summary.radii):
        meaning = "every change up to that distance" if radius else "the input as it is"
        if grey := in_grey_levels(radius, info.spec):
            meaning = f"any change of up to {round_down(grey, 2)} grey levels (root mean square)"
        rows = {}
        for name, shown in names.items():
            s = summary.variants[name]
            right = s.accuracy[i], s.accuracy_low[i], s.accuracy_high[i]
            rows[shown] = right, (s.wrong[i], s.wrong_low[i], s.wrong_high[i])
        classes = {truth: by[KNOWLEDGE].accuracy[i] for truth, by in summary.classes.items()}
        yield Result(f"L2 radius {exact(radius)}", meaning, rows, classes)


def _under_edits(summary: Summary, trials: Sequence[Trial]) -> Iterator[Result]:
    for trial in trials:
        if scores := summary.edits.get(trial.name):
            rows = {
                name: ((s.accuracy, s.accuracy_low, s.accuracy_high), (s.wrong, s.wrong_low, s.wrong_high))
                for name, s in scores.items()
            }
            yield Result(trial.name.capitalize(), edit_in_words(trial.threat), rows, scores[LABEL].classes)


def _statement(trial: Trial) -> str:
    """The statement of the first example that is certified and right. Format 1 has no statements."""
    pairs = zip(trial.records, trial.own, strict=True)
    found = (r.certificate for r, verdict in pairs if verdict.holds and verdict.is_right(r.truth))
    return next((c.statement for c in found if c and c.statement), "")
