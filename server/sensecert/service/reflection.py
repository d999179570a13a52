"""Server reflection, under both of its names. The two versions have the same messages."""

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from sensecert.service import kserve
from sensecert.service.calls.handling import Call, Calls, Handler
from sensecert.service.calls.inbox import Arrival
from sensecert.v1 import inference_pb2, input_pb2, reasoning_pb2, sensor_pb2

SERVICES = ("grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection")
METHODS = {"ServerReflectionInfo": (ServerReflectionRequest, ServerReflectionResponse)}


def reflection_methods(services: Sequence[str], calls: Calls) -> dict[str, Handler]:
    # A pool of its own: the process may also hold Triton's stubs, which declare the same service.
    pool = DescriptorPool()
    for module in (input_pb2, reasoning_pb2, sensor_pb2, inference_pb2, health_pb2, reflection_pb2):
        pool.Add(FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb))
    pool.Add(_declaring(kserve.SERVICE, kserve.METHODS, streams=False))
    pool.Add(_declaring(SERVICES[0], METHODS, streams=True))
    servicer: Any = reflection.aio.ReflectionServicer([*services, *SERVICES], pool)

    async def answer(
        arrival: Arrival[ServerReflectionRequest], _: Call
    ) -> AsyncIterator[ServerReflectionResponse]:
        async def requests() -> AsyncIterator[ServerReflectionRequest]:
            yield arrival.request

        async for reply in servicer.ServerReflectionInfo(requests(), None):
            yield reply

    return dict.fromkeys(METHODS, calls.stream(None, ServerReflectionRequest, answer))


def _declaring(service: str, methods: Mapping[str, tuple[Any, Any]], *, streams: bool) -> FileDescriptorProto:
    """A file that declares `service`. Each method has a type of request and of reply, from one other file."""
    package, _, name = service.rpartition(".")
    file = FileDescriptorProto(name=f"{service}.proto", package=package, syntax="proto3")
    add = partial(file.service.add(name=name).method.add, client_streaming=streams, server_streaming=streams)
    for method, kinds in methods.items():
        takes, gives = (kind.DESCRIPTOR for kind in kinds)
        add(name=method, input_type=f".{takes.full_name}", output_type=f".{gives.full_name}")
    file.dependency.append(takes.file.name)
    return file
