"""The Open Inference Protocol (KServe v2), so that Triton's client can ask for certificates."""

import struct
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import grpc
import numpy as np

from sensecert import wire
from sensecert.errors import InvalidRequestError, UnknownPipelineError, suggest
from sensecert.inputs import Tensor
from sensecert.request import Request
from sensecert.results import Certificate
from sensecert.service.calls import Calls
from sensecert.service.catalog import Catalog, Served
from sensecert.service.reasoning import ReasoningService
from sensecert.storage import write_certificate
from sensecert.v1 import inference_pb2 as messages
from sensecert.v1 import input_pb2

SERVICE = "inference.GRPCInferenceService"
MAX_BATCH = 64
PARAMETERS: dict[str, type] = {"samples": int, "alpha": float, "radius": float}
TRITONS_OWN = ("priority", "timeout", "binary_data_output", "sequence_id", "sequence_start", "sequence_end")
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

    def handler(self) -> grpc.GenericRpcHandler:
        flag, server = messages.FlagResponse, messages.ServerRequest
        about = messages.ServerMetadataResponse(name="sensecert", version=version("sensecert"))
        methods: dict[str, tuple[Any, Callable[[Any, grpc.ServicerContext], Any]]] = {
            "ServerLive": (server, lambda *_: flag(value=True)),
            "ServerReady": (server, lambda *_: flag(value=self._ready())),
            "ServerMetadata": (server, lambda *_: about),
            "ModelReady": (messages.ModelRequest, self._model_ready),
            "ModelMetadata": (messages.ModelRequest, self._model_metadata),
            "ModelInfer": (messages.ModelInferRequest, self._infer),
        }
        return grpc.method_handlers_generic_handler(
            SERVICE,
            {
                name: grpc.unary_unary_rpc_method_handler(
                    run, kind.FromString, lambda reply: reply.SerializeToString()
                )
                for name, (kind, run) in methods.items()
            },
        )

    def _model_ready(self, request: messages.ModelRequest, _: grpc.ServicerContext) -> messages.FlagResponse:
        try:
            self._served(request.name, request.version)
        except UnknownPipelineError:
            return messages.FlagResponse(value=False)
        return messages.FlagResponse(value=self._ready())

    def _model_metadata(
        self, request: messages.ModelRequest, context: grpc.ServicerContext
    ) -> messages.ModelMetadataResponse:
        with self._calls.unary("ModelMetadata", context, admit=False):
            pipeline = self._served(request.name, request.version).pipeline
            return messages.ModelMetadataResponse(
                name=pipeline.name,
                versions=[pipeline.digest],
                platform="sensecert",
                inputs=[
                    messages.InferTensor(name="input", datatype="FP32", shape=[-1, *pipeline.input.shape])
                ],
                outputs=_described(list(OUTPUTS), -1),
            )

    def _infer(
        self, request: messages.ModelInferRequest, context: grpc.ServicerContext
    ) -> messages.ModelInferResponse:
        with self._calls.unary("ModelInfer", context) as call:
            served = self._served(request.model_name, request.model_version)
            names = [output.name for output in request.outputs] or list(OUTPUTS)
            for name in set(names) - OUTPUTS.keys():
                raise InvalidRequestError(f"there is no output {name!r}; {suggest(name, OUTPUTS)}")
            names, asked, spec = list(dict.fromkeys(names)), _read_parameters(request), served.pipeline.input
            inputs = [spec.decode(x) for x in _read_inputs(request, len(spec.shape))]
            whole, certificates = call.stop, []
            for done, x in enumerate(inputs):
                call.stop = whole.within(whole.remaining and whole.remaining / (len(inputs) - done))
                certificates.append(self._reasoning.certify(served, x, asked, call))
            return messages.ModelInferResponse(
                model_name=served.pipeline.name,
                model_version=served.pipeline.digest,
                id=request.id,
                outputs=_described(names, len(inputs)),
                raw_output_contents=[_packed(name, certificates) for name in names],
            )

    def _served(self, name: str, digest: str) -> Served:
        served = self._catalog.named(name)
        if digest not in ("", served.pipeline.digest):
            raise UnknownPipelineError(
                f"{served.pipeline.name} is served at the version {served.pipeline.digest}"
            )
        return served


def _read_parameters(request: messages.ModelInferRequest) -> Request:
    options = {}
    for name, parameter in request.parameters.items():
        if name in TRITONS_OWN:
            continue
        if name not in PARAMETERS:
            raise InvalidRequestError(f"there is no parameter {name!r}; {suggest(name, PARAMETERS)}")
        value = getattr(parameter, parameter.WhichOneof("choice") or "string_param")
        try:
            options[name] = PARAMETERS[name](str(value))
        except ValueError:
            raise InvalidRequestError(f"{name} is {value!r}; expected {PARAMETERS[name].__name__}") from None
    return Request(**options)


def _read_inputs(request: messages.ModelInferRequest, axes: int) -> Sequence[Tensor | bytes]:
    """One FP32 tensor, with or without a batch axis, or one BYTES tensor of image files."""
    if len(request.inputs) != 1 or request.inputs[0].datatype not in ("FP32", "BYTES"):
        found = [tensor.datatype for tensor in request.inputs[:4]]
        raise InvalidRequestError(f"the inputs are {found}; expected one, FP32 or (for image files) BYTES")
    tensor, raw = request.inputs[0], b"".join(request.raw_input_contents)
    inputs: Any
    if tensor.datatype == "BYTES":
        inputs = _unpacked(raw) or tensor.contents.bytes_contents
    else:
        x = wire.read_tensor(
            input_pb2.Tensor(shape=tensor.shape, raw=raw, values=tensor.contents.fp32_contents)
        )
        inputs = x if x.ndim == axes + 1 else [x]
    if not 1 <= len(inputs) <= MAX_BATCH:
        raise InvalidRequestError(f"a batch must hold from 1 to {MAX_BATCH} inputs")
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
