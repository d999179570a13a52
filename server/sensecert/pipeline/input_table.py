"""The schema of an input's table in pipeline.toml, and what all the tables there share."""

import math
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from sensecert.errors import suggest
from sensecert.images.framing import Channels, Framing, Interpolation, Resize, Rounding
from sensecert.inputs import InputSpec, channel_axis

MAX_INPUT_VALUES = 1 << 24
MAX_ZOOM = 3  # the most that resize_to may exceed the input's side by
FRAMING_KEYS = tuple(vars(Framing()))

Count = Annotated[int, Field(gt=0)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(key, cls.model_fields)}")
        return table


class Normalising(Table):
    mean: list[float] = []
    std: list[Annotated[float, Field(gt=0)]] = []

    @field_validator("mean", "std", "tiles", "atoms", mode="before", check_fields=False)
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]


class InputTable(Normalising):
    shape: Annotated[list[Count], Field(min_length=1)]
    range: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    channels: Channels = Framing.channels
    resize: Resize = Framing.resize
    resize_to: Annotated[int, Field(ge=0)] = Framing.resize_to
    crop_rounding: Rounding = Framing.crop_rounding
    interpolation: Interpolation = Framing.interpolation
    padding: Annotated[int, Field(ge=0, le=255)] = Framing.padding

    @property
    def spec(self) -> InputSpec:
        limits = (self.range[0], self.range[1]) if self.range else None
        framing = Framing(**{key: getattr(self, key) for key in FRAMING_KEYS})
        return InputSpec(tuple(self.shape), limits, framing=framing)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if math.prod(self.shape) > MAX_INPUT_VALUES:
            raise ValueError(f"shape {self.shape} holds more than the limit of {MAX_INPUT_VALUES:,} values")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(f"range is {self.range}; its first number must be the smaller")
        return self

    @model_validator(mode="after")
    def _check_framing(self) -> Self:
        spec, keys = self.spec, self.model_fields_set.intersection(FRAMING_KEYS)
        if not keys:
            return self
        if not (spec.is_image and self.range):
            raise ValueError(f"{min(keys)} goes with a range and the shape of a grey or colour image")
        axis = channel_axis(spec.shape)
        if self.channels == "bgr" and (axis is None or self.shape[axis] != 3):
            raise ValueError(f'channels is "bgr", but the shape {self.shape} is a grey image\'s')
        letterbox = self.resize == "letterbox"
        if misplaced := keys & ({"resize_to", "crop_rounding"} if letterbox else {"padding"}):
            raise ValueError(f'{min(misplaced)} does not go with resize = "{self.resize}"')
        side = max(self.shape[each] for each in spec.image_axes("resize"))
        if self.resize_to and not side <= self.resize_to <= MAX_ZOOM * side:
            raise ValueError(f"resize_to is {self.resize_to}; it must be from {side} to {MAX_ZOOM * side}")
        return self
