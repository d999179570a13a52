"""Conversions between the library's types and protobuf messages.

Packing gives a dictionary of fields, from which a constructor fills a nested message without a copy.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache, lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, cast

import numpy as np
from google.protobuf.message import Message

from sensecert import results
from sensecert.errors import InvalidRequestError, SensecertError, Sifted, blaming
from sensecert.images.frames import Picture, Region, Sheet
from sensecert.inputs import Given, Tensor
from sensecert.request import Options, Request, Usual
from sensecert.rpc.pictures import (
    Form,
    is_bare_region,
    pack_box,
    pack_picture,
    unpack_box,
    unpack_picture,
    worth_sharing,
)
from sensecert.rpc.transport import STATUS, check_batch, error_for
from sensecert.threat import Threat
from sensecert.v1 import input_pb2
from sensecert.v1.reasoning_pb2 import (
    CertifyBatchRequest,
    CertifyBatchResponse,
    CertifyRequest,
    CertifyStreamResponse,
    ReasonRequest,
)

if TYPE_CHECKING:
    from sensecert_reasoning import Method

T = TypeVar("T")
Outcome = results.Certificate | SensecertError
AtomIntervals = Mapping[str, Sequence[float]]

MAX_AXES = 16
REMEMBERED = 4096  # results of one small kind, which are immutable and so can be shared
_SCALARS = {str, float, int, bool, type(None)}
OPTIONAL_LISTS = ("range", "gain", "answer")
NO_ATOM = "(none)"  # the label of an answer with no true atom; importing it would load the reasoner
# In the order of ReasonRequest.Method.
METHODS: "tuple[Method, ...]" = ("exact", "grid", "random", "gradient")


class ReasonOptions(TypedDict, total=False):
    """The keyword arguments of `Client.reason`."""

    pipeline: str
    rules: str
    constants: Mapping[str, Sequence[str]]
    evidence: Mapping[str, bool]
    sigmas: float
    threat: Threat
    method: str


def pack_tensor(x: Tensor) -> Any:
    return {"shape": x.shape, "raw": x.astype("<f4", copy=False).tobytes()}


def unpack_tensor(message: input_pb2.Tensor) -> Tensor:
    return tensor_from(message.shape, message.raw, message.values)


def tensor_from(sizes: Sequence[int], raw: bytes, values: Sequence[float]) -> Tensor:
    shape = list(sizes[: MAX_AXES + 1])
    if raw and values:
        raise InvalidRequestError("the tensor has both raw and values; give one")
    if len(shape) > MAX_AXES or min(shape, default=1) < 1:
        raise InvalidRequestError(f"the tensor has shape {shape}; expected up to {MAX_AXES} positive sizes")
    found = len(raw) / 4 or len(values)
    if found != math.prod(shape):
        raise InvalidRequestError(
            f"the tensor holds {found:.12g} float32 values, but its shape {shape} needs {math.prod(shape)}"
        )
    return (np.frombuffer(raw, "<f4") if raw else np.array(values, np.float32)).reshape(shape)


def pack_input(x: Given) -> Any:
    if isinstance(x, Mapping):
        return {"named": [{"name": name, **pack_input(each)} for name, each in x.items()]}
    return pack_picture(x) if isinstance(x, Picture) else {"tensor": pack_tensor(x)}


def unpack_input(message: input_pb2.Input) -> Given:
    if not message.named:
        return _unpack_form(message)
    unnamed = message.WhichOneof("form") or message.HasField("region")
    if unnamed or len({each.name for each in message.named}) < len(message.named):
        raise InvalidRequestError("give each input once: by its name, or as input.tensor or input.image")
    named = {}
    for each in message.named:
        with blaming(each.name[:100], raising=InvalidRequestError):
            named[each.name] = _unpack_form(each)
    return named


def _unpack_form(message: Form) -> Tensor | Picture:
    if message.HasField("region"):
        return Sheet(unpack_picture(message), [unpack_box(message)]).regions[0]
    if message.WhichOneof("form") is None:
        raise InvalidRequestError("the request has no input; set input.tensor or input.image")
    return unpack_tensor(message.tensor) if message.HasField("tensor") else unpack_picture(message)


def pack_request(pipeline: str, x: Given, request: Request) -> CertifyRequest:
    return CertifyRequest(pipeline=pipeline, input=pack_input(x), **_pack_options(request))


def pack_batch(pipeline: str, inputs: Sequence[Given], request: Request) -> CertifyBatchRequest:
    check_batch(len(inputs))
    sheet = worth_sharing(inputs)
    packed = (pack_box(x) if isinstance(x, Region) and x.sheet is sheet else pack_input(x) for x in inputs)
    picture = pack_picture(sheet.picture) if sheet else None
    return CertifyBatchRequest(pipeline=pipeline, inputs=packed, picture=picture, **_pack_options(request))


def _pack_options(request: Request) -> Any:
    """The server knows the pipeline, and so which budget is usual for it."""
    return {name: value for name, value in pack(request).items() if not isinstance(value, Usual)}


def unpack_batch(message: CertifyBatchRequest) -> Sifted[Given]:
    check_batch(len(message.inputs))
    if not message.HasField("picture"):
        return Sifted(unpack_input, message.inputs)
    if message.picture.HasField("region"):
        raise InvalidRequestError("the batch's picture has a region; give each input its own")
    boxes = [unpack_box(each) for each in message.inputs if is_bare_region(each)]
    regions = iter(Sheet(unpack_picture(message.picture), boxes).regions)
    return Sifted(lambda each: next(regions) if is_bare_region(each) else unpack_input(each), message.inputs)


def pack_outcome(outcome: Outcome) -> Any:
    if isinstance(outcome, SensecertError):
        return {"failure": {"code": STATUS[type(outcome)].value[0], "message": str(outcome)[:1000]}}
    return {"certificate": pack(outcome)}


def unpack_outcome(message: CertifyBatchResponse.Result | CertifyStreamResponse) -> Outcome:
    if message.HasField("certificate"):
        return unpack(message.certificate, results.Certificate)
    return error_for(message.failure.code, message.failure.message)


def unpack_request(message: Message, **defaults: Any) -> Request:
    """The fields of a request that `message` sets, over `defaults` and then the usual ones."""
    given = {
        field.name: value for field, value in message.ListFields() if field.name in Options.__annotations__
    }
    if "threat" in given:
        given["threat"] = unpack(given["threat"], Threat)
    return Request(**defaults | given)


def pack_question(query: str, intervals: AtomIntervals, options: ReasonOptions) -> ReasonRequest:
    if ("pipeline" in options) == ("rules" in options):
        raise InvalidRequestError("give either a pipeline or rules")
    method = options.get("method", "exact")
    if method not in METHODS:
        raise InvalidRequestError(f"the method is {method!r}; it must be one of {', '.join(METHODS)}")
    fields: dict[str, Any] = {
        **options,
        "constants": {name: {"names": names} for name, names in options.get("constants", {}).items()},
        "threat": vars(options.get("threat", Threat())),
        "method": METHODS.index(method),
        "intervals": {name: {"low": low, "high": high} for name, (low, high) in intervals.items()},
    }
    return ReasonRequest(query=query, **fields)


def pack(result: object) -> Any:
    """The fields of a result's message. `dataclasses.asdict` would double the cost of a small request."""
    values = dict(vars(result))
    for name, value in values.items():
        if type(value) in _SCALARS:
            continue
        if hasattr(value, "__dataclass_fields__"):
            values[name] = pack(value)
        elif isinstance(value, results.Reason):
            values[name] = f"REASON_{value.name}"
        elif isinstance(value, tuple) and value and hasattr(value[0], "__dataclass_fields__"):
            values[name] = list(map(pack if name == "inputs" else vars, value))
    return values


def unpack(message: Message, kind: type[T]) -> T:
    """The result that has the same fields as `message`."""
    result = _unpacker(message.DESCRIPTOR, cast(Any, kind))(message)
    if kind is results.Certificate and result.label == NO_ATOM and result.marginal is None:
        result = replace(result, answer=())  # a message cannot tell an empty list from none
    return cast(T, result)


@cache
def _unpacker(descriptor: Any, kind: type[Any]) -> Callable[[Message], Any]:
    readers = [(field.name, read) for field in descriptor.fields if (read := _reader(field))]
    names = [field.name for field in descriptor.fields]
    get = attrgetter(*names)
    if not readers and names == [field.name for field in fields(kind)]:
        # A frame has a thousand readings, and most are the same few of atoms with no votes.
        shared = lru_cache(REMEMBERED)(kind)
        return lambda message: shared(*get(message))

    def unpacked(message: Message) -> Any:
        values = dict(zip(names, get(message), strict=True))
        for name, read in readers:
            values[name] = read(message, values[name])
        return kind(**values)

    return unpacked


def _reader(field: Any) -> Callable[[Message, Any], Any] | None:
    """How to convert a field's value, if at all. An optional field or list that is unset becomes None."""
    name, inner = field.name, field.message_type
    kind = inner and getattr(results, "RadiusExplanation" if inner.name == "Explanation" else inner.name)
    convert: Any = _unpacker(inner, kind) if kind else lambda value: value
    if field.is_repeated:
        empty = None if name in OPTIONAL_LISTS else ()
        return lambda _, values: tuple(map(convert, values[:])) if values else empty
    if field.has_presence:
        return lambda message, value: convert(value) if message.HasField(name) else None
    if enum := field.enum_type:
        return lambda _, value: results.Reason[enum.values_by_number[value].name.split("_", 1)[1]]
    return None
