"""A pipeline folder, loaded: its sensors, its compiled rules and its digest."""

import hashlib
import json
import math
import tomllib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from sensecert.errors import InvalidRequestError, PipelineError, UnknownPipelineError, blaming, suggest
from sensecert.files.text import read_text
from sensecert.inputs import InputSpec
from sensecert.pipeline.deciding import Deciding
from sensecert.pipeline.levels import describe_levels
from sensecert.pipeline.manifest import TRUST_KEYS, Manifest, check_table
from sensecert.pipeline.masking import Masking, read_masking
from sensecert.pipeline.pixels import Pixels, pixels_of
from sensecert.pipeline.sensors import Sensor, read_sensors
from sensecert.pipeline.windows import overlapping
from sensecert.results import InputInfo, InputRadius, PipelineInfo, SensorInfo
from sensecert.smoothing.gaussian import Gaussian
from sensecert_reasoning import (
    Answers,
    Decider,
    MarkovNetwork,
    Reasoner,
    RulesError,
    RuleSource,
    Trust,
    WorldPredictor,
    canonical_atom,
    exactly_one,
)
from sensecert_reasoning.arrays import Bools

BUNDLED = Path(__file__).parents[1] / "bundled"
MANIFEST = "pipeline.toml"


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Sensors and the rules that join them. `digest` identifies the contents of its files."""

    name: str
    digest: str
    sigma: float  # the least, if named inputs have their own
    input: InputSpec
    classes: tuple[str, ...]  # empty if it has an `answer`
    atoms: tuple[str, ...]  # the sensed ones, in the order of every per-atom array
    sensors: tuple[Sensor, ...]
    trust: Trust
    rules_text: str
    source: RuleSource  # from which another process builds the same reasoner
    reasoner: Reasoner
    masking: Masking
    decides_by_world: bool = False
    answer: str | None = None  # the predicate whose true atoms are the answer
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # further choices among atoms
    sigmas: Mapping[str, float] = field(default_factory=dict)  # of the named inputs
    pixels: Pixels | None = None  # if it gives a mask

    def require_one_label(self, what: str) -> None:
        if self.pixels:
            raise InvalidRequestError(
                f"{self.name} gives a mask, and {what} needs one label for the whole input; "
                "a mask can be certified within an L2 radius, served, verified and evaluated"
            )

    @cached_property
    def decision(self) -> Decider:
        """The choice of the class with the largest marginal probability."""
        if self.decides_by_world:
            raise PipelineError(f'{self.name} has decide = "world", and this needs decide = "marginal"')
        return self.reasoner.decision(self.classes)

    @cached_property
    def deciding(self) -> Deciding:
        """The reading of the label from the most probable world."""
        network, sensors = self.reasoner, self.sensors
        if not (self.decides_by_world and isinstance(network, MarkovNetwork)):
            raise PipelineError(f'{self.name} has decide = "marginal", and this needs decide = "world"')
        cap = np.repeat([sensor.cap for sensor in sensors], [len(sensor.names) for sensor in sensors])
        answers = None if self.answer is None else Answers(network.rules, self.answer, network.atoms)
        predictor = WorldPredictor(network, self.parts, self.trust.scale, cap)
        return Deciding.of(predictor, self.classes, answers)

    @cached_property
    def level_decisions(self) -> dict[str, Decider]:
        decisions = {}
        for name, atoms in self.levels.items():
            with _blaming(f"levels.{name}"):
                decisions[name] = self.reasoner.decision(atoms)
        return decisions

    @cached_property
    def parts(self) -> list[list[int]]:
        """The atoms of the sensors that read each part of the input. No two parts share a value."""
        sets = overlapping([sensor.window for sensor in self.sensors], self.input.shape)
        atoms = range(len(self.atoms))
        return [[atom for index in each for atom in atoms[self.sensors[index].atoms]] for each in sets]

    @cached_property
    def entries(self) -> list[list[Sensor]]:
        """The sensors of each table in pipeline.toml, which are several if it has tiles."""
        return [list(tiles) for _, tiles in groupby(self.sensors, lambda sensor: sensor.place)]

    @cached_property
    def smoothing(self) -> Gaussian:
        return Gaussian(self.sigma, math.prod(self.input.shape))

    @cached_property
    def groups(self) -> list[slice]:
        """The slices of `atoms` in which each draw votes for exactly one atom."""
        return [sensor.atoms for sensor in self.sensors if sensor.categorical and not sensor.soft]

    @cached_property
    def sensed_classes(self) -> list[int]:
        classes = set(self.classes)
        return [index for index, atom in enumerate(self.atoms) if atom in classes]

    @cached_property
    def soft(self) -> Bools:
        """Which atoms' counts are sums of probabilities."""
        return np.repeat([s.soft for s in self.sensors], [s.atoms.stop - s.atoms.start for s in self.sensors])

    @cached_property
    def units(self) -> list[list[int]]:
        """The atoms that an attacker reaches together: a categorical sensor's, or one binary column."""
        spans = [(list(range(s.atoms.start, s.atoms.stop)), s.categorical) for s in self.sensors]
        return [unit for span, whole in spans for unit in ([span] if whole else ([atom] for atom in span))]

    @cached_property
    def leader_without_votes(self) -> int:
        """The most likely class when every sensor is undecided."""
        return int(self.decision.marginals(self.trust.weights(np.zeros(len(self.atoms)))).argmax())

    @cached_property
    def plans(self) -> dict[object, Any]:
        """What certification has worked out for its latest requests. It goes when the pipeline does."""
        return {}

    @cached_property
    def info(self) -> PipelineInfo:
        spec, answers = self.input, self.deciding.answers if self.answer else None
        sensors = tuple(SensorInfo(self.atoms[s.atoms], s.categorical, s.soft) for s in self.sensors)
        return PipelineInfo(
            self.name,
            self.digest,
            self.sigma,
            spec.shape,
            spec.range,
            self.classes,
            self.atoms,
            sensors,
            self.answer,
            inputs=tuple(
                InputInfo(name, x.shape, x.range, self.sigmas[name], x.framing)
                for name, x in spec.named.items()
            ),
            levels=describe_levels(self.reasoner, self.classes, self.levels),
            answer_atoms=answers.atoms if answers else (),
            answer_by_place=bool(answers and answers.places),
            framing=spec.framing,
            gives_masks=self.pixels is not None,
        )

    def radii(self, radius: float) -> tuple[InputRadius, ...]:
        """How far each named input may move alone, given a certificate's `radius`."""
        return tuple(InputRadius(name, radius * (sigma / self.sigma)) for name, sigma in self.sigmas.items())


def load_pipeline(location: str | Path, *, masks: bool = False) -> Pipeline:
    """Load a pipeline folder, or a bundled pipeline by its name.

    One that gives `masks` is refused, unless the caller says that it can use them.
    """
    path = find_manifest(location)
    with _blaming(path):
        document = tomllib.loads(read_text(path))
    manifest = check_table(Manifest, document, str(path))
    spec = _input_spec(manifest)
    sensors = tuple(read_sensors(manifest, spec, path))
    atoms = tuple(atom for sensor in sensors for atom in sensor.names)
    with _blaming(f"{path}: rules"):
        rules = read_text(path.parent / manifest.rules) if manifest.rules else ""
    try:
        source = _rule_source(manifest, rules)
        reasoner = source.build(atoms)
    except RulesError as error:
        file = path.parent / (manifest.rules or MANIFEST)
        raise PipelineError(str(error).replace(f"{file.name}:", f"{file}:")) from None
    trust = Trust(*(np.concatenate([s.per_atom(key) for s in manifest.sensors]) for key in TRUST_KEYS))
    masking = read_masking(manifest, spec, sensors, path)
    readers = sensors + masking.sensors if masking.has_model else sensors

    # Parsed rather than raw, so that line endings and TOML comments do not make a new version.
    identity = [document, rules.strip(), [s.model.digest for s in readers]]
    pipeline = Pipeline(
        name=manifest.name,
        digest="sha256:" + hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest(),
        sigma=manifest.least_sigma,
        input=spec,
        classes=tuple(map(canonical_atom, manifest.classes)),
        atoms=atoms,
        sensors=sensors,
        trust=trust,
        rules_text=rules,
        source=source,
        reasoner=reasoner,
        masking=masking,
        decides_by_world=manifest.decide == "world",
        answer=manifest.answer,
        levels={name: tuple(map(canonical_atom, atoms)) for name, atoms in manifest.levels.items()},
        sigmas=manifest.sigmas,
    )
    # Found now, since a request that is out of time needs it. It fails if the trust contradicts the rules.
    with _blaming(path):
        _ = pipeline.deciding.undecided if pipeline.decides_by_world else pipeline.leader_without_votes
        _ = pipeline.level_decisions
        for level in pipeline.info.levels if masking.has_model else ():
            if "" in level.labels:
                raise PipelineError(
                    f"sticker.model: it gives only a class, and the hard rules do not put "
                    f"{pipeline.classes[level.labels.index('')]!r} in one of levels.{level.name}"
                )
        if manifest.decide == "pixel":
            ground = reasoner.rules if isinstance(reasoner, MarkovNetwork) else ()
            pixels = pixels_of(manifest, spec, pipeline.classes, ground, pipeline.info.levels)
            pipeline = replace(pipeline, pixels=pixels)
    if not masks:
        pipeline.require_one_label("this command")
    return pipeline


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


def _rule_source(manifest: Manifest, text: str) -> RuleSource:
    return RuleSource(
        text if manifest.rules else exactly_one([canonical_atom(name) for name in manifest.classes]),
        Path(manifest.rules or "").name,  # later errors go to clients, who must not learn the server's paths
        manifest.reasoner,
        interior=tuple(map(canonical_atom, manifest.interior)),
        tie=manifest.tie,
        budget=manifest.search_budget,
        prefers_own_syntax=manifest.format == 1,
    )


def _input_spec(manifest: Manifest) -> InputSpec:
    if manifest.input:
        return manifest.input.spec
    return InputSpec.joining({name: table.spec for name, table in manifest.inputs.items()})


def _blaming(place: object) -> AbstractContextManager[None]:
    return blaming(place, PipelineError, RulesError, tomllib.TOMLDecodeError, raising=PipelineError)
