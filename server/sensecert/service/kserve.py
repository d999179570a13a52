"""The Open Inference Protocol (KServe v2), so that Triton's client can ask for certificates."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import numpy as np
from google.protobuf.message import Message

from sensecert.errors import InvalidRequestError, SensecertError, SensorError, UnknownPipelineError, suggest
from sensecert.inputs import Given, InputSpec, Tensor
from sensecert.request import Request
from sensecert.results import Certificate
from sensecert.rpc import wire
from sensecert.service.calls.admission import SMALL_BYTES
from sensecert.service.calls.handling import Call, Calls, Handler, in_time
from sensecert.service.catalog import Catalog, Served
from sensecert.service.reasoning import ReasoningService
from sensecert.storage import write_certificate
from sensecert.v1 import inference_pb2 as messages

SERVICE = "inference.GRPCInferenceService"
METHODS: dict[str, tuple[type[Message], type[Message]]] = {
    "ServerLive": (messages.ServerRequest, messages.LiveResponse),
    "ServerReady": (messages.ServerRequest, messages.ReadyResponse),
    "ServerMetadata": (messages.ServerRequest, messages.ServerMetadataResponse),
    "ModelReady": (messages.ModelRequest, messages.ReadyResponse),
    "ModelMetadata": (messages.ModelRequest, messages.ModelMetadataResponse),
    "ModelInfer": (messages.ModelInferRequest, messages.ModelInferResponse),
}
LOGGED = ("ModelMetadata", "ModelInfer")
MAX_BATCH = 64
PARAMETERS: dict[str, type] = {"samples": int, "alpha": float, "radius": float, "query": str, "timeout": int}
TRITONS_OWN = ("priority", "binary_data_output", "sequence_id", "sequence_start", "sequence_end")
OUTPUTS: dict[str, tuple[str, Callable[[Certificate], Any]]] = {
    "label": ("BYTES", lambda c: c.label or ""),
    "radius": ("FP64", lambda c: c.radius),
    "certified": ("BOOL", lambda c: c.label is not None and c.certified is not False),
    "certificate": ("BYTES", write_certificate),
}


class InferenceService:
    def __init__(
        self, catalog: Catalog, calls: Calls, reasoning: ReasoningService, ready: Callable[[], bool]
    ) -> None:
        self._catalog, self._calls, self._reasoning, self._ready = catalog, calls, reasoning, ready

    def methods(self) -> dict[str, Handler]:
        about = messages.ServerMetadataResponse(name="sensecert", version=version("sensecert"))
        replies: dict[str, Callable[[Any], Message]] = {
            "ServerLive": lambda _: messages.LiveResponse(live=True),
            "ServerReady": lambda _: messages.ReadyResponse(ready=self._ready()),
            "ServerMetadata": lambda _: about,
            "ModelReady": self._model_ready,
            "ModelMetadata": self._model_metadata,
        }

        def handler(name: str) -> Handler:
            async def answer(request: Any, call: Call) -> Message:
                if name == "ModelInfer":
                    return await self._calls.work(self._infer, request, call)
                return replies[name](request)

            return self._calls.unary(name if name in LOGGED else None, METHODS[name][0], answer)

        return {name: handler(name) for name in METHODS}

    def _model_ready(self, request: messages.ModelRequest) -> messages.ReadyResponse:
        with suppress(UnknownPipelineError):
            self._served(request.name, request.version)
            return messages.ReadyResponse(ready=self._ready())
        return messages.ReadyResponse(ready=False)

    def _model_metadata(self, request: messages.ModelRequest) -> messages.ModelMetadataResponse:
        pipeline = self._served(request.name, request.version).pipeline
        return messages.ModelMetadataResponse(
            name=pipeline.name,
            versions=[pipeline.digest],
            platform="sensecert",
            inputs=[
                messages.InferTensor(name=name, datatype="FP32", shape=[-1, *spec.shape])
                for name, spec in (pipeline.input.named or {"input": pipeline.input}).items()
            ],
            outputs=_described(list(OUTPUTS), -1),
        )

    def _infer(self, request: messages.ModelInferRequest, call: Call) -> messages.ModelInferResponse:
        served = self._served(request.model_name, request.model_version)
        names = [output.name for output in request.outputs] or list(OUTPUTS)
        for name in set(names) - OUTPUTS.keys():
            raise InvalidRequestError(f"there is no output {name[:100]!r}; {suggest(name, OUTPUTS)}")
        names, spec = list(dict.fromkeys(names)), served.pipeline.input
        asked, seconds = _read_parameters(request)
        call.stop, inputs = call.stop.within(seconds), _read_inputs(request, spec)
        # A bad row fails before any draw. Large tensors are decoded again, so that they never pile up.
        for row, given in enumerate(inputs if len(inputs) > 1 else ()):
            with _naming(row):
                x = spec.decode(given, call.stop)
                inputs[row] = x if x.nbytes <= SMALL_BYTES else given
        certificates = []
        for row, outcome in enumerate(self._reasoning.certify_batch(served, inputs, asked, call)):
            if isinstance(outcome, SensecertError):
                with _naming(row):
                    raise outcome
            certificates.append(outcome)
        return messages.ModelInferResponse(
            model_name=served.pipeline.name,
            model_version=served.pipeline.digest,
            id=request.id,
            outputs=_described(names, len(inputs)),
            raw_output_contents=[_packed(name, certificates) for name in names],
        )

    def _served(self, name: str, digest: str) -> Served:
        served = self._catalog.named(name)
        if digest not in ("", known := served.pipeline.digest):
            raise UnknownPipelineError(f"{served.pipeline.name} is served at the version {known}")
        return served


@contextmanager
def _naming(row: int) -> Iterator[None]:
    try:
        yield
    except (InvalidRequestError, SensorError) as error:
        raise type(error)(f"row {row}: {error}") from None


def _read_parameters(request: messages.ModelInferRequest) -> tuple[Request, float | None]:
    """The request, and the seconds allowed for the whole batch. Triton's `timeout` is in microseconds."""
    options = {}
    for name, parameter in request.parameters.items():
        if name in TRITONS_OWN:
            continue
        if name not in PARAMETERS:
            raise InvalidRequestError(f"there is no parameter {name[:100]!r}; {suggest(name, PARAMETERS)}")
        value = getattr(parameter, parameter.WhichOneof("choice") or "string_param")
        try:
            options[name] = PARAMETERS[name](str(value))
        except ValueError:
            raise InvalidRequestError(f"{name} is {value!r}; expected {PARAMETERS[name].__name__}") from None
    if not 0 <= (timeout := options.pop("timeout", 0)) < 2**64:
        raise InvalidRequestError(f"timeout is {timeout}; expected a count of microseconds, or 0 for none")
    return Request(**options), in_time(timeout / 1e6 or None)


def _read_inputs(request: messages.ModelInferRequest, spec: InputSpec) -> list[Given]:
    """The rows of a batch. A pipeline with named inputs takes a tensor for each name."""
    tensors, raws = request.inputs, request.raw_input_contents
    count = len(spec.named) or 1
    if len(tensors) != count or any(tensor.datatype not in ("FP32", "BYTES") for tensor in tensors):
        found, expected = [tensor.datatype for tensor in tensors[:4]], ", ".join(spec.named) or "one"
        raise InvalidRequestError(
            f"the inputs are {found}; expected {expected}, FP32 or (for image files) BYTES"
        )
    if raws and (len(raws) != count or any(tensor.contents.ListFields() for tensor in tensors)):
        raise InvalidRequestError("give the input once: in its contents, or as one of raw_input_contents")
    if not spec.named:
        return [*_read_rows(tensors[0], raws, spec)]
    spec.check_names([tensor.name for tensor in tensors])
    columns = {t.name: _read_rows(t, raws[i : i + 1], spec.named[t.name]) for i, t in enumerate(tensors)}
    if len(sizes := {len(rows) for rows in columns.values()}) > 1:
        raise InvalidRequestError(f"the inputs have batches of {sorted(sizes)}; they must be equally long")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _read_rows(tensor: messages.InferTensor, raws: Sequence[bytes], spec: InputSpec) -> list[Tensor | bytes]:
    """An FP32 tensor, with or without a batch axis, or a BYTES tensor of image files."""
    inputs: Any
    if tensor.datatype == "BYTES":
        inputs = _unpacked(raws[0]) if raws else tensor.contents.bytes_contents
    else:
        x = wire.tensor_from(tensor.shape, raws[0] if raws else b"", tensor.contents.fp32_contents)
        inputs = x if x.ndim == len(spec.shape) + 1 else [x]
    if not 1 <= len(inputs) <= MAX_BATCH:
        raise InvalidRequestError(f"a batch must hold from 1 to {MAX_BATCH} inputs")
    shape, count = tensor.shape[: wire.MAX_AXES + 1], len(inputs)
    fits = len(shape) <= wire.MAX_AXES and min(shape, default=1) > 0 and math.prod(shape) == count
    if tensor.datatype == "BYTES" and not fits:
        raise InvalidRequestError(
            f"the BYTES input has shape {shape} but holds {count} files; expected the shape [{count}]"
        )
    return list(inputs)


def _described(names: list[str], count: int) -> list[messages.InferTensor]:
    return [messages.InferTensor(name=name, datatype=OUTPUTS[name][0], shape=[count]) for name in names]


def _packed(name: str, certificates: list[Certificate]) -> bytes:
    datatype, read = OUTPUTS[name]
    values = [read(certificate) for certificate in certificates]
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(item)) + item for item in map(str.encode, values))
    return np.array(values, "<f8" if datatype == "FP64" else np.bool_).tobytes()


def _unpacked(raw: bytes) -> list[bytes]:
    """Each element follows its length in four bytes."""
    items: list[bytes] = []
    end = 0
    while end < len(raw) and len(items) <= MAX_BATCH:
        start = end + 4
        if (end := start + int.from_bytes(raw[end:start], "little")) > len(raw):
            raise InvalidRequestError("the BYTES input ends within an element")
        items.append(raw[start:end])
    return items
