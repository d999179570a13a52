"""Conversions between the library's types and protobuf messages."""

import math
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Message

from sensecert import results
from sensecert.budget import Budget
from sensecert.errors import InvalidRequestError
from sensecert.inputs import Tensor
from sensecert.v1 import input_pb2, reasoning_pb2

T = TypeVar("T")

MAX_AXES = 16


def write_tensor(x: Tensor) -> input_pb2.Tensor:
    return input_pb2.Tensor(shape=x.shape, raw=x.astype("<f4", copy=False).tobytes())


def read_tensor(message: input_pb2.Tensor) -> Tensor:
    shape, raw = list(message.shape[: MAX_AXES + 1]), message.raw
    if raw and message.values:
        raise InvalidRequestError("the tensor has both raw and values; give one")
    if len(shape) > MAX_AXES or min(shape, default=1) < 1:
        raise InvalidRequestError(f"the tensor has shape {shape}; expected up to {MAX_AXES} positive sizes")
    found = len(raw) / 4 or len(message.values)
    if found != math.prod(shape):
        raise InvalidRequestError(
            f"the tensor holds {found:.12g} float32 values, but its shape {shape} needs {math.prod(shape)}"
        )
    values = np.frombuffer(raw, "<f4") if raw else np.array(message.values, np.float32)
    return values.reshape(shape)


def write_input(x: Tensor | bytes) -> input_pb2.Input:
    return input_pb2.Input(image=x) if isinstance(x, bytes) else input_pb2.Input(tensor=write_tensor(x))


def read_input(message: input_pb2.Input) -> Tensor | bytes:
    if message.WhichOneof("form") is None:
        raise InvalidRequestError("the request has no input; set input.tensor or input.image")
    return message.image if message.HasField("image") else read_tensor(message.tensor)


def read_budget(request: Message) -> Budget:
    """The fields of a budget that `request` sets, over the defaults."""
    names = {field.name for field in fields(Budget)}
    return Budget(**{field.name: value for field, value in request.ListFields() if field.name in names})


def write_certificate(certificate: results.Certificate) -> reasoning_pb2.Certificate:
    values = _plain(certificate)
    if abstention := values["abstention"]:
        abstention["reason"] = f"REASON_{abstention['reason'].name}"
    return reasoning_pb2.Certificate(**values)


def read_certificate(message: reasoning_pb2.Certificate) -> results.Certificate:
    abstention = None
    if message.HasField("abstention"):
        name = reasoning_pb2.Abstention.Reason.Name(message.abstention.reason).removeprefix("REASON_")
        abstention = _read(results.Abstention, message.abstention, reason=results.Reason[name])
    return _read(
        results.Certificate,
        message,
        abstention=abstention,
        marginal=_read(results.Marginal, message.marginal),
        marginal_at_radius=_read(results.Marginal, message.marginal_at_radius),
        readings=tuple(
            results.Reading(r.atom, r.votes, r.low, r.high, r.alpha_low, r.alpha_high)
            for r in message.readings
        ),
        timings=_read(results.Timings, message.timings),
    )


def write_info(info: results.PipelineInfo) -> reasoning_pb2.PipelineInfo:
    return reasoning_pb2.PipelineInfo(**vars(info))


def read_info(message: reasoning_pb2.PipelineInfo) -> results.PipelineInfo:
    lists = {name: tuple(getattr(message, name)) or None for name in ("shape", "range", "classes", "atoms")}
    return _read(results.PipelineInfo, message, **lists)


def _plain(result: object) -> dict[str, Any]:
    """Like `dataclasses.asdict`, without its deep copies, which would double the cost of a small request."""
    values = dict(vars(result))
    for name, value in values.items():
        if hasattr(value, "__dataclass_fields__"):
            values[name] = _plain(value)
        elif isinstance(value, tuple) and value and hasattr(value[0], "__dataclass_fields__"):
            values[name] = [vars(item) for item in value]
    return values


def _read(kind: type[T], message: Message, **converted: object) -> T:
    """A result from the message with the same field names. An optional field that is unset becomes None."""
    for name, field in message.DESCRIPTOR.fields_by_name.items():
        if name not in converted:
            converted[name] = (
                None if field.has_presence and not message.HasField(name) else getattr(message, name)
            )
    return kind(**converted)
