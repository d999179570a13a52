"""The schema of pipeline.toml."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, JsonValue, ValidationError, field_validator, model_validator

from sensecert.errors import PipelineError, suggest
from sensecert.pipeline.input_table import (
    FRAMING_KEYS,
    MAX_INPUT_VALUES,
    Count,
    InputTable,
    Normalising,
    Table,
)
from sensecert.pipeline.templates import expand, unfilled

MAX_SENSORS = 4096  # each tile is one
TRUST_KEYS = ("scale", "floor", "ceiling")
# Just past what the default budget of draws can prove of one sensor, so it costs no radius there.
DEFAULT_CAP = 4.0
# The keys that format 2 added, at the top of the file and in the tables of the input and the sensors.
NEWER_KEYS = frozenset(
    {
        "decide",
        "answer",
        "levels",
        "inputs",
        "cap",
        "reads",
        "tiles",
        "values",
        "sticker",
        "constants",
        *FRAMING_KEYS,
    }
)

Name = Annotated[str, Field(min_length=1)]
Sigma = Annotated[float, Field(ge=1e-12, le=1e12)]  # so that its square is an ordinary float32
Cuts = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=2, max_length=100)]
PerAtom = float | list[float]
T = TypeVar("T", bound=Table)


class NamedInputTable(InputTable):
    sigma: Sigma | None = None


class SensorTable(Normalising):
    model: Name
    output: Name | None = None
    input: Name | None = None
    constants: dict[Name, JsonValue] = {}
    reads: Name | None = None
    tiles: Annotated[list[Count], Field(min_length=1)] = []
    kind: Literal["categorical", "binary"]
    atoms: Annotated[list[Name], Field(min_length=1)]
    values: Annotated[list[int | Name], Field(min_length=1)] = []
    scores: Literal["logits", "probabilities"] | None = None
    smoothing: Literal["votes", "soft"] = "votes"
    scale: PerAtom = 1.0
    floor: PerAtom = 0.0
    ceiling: PerAtom = 1.0
    cap: Annotated[float, Field(gt=0, le=100)] = DEFAULT_CAP

    @cached_property
    def atoms_by_tile(self) -> list[list[str]]:
        """Without `tiles` or `values`, braces are part of an atom's name."""
        return expand(self.atoms, self.tiles, self.values) if self.tiles or self.values else [self.atoms]

    @cached_property
    def names(self) -> list[str]:
        return [atom for tile in self.atoms_by_tile for atom in tile]

    def per_atom(self, key: str) -> list[float]:
        """A list that is as long as one tile's atoms holds for every tile."""
        value: PerAtom = getattr(self, key)
        if not isinstance(value, list):
            return [value] * len(self.names)
        return value * len(self.atoms_by_tile) if len(value) == len(self.atoms_by_tile[0]) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if math.prod(self.tiles) > MAX_SENSORS:
            raise ValueError(f"tiles is {self.tiles}; the limit is {MAX_SENSORS:,} tiles")
        if self.kind == "categorical" and len(self.atoms_by_tile[0]) < 2:
            single = 'a categorical sensor needs two atoms or more; for one, use kind = "binary"'
            raise ValueError(unfilled(self.atoms, self.tiles, self.values) or single)
        trust = {key: self.per_atom(key) for key in TRUST_KEYS}
        for key, values in trust.items():
            if len(values) != len(self.names):
                raise ValueError(f"{key} has {len(values)} numbers for {len(self.names)} atoms")
        for atom, scale, floor, ceiling in zip(self.names, *trust.values(), strict=True):
            if not (0 <= scale <= 1e6 and 0 <= floor <= ceiling <= 1):
                raise ValueError(
                    f"{atom!r} has scale {scale}, floor {floor} and ceiling {ceiling}; "
                    "they must satisfy scale >= 0 (at most 1e6) and 0 <= floor <= ceiling <= 1"
                )
        return self


class GridTable(Table):
    rows: Cuts
    columns: Cuts

    @model_validator(mode="after")
    def _check(self) -> Self:
        for cuts in (self.rows, self.columns):
            if cuts != sorted(set(cuts)):
                raise ValueError(f"found {cuts}; each number must be larger than the one before")
        return self


class StickerTable(Table):
    size: Count = 1
    fill: Annotated[float, Field(ge=-1e30, le=1e30)] | None = None
    model: Name | None = None
    output: Name | None = None
    grids: Annotated[list[GridTable], Field(max_length=16)] = []

    @field_validator("grids", mode="before")
    @classmethod
    def _one_list_for_both_axes(cls, grids: Any) -> Any:
        if not isinstance(grids, list):
            return grids
        return [{"rows": each, "columns": each} if isinstance(each, list) else each for each in grids]


class Manifest(Table):
    format: Literal[1, 2]
    name: Name
    sigma: Sigma | None = None
    reasoner: Literal["mln", "bayes", "psl"] = "mln"
    tie: Annotated[float, Field(gt=0)] | None = None
    search_budget: Annotated[int, Field(ge=0)] | None = None
    rules: Name | None = None
    decide: Literal["marginal", "world", "pixel"] = "marginal"
    classes: Annotated[list[Name], Field(min_length=2)] = []
    answer: Name | None = None
    levels: dict[Name, Annotated[list[Name], Field(min_length=2)]] = {}
    interior: list[Name] = []
    input: InputTable | None = None
    inputs: dict[Name, NamedInputTable] = {}
    sensors: Annotated[list[SensorTable], Field(min_length=1)]
    sticker: StickerTable | None = None

    @cached_property
    def sigmas(self) -> dict[str, float]:
        """The sigma of each named input, in order of name."""
        return {name: self.inputs[name].sigma or self.sigma or 0 for name in sorted(self.inputs)}

    @property
    def least_sigma(self) -> float:
        return min(self.sigmas.values(), default=self.sigma or 0)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (count := sum(math.prod(each.tiles) for each in self.sensors)) > MAX_SENSORS and self.format > 1:
            raise ValueError(f"sensors: found {count:,} with their tiles; the limit is {MAX_SENSORS:,}")
        return self

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        tables = filter(None, (self.input, *self.sensors))
        newer = NEWER_KEYS & self.model_fields_set.union(*(each.model_fields_set for each in tables))
        if newer and self.format == 1:
            raise ValueError(f"{min(newer)}: this key needs format = 2")
        for index, sensor in enumerate(self.sensors if self.format > 1 else ()):
            if not (sensor.tiles or sensor.values) and (fault := unfilled(sensor.atoms, (), ())):
                raise ValueError(f"sensors[{index}]: {fault}")
        return self

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        if bool(self.input) == bool(self.inputs):
            raise ValueError(
                "inputs: give either these or input" if self.input else "input: this key is required"
            )
        if not (self.sigma or (self.inputs and all(each.sigma for each in self.inputs.values()))):
            raise ValueError("sigma: this key is required")
        if sum(math.prod(each.shape) for each in self.inputs.values()) > MAX_INPUT_VALUES:
            raise ValueError(f"inputs: they hold more than the limit of {MAX_INPUT_VALUES:,} values")
        for key in self.inputs:
            if not key.isidentifier():
                raise ValueError(f"inputs: {key!r} must be letters, digits and _, and start with no digit")
        for index, name in enumerate(sensor.input for sensor in self.sensors):
            if name and not self.inputs:
                raise ValueError(
                    f"sensors[{index}].input: this key goes with named inputs, as in [inputs.left]"
                )
            if self.inputs and name not in self.inputs:
                problem = f"{name!r} is no input" if name else "this key is required"
                raise ValueError(f"sensors[{index}].input: {problem}; {suggest(name or '', self.inputs)}")
        return self

    @model_validator(mode="after")
    def _check_deciding(self) -> Self:
        if not (self.classes or self.answer):
            raise ValueError("classes: this key is required")
        if self.classes and self.answer:
            raise ValueError("answer: give either this key or classes")
        if self.answer and not self.rules:
            raise ValueError(f"answer: this key needs rules, such as {self.answer}(place, value!)")
        keys = self.model_fields_set.union(*(each.model_fields_set for each in self.sensors))
        other, its_keys = ("world", {"answer", "cap"})
        if self.decide == "world":
            other, its_keys = "marginal", {"levels", "floor", "ceiling", "search_budget"}
            if self.reasoner != "mln":
                raise ValueError('decide: "world" goes with reasoner = "mln"')
        if misplaced := keys & its_keys:
            raise ValueError(f'{min(misplaced)}: this key goes with decide = "{other}"')
        return self

    @model_validator(mode="after")
    def _check_sticker(self) -> Self:
        if self.sticker and self.inputs:
            raise ValueError("sticker: this table goes with one image, not with named inputs")
        if self.sticker and self.sticker.model and self.answer:
            raise ValueError("sticker.model: this key goes with classes, not with answer")
        if self.sticker and self.sticker.output and not self.sticker.model:
            raise ValueError("sticker.output: this key goes with sticker.model")
        return self

    @model_validator(mode="after")
    def _check_atoms(self) -> Self:
        places = {f"sensors[{i}].atoms": sensor.names for i, sensor in enumerate(self.sensors)}
        declared: dict[str, str] = {}
        for place, atoms in (places | {"interior": self.interior}).items():
            for atom in atoms:
                if atom in declared:
                    raise ValueError(f"{place}: {atom!r} is already in {declared[atom]}")
                declared[atom] = place
        if self.reasoner != "mln" and not self.rules:
            raise ValueError(f"rules: the {self.reasoner} reasoner needs a file")
        if self.tie is not None and self.reasoner != "psl":
            raise ValueError('tie: this key goes with reasoner = "psl"')
        if self.search_budget is not None and self.reasoner != "mln":
            raise ValueError('search_budget: this key goes with reasoner = "mln"')
        for name in self.classes:
            if name not in declared and not self.rules:
                raise ValueError(
                    f"classes: {name!r} is neither sensed nor interior; {suggest(name, declared)}"
                )
        if len(set(self.classes)) < len(self.classes):
            raise ValueError(f"classes: {max(self.classes, key=self.classes.count)!r} is listed twice")
        return self


def check_table(kind: type[T], document: dict[str, Any], source: str) -> T:
    """The parsed TOML `document` as that `kind` of table, or an error that names the first key at fault."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
        match fault["type"]:
            case "value_error":
                problem = str(fault["ctx"]["error"])
            case "missing":
                problem = "this key is required"
            case _:
                problem = f"found {fault['input']!r}; {fault['msg'].replace('Input', 'it', 1)}"
        raise PipelineError(": ".join(filter(None, (source, place.lstrip("."), problem)))) from None
