"""One evaluation: certify each example once, then derive every figure from the certificates."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from sensecert.certifier import Certifier
from sensecert.datasets import Dataset, DatasetError, load_dataset
from sensecert.datasets.answers import TRUTH_VALUES
from sensecert.errors import InvalidRequestError, SensorError, VersionError
from sensecert.evaluation import plots, records, variants
from sensecert.evaluation.ablations import by_attacked_share, by_rule_group
from sensecert.evaluation.baseline import baseline
from sensecert.evaluation.records import Record
from sensecert.evaluation.report import as_markdown, write_csv
from sensecert.evaluation.summary import Summary, summarise
from sensecert.evaluation.variants import Variant, Verdict
from sensecert.files.folders import claimed_folder, replacing
from sensecert.pipeline.load import Pipeline
from sensecert.progress import counted
from sensecert.request import DEFAULT_ALPHA, DEFAULT_SAMPLES, Options, Request
from sensecert.results import Certificate, PipelineInfo
from sensecert.sampling.devices.choice import Provider

DEFAULT_SIGMAS = (0, 0.5, 1, 2, 3)


@dataclass(frozen=True)
class Settings:
    """The options of `sensecert evaluate`.

    A run that resumes may change `radii`, `rule_groups` and `attacked_shares`, because they need no draws.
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

    def __post_init__(self) -> None:
        Request(**self.options)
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
    def ablates(self) -> bool:
        return self.rule_groups or bool(self.attacked_shares)


@dataclass(frozen=True)
class Backend:
    """A source of certificates for `evaluate_on`, such as a `Certifier` or a server."""

    info: PipelineInfo
    certify: Callable[..., Certificate]  # with the signature of `Certifier.certify`
    files: Pipeline | None = None  # only the ablations need them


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
        backend = Backend(certifier.pipeline.info, certifier.certify, certifier.pipeline)
        return evaluate_on(backend, data, out, settings)


def evaluate_on(
    backend: Backend, data: str | Path | Dataset, out: str | Path, settings: Settings | None = None
) -> Summary:
    """Do what `evaluate` does, with any source of certificates, such as a server."""
    info, out, settings = backend.info, Path(out), settings or Settings()
    if not isinstance(data, Dataset):
        classes, answers = (TRUTH_VALUES, None) if settings.query else (info.classes, info.spelling)
        data = load_dataset(data, info.spec, classes, rename=settings.class_map, answers=answers)
    wanted = _variants(backend, settings)
    rows = sorted(np.random.default_rng(settings.seed).permutation(len(data))[: settings.limit].tolist())
    identity = {
        "digest": info.digest,
        **settings.options,
        "examples": len(rows),
        "seed": settings.seed if len(rows) < len(data) else None,
        "data": _fingerprint(data, rows),
    }
    with claimed_folder(out, records.IDENTITY, identity):
        done = records.resume(out, info.digest)
        for row in counted("evaluating", [row for row in rows if row not in done]):
            done[row] = _certify(backend, data, row, settings)
            records.append(out, done[row])
        finished = [done[row] for row in rows]
        found = [record.certificate for record in finished]
        verdicts = {
            name: [variant(each) if each else Verdict() for each in counted(f"scoring {name!r}", found)]
            for name, variant in wanted.items()
        }
        with replacing(out) as staged:
            return _report(staged, info, settings, finished, verdicts)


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


def _fingerprint(data: Dataset, rows: Sequence[int]) -> str:
    """A hash of the labels and decoded inputs, so that a run resumes if its data moved, but not changed."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps([row, data.label(row)]).encode())
        with suppress(DatasetError):
            digest.update(data.input(row).tobytes())
    return f"sha256:{digest.hexdigest()}"


def _certify(backend: Backend, data: Dataset, row: int, settings: Settings) -> Record:
    name, truth = data.names[row], data.label(row)
    try:
        certificate = backend.certify(data.input(row), **settings.options)
    except (DatasetError, SensorError) as error:
        return Record(row, name, truth, None, str(error).removeprefix(f"{name}: "))
    if certificate.digest != backend.info.digest:
        raise VersionError(f"{backend.info.name} changed during the run, to {certificate.digest}")
    return Record(row, name, truth, certificate)


def _report(
    out: Path,
    info: PipelineInfo,
    settings: Settings,
    done: Sequence[Record],
    verdicts: Mapping[str, Sequence[Verdict]],
) -> Summary:
    radii = settings.radii or [float(f"{sigmas * info.sigma:.6g}") for sigmas in DEFAULT_SIGMAS]
    summary = summarise(info, Request(**settings.options), radii, done, verdicts)
    (out / "summary.json").write_text(json.dumps(asdict(summary), indent=2) + "\n", "utf-8")
    (out / "summary.md").write_text(as_markdown(summary), "utf-8")
    write_csv(out / "records.csv", done, verdicts)
    plots.write_margins(out, info, done, verdicts)
    if plots.can_plot():
        plots.plot_accuracy([out], out / "accuracy.png")
        plots.plot_margins(out, out / "margins.png")
    return summary
