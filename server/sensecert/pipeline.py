"""A pipeline folder, loaded: its sensors, its compiled rules and its digest."""

import hashlib
import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sensecert.errors import PipelineError, UnknownPipelineError, suggest
from sensecert.inputs import InputSpec
from sensecert.manifest import Manifest, check_manifest
from sensecert.models import Model, read_model
from sensecert.results import PipelineInfo
from sensecert_reasoning import Decision, MarkovNetwork, RulesError, exactly_one, parse_rules
from sensecert_reasoning.trust import Trust

BUNDLED = Path(__file__).parent / "bundled"
MANIFEST = "pipeline.toml"


@dataclass(frozen=True)
class Sensor:
    """One output of one model, which reports a run of the pipeline's atoms."""

    model: Model
    output: str
    categorical: bool
    atoms: slice
    place: str  # where pipeline.toml declares it, for messages


@dataclass(frozen=True, eq=False)
class Pipeline:
    name: str
    digest: str
    sigma: float
    input: InputSpec
    classes: tuple[str, ...]
    atoms: tuple[str, ...]  # the sensed ones, in the order of every per-atom array
    sensors: tuple[Sensor, ...]
    trust: Trust
    decision: Decision

    @property
    def groups(self) -> list[slice]:
        """The runs of atoms among which each draw votes for exactly one."""
        return [sensor.atoms for sensor in self.sensors if sensor.categorical]

    @property
    def info(self) -> PipelineInfo:
        spec = self.input
        return PipelineInfo(
            self.name, self.digest, self.sigma, spec.shape, spec.range, self.classes, self.atoms
        )


def load_pipeline(location: str | Path) -> Pipeline:
    """Load a pipeline folder, or a bundled pipeline by its name."""
    path = find_manifest(location)
    with _blaming(str(path)):
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    manifest = check_manifest(document, str(path))
    sensors = _read_sensors(manifest, path)
    atoms = tuple(atom for sensor in manifest.sensors for atom in sensor.atoms)

    rules_text = ""
    if manifest.rules:
        with _blaming(f"{path}: rules: {manifest.rules}"):
            rules_text = (path.parent / manifest.rules).read_text(encoding="utf-8-sig")
    try:
        rules = (
            parse_rules(rules_text, source=str(path.parent / manifest.rules))
            if manifest.rules
            else exactly_one(manifest.classes)
        )
        decision = MarkovNetwork(rules, atoms, manifest.interior).decision(manifest.classes)
    except RulesError as error:
        raise PipelineError(str(error)) from None

    # Parsed rather than raw, so that line endings and TOML comments do not make a new version.
    identity = [document, rules_text.strip(), [sensor.model.digest for sensor in sensors]]
    trust = {
        key: np.concatenate([sensor.per_atom(key) for sensor in manifest.sensors])
        for key in ("scale", "floor", "ceiling")
    }
    limits = manifest.input.range
    return Pipeline(
        name=manifest.name,
        digest="sha256:" + hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest(),
        sigma=manifest.sigma,
        input=InputSpec(tuple(manifest.input.shape), (limits[0], limits[1]) if limits else None),
        classes=tuple(manifest.classes),
        atoms=atoms,
        sensors=sensors,
        trust=Trust(**trust),
        decision=decision,
    )


def find_manifest(location: str | Path) -> Path:
    bundled = {path.parent.name: path for path in sorted(BUNDLED.glob(f"*/{MANIFEST}"))}
    if (path := Path(location) / MANIFEST).is_file():
        return path
    if str(location) in bundled:
        return bundled[str(location)]
    raise UnknownPipelineError(
        f"{str(location)!r} is neither a folder with a {MANIFEST} nor a bundled pipeline; "
        + suggest(str(location), bundled)
    )


def _read_sensors(manifest: Manifest, path: Path) -> tuple[Sensor, ...]:
    models: dict[Path, Model] = {}
    sensors: list[Sensor] = []
    for index, table in enumerate(manifest.sensors):
        place = f"{path}: sensors[{index}]"
        file = path.parent / table.model
        with _blaming(f"{place}.model"):
            model = models[file] = models.get(file) or read_model(file)
        with _blaming(f"{place}.output"):
            output = model.output_named(table.output)
        start = sensors[-1].atoms.stop if sensors else 0
        atoms = slice(start, start + len(table.atoms))
        sensors.append(Sensor(model, output, table.kind == "categorical", atoms, place))
    return tuple(sensors)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PipelineError(f"{place}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise PipelineError(f"{place}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except (PipelineError, tomllib.TOMLDecodeError) as error:
        raise PipelineError(f"{place}: {error}") from None
