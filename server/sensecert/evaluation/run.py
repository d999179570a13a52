"""One evaluation: certify each example once, then derive every figure from the certificates."""

import hashlib
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sensecert.certifier import Certifier
from sensecert.datasets import Dataset, DatasetError, load_dataset
from sensecert.datasets.answers import TRUTH_VALUES
from sensecert.errors import InvalidRequestError, SensecertError, SensorError, Sifted, VersionError
from sensecert.evaluation import plots, records, variants
from sensecert.evaluation.ablations import by_attacked_share, by_rule_group
from sensecert.evaluation.baseline import baseline
from sensecert.evaluation.page import Examples, write_page
from sensecert.evaluation.records import Record
from sensecert.evaluation.report import as_markdown, write_csv
from sensecert.evaluation.summary import Summary, summarise
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import Variant
from sensecert.files.folders import claimed_folder, replacing
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.progress import in_batches
from sensecert.request import DEFAULT_ALPHA, DEFAULT_SAMPLES, Options, Request
from sensecert.results import Certificate, PipelineInfo
from sensecert.sampling.devices.choice import Provider
from sensecert.threat import EDITS, EVERY_SENSOR, Threat

DEFAULT_SIGMAS = (0, 0.5, 1, 2, 3)


@dataclass(frozen=True)
class Settings:
    """The options of `sensecert evaluate`.

    A run that resumes may change `radii`, `rule_groups` and `attacked_shares`, because they need no draws.
    It may also add an edit. A run with an edit measures the L2 radius only if it sets one of those three.
    """

    samples: int = DEFAULT_SAMPLES
    alpha: float = DEFAULT_ALPHA
    radii: tuple[float, ...] | None = None  # in the input's units; by default, multiples of sigma
    limit: int | None = None  # the size of a random subset
    seed: int = 0  # chooses that subset; noise is never seeded
    class_map: Mapping[str, str] | None = None  # for data given as a path
    rule_groups: bool = False
    attacked_shares: tuple[float, ...] = ()
    query: str | None = None  # a formula to certify in place of the label; the data says true or false
    sticker: int | None = None  # this and the next three are edits, as in `Threat`; each is measured alone
    rotate: float | None = None
    gain: tuple[float, float] | None = None
    translate: int | None = None

    def __post_init__(self) -> None:
        for threat in self.threats:
            Request(**self.options | Options(threat=threat))
        for radius in self.radii or ():
            Request(radius=radius)
        if self.limit is not None and self.limit < 1:
            raise InvalidRequestError(f"limit is {self.limit}; it must be 1 or more")
        if self.seed < 0:
            raise InvalidRequestError(f"seed is {self.seed}; it must not be negative")
        if not all(0 <= share <= 1 for share in self.attacked_shares):
            raise InvalidRequestError(f"attacked shares are {self.attacked_shares}; each must be from 0 to 1")

    @property
    def options(self) -> Options:
        """What is asked of each certificate. A run resumes only with the same."""
        return Options(samples=self.samples, alpha=self.alpha, query=self.query)

    @property
    def threats(self) -> list[Threat]:
        edits = [Threat(**{edit: size}) for edit in EDITS if (size := getattr(self, edit)) is not None]
        return [EVERY_SENSOR, *edits] if self.radii or self.ablates or not edits else edits

    @property
    def ablates(self) -> bool:
        return self.rule_groups or bool(self.attacked_shares)

    def rows(self, count: int) -> list[int]:
        return sorted(np.random.default_rng(self.seed).permutation(count)[: self.limit].tolist())


@dataclass(frozen=True)
class Backend:
    """A source of certificates for `evaluate_on`, such as a `Certifier` or a server."""

    info: PipelineInfo
    certify: Callable[..., Certificate]  # with the signature of `Certifier.certify`
    files: Pipeline | None = None  # for the ablations, and to tell which labels the rules forbid
    certify_batch: Callable[..., Sequence[Certificate | SensecertError]] | None = None  # if it has one


def evaluate(
    pipeline: str | Path | Pipeline,
    data: str | Path | Dataset,
    out: str | Path,
    settings: Settings | None = None,
    *,
    provider: Provider = "auto",
    workers: int | None = None,
) -> Summary:
    """Certify labelled `data` in this process, and write the results to `out`. A second call resumes."""
    with Certifier(pipeline, provider=provider, workers=workers) as certifier:
        backend = Backend(
            certifier.pipeline.info, certifier.certify, certifier.pipeline, certifier.certify_batch
        )
        return evaluate_on(backend, data, out, settings)


def evaluate_on(
    backend: Backend, data: str | Path | Dataset, out: str | Path, settings: Settings | None = None
) -> Summary:
    """Do what `evaluate` does, with any source of certificates, such as a server."""
    info, out, settings = backend.info, Path(out), settings or Settings()
    if info.gives_masks:
        raise InvalidRequestError(f"{info.name} gives masks, which sensecert.evaluation.masks evaluates")
    source = None if isinstance(data, Dataset) else Path(data)
    if not isinstance(data, Dataset):
        classes, answers = (TRUTH_VALUES, None) if settings.query else (info.classes, info.spelling)
        data = load_dataset(data, info.spec, classes, rename=settings.class_map, answers=answers)
    within_radius = _variants(backend, settings)
    under_edit = {
        variants.LABEL: variants.as_certified,
        **({} if settings.query else variants.by_level(info)),
    }
    rows = settings.rows(len(data))
    fingerprint = fingerprint_of(data, rows)
    identity = {
        "digest": info.digest,
        **settings.options,
        "examples": len(rows),
        "seed": settings.seed if len(rows) < len(data) else None,
        "data": fingerprint,
    }
    with claimed_folder(out, records.IDENTITY, identity):
        done = records.resume(out, info.digest, settings.threats)
        _finish(backend, data, rows, settings, out, done)
        finished = sorted((t for t in done if done[t].keys() >= set(rows)), key=_in_order)
        trials = [
            Trial.of(t, [done[t][row] for row in rows], under_edit if t.edit else within_radius)
            for t in finished
        ]
        radii = settings.radii or [float(f"{sigmas * info.sigma:.6g}") for sigmas in DEFAULT_SIGMAS]
        summary = summarise(info, Request(**settings.options), radii, trials)
        forbidden = () if settings.query else _forbidden(backend, trials[0])
        summary = replace(summary, notes=[*summary.notes, *forbidden, *_left_out(done, finished)])
        with replacing(out) as staged:
            write_page(staged / "report.html", info, summary, trials, Examples(data, source, fingerprint))
            _report(staged, info, summary, trials)
        return summary


def _finish(
    backend: Backend,
    data: Dataset,
    rows: Sequence[int],
    settings: Settings,
    out: Path,
    done: Mapping[Threat, dict[int, Record]],
) -> None:
    """Take each example under all the threats in turn, so that an unfit threat fails at the start."""
    threats, size = settings.threats, 4 * math.prod(backend.info.shape)
    unfinished = [row for row in rows if any(row not in done[t] for t in threats)]
    for batch in in_batches("evaluating", unfinished, lambda _: size):
        missing = {t: [row for row in batch if row not in done[t]] for t in threats}
        found = {
            t: certify_rows(backend, data, missing[t], settings.options | Options(threat=t)) for t in threats
        }
        for threat in threats:
            for row, record in zip(missing[threat], found[threat], strict=True):
                records.append(out, threat, record)
                done[threat][row] = record


def _in_order(threat: Threat) -> tuple[int, Any]:
    return (EDITS.index(threat.edit), getattr(threat, threat.edit)) if threat.edit else (-1, 0)


def _left_out(begun: Collection[Threat], finished: Collection[Threat]) -> Iterator[str]:
    if EVERY_SENSOR not in begun:
        yield "The L2 radius was not measured. To add it, repeat the command with --radii."
    if unfinished := [records.name_of(threat) for threat in begun if threat not in finished]:
        yield f"Left out, because an earlier run did not finish them: {'; '.join(unfinished)}."


def _forbidden(backend: Backend, trial: Trial) -> Iterator[str]:
    """A note on the true labels that no world has. They would otherwise pass for the sensors' mistakes."""
    files = backend.files
    if files is None or files.digest != backend.info.digest or not files.decides_by_world:
        return
    unseen = {record.truth for record in trial.records} - {verdict.label for verdict in trial.own}
    forbidden = {label for label in unseen if not files.deciding.can_give(label)}
    if found := [record for record in trial.records if record.truth in forbidden]:
        yield (
            f"Counted as wrong, since the hard rules forbid their labels: {len(found):,}. "
            f"The first is {found[0].input}, labelled {found[0].truth}."
        )


def _variants(backend: Backend, settings: Settings) -> dict[str, Variant]:
    info, files = backend.info, backend.files
    found: dict[str, Variant] = {variants.KNOWLEDGE: variants.as_certified}
    if not settings.query:
        found |= baseline(info) | variants.by_level(info)
    if not settings.ablates:
        return found
    if files is None or files.digest != info.digest:
        raise InvalidRequestError(
            f"the ablations need the files of {info.name} with the digest {info.digest}"
        )
    if settings.rule_groups:
        found |= by_rule_group(files)
    return found | by_attacked_share(files, settings.attacked_shares)


def fingerprint_of(data: Dataset, rows: Sequence[int]) -> str:
    """A hash of the labels and decoded inputs, so that a run resumes if its data moved, but not changed."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps([row, data.label(row)]).encode())
        with suppress(DatasetError):
            digest.update(data.input(row).tobytes())
    return f"sha256:{digest.hexdigest()}"


def certify_rows(backend: Backend, data: Dataset, rows: Sequence[int], options: Options) -> list[Record]:
    def alone(x: Tensor) -> Certificate | SensecertError:
        try:
            return backend.certify(x, **options)
        except SensorError as error:
            return error

    batch = Sifted(data.input, rows)
    together = backend.certify_batch
    outcomes = together(batch.usable, **options) if together else list(map(alone, batch.usable))
    return [_record(backend.info, data, *each) for each in zip(rows, batch.merged(outcomes), strict=True)]


def _record(info: PipelineInfo, data: Dataset, row: int, outcome: Certificate | SensecertError) -> Record:
    name, truth = data.names[row], data.label(row)
    if isinstance(outcome, DatasetError | SensorError):
        return Record(row, name, truth, None, str(outcome).removeprefix(f"{name}: "))
    if isinstance(outcome, SensecertError):
        raise outcome
    if outcome.digest != info.digest:
        raise VersionError(f"{info.name} changed during the run, to {outcome.digest}")
    return Record(row, name, truth, outcome)


def _report(out: Path, info: PipelineInfo, summary: Summary, trials: Sequence[Trial]) -> None:
    (out / "summary.json").write_text(json.dumps(asdict(summary), indent=2) + "\n", "utf-8")
    (out / "summary.md").write_text(as_markdown(summary), "utf-8")
    write_csv(out / "records.csv", trials)
    if summary.variants:
        plots.write_margins(out, info, trials[0])
    if summary.variants and plots.can_plot():
        plots.plot_accuracy([out], out / "accuracy.png")
        plots.plot_margins(out, out / "margins.png")
