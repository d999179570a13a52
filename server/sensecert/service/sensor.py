"""The sensor service: it counts votes, and keeps no state."""

from functools import partial

import numpy as np

from sensecert.errors import InvalidRequestError
from sensecert.request import check_draws
from sensecert.rpc import wire
from sensecert.rpc.transport import check_batch
from sensecert.service.calls.handling import Call, Calls, Handler
from sensecert.service.catalog import Catalog
from sensecert.service.metrics import Metrics
from sensecert.v1.sensor_pb2 import (
    MaskRequest,
    MaskResponse,
    SampleRequest,
    SampleResponse,
    SegmentRequest,
    SegmentResponse,
)

SERVICE = "sensecert.v1.SensorService"


def sensor_methods(catalog: Catalog, calls: Calls, metrics: Metrics) -> dict[str, Handler]:
    async def sample(request: SampleRequest, call: Call) -> SampleResponse:
        if request.draws or request.inputs:
            return await calls.work(count_votes, request, call)
        call.rpc = "Probe"
        catalog.with_version(request.digest)
        return SampleResponse()

    def count_votes(request: SampleRequest, call: Call) -> SampleResponse:
        served = catalog.with_version(request.digest)
        pipeline = served.pipeline
        check_batch(len(request.inputs))
        if len(request.draws) != len(request.inputs):
            raise InvalidRequestError("give one number of draws for each input")
        for count in (draws := list(request.draws)):
            check_draws(count, "draws")
        inputs = [pipeline.input.decode(wire.unpack_tensor(each)) for each in request.inputs]
        if request.clean:
            votes, draws = [served.sampler.clean_votes(x, call.stop) for x in inputs], [1] * len(inputs)
        else:
            votes = served.sampler.count_votes_at(inputs, draws, call.stop)
        metrics.draws.labels(pipeline.name).inc(sum(draws))
        call.notes.update(pipeline=pipeline.name, draws=sum(draws))
        counts = np.concatenate([each.counts for each in votes])
        return SampleResponse(votes=counts.tolist(), draws=[each.draws for each in votes])

    def mask(request: MaskRequest, call: Call) -> MaskResponse:
        served = catalog.with_version(request.digest)
        pipeline, most = served.pipeline, served.pipeline.masking.most_pairs
        masks, (count, odd) = pipeline.masking.masks(request.sticker), divmod(len(request.pairs), 2)
        if odd or not 0 < count <= most or not 0 <= min(request.pairs) <= max(request.pairs) < len(masks):
            raise InvalidRequestError(f"pairs must be from 1 to {most:,} pairs of numbers below {len(masks)}")
        x, pairs = (
            pipeline.input.decode(wire.unpack_tensor(request.input)),
            np.reshape(list(request.pairs), (-1, 2)),
        )
        ballots = served.sampler.masked_votes(x, masks, pairs, call.stop)
        metrics.draws.labels(pipeline.name).inc(count)
        call.notes.update(pipeline=pipeline.name, draws=count)
        return MaskResponse(votes=ballots.ravel().tolist())

    def segment(request: SegmentRequest, call: Call) -> SegmentResponse:
        served = catalog.with_version(request.digest)
        pipeline = served.pipeline
        if not (pipeline.pixels and 0 < request.draws <= pipeline.pixels.most_draws):
            raise InvalidRequestError("the pipeline gives no masks, or draws is not from 1 to its limit")
        x = pipeline.input.decode(wire.unpack_tensor(request.input))
        maps = served.sampler.pixel_votes(x, request.draws, call.stop)
        metrics.draws.labels(pipeline.name).inc(len(maps))
        call.notes.update(pipeline=pipeline.name, draws=len(maps))
        return SegmentResponse(classes=maps.tobytes())

    return {
        "Sample": calls.unary("Sample", SampleRequest, sample),
        "Mask": calls.unary("Mask", MaskRequest, partial(calls.work, mask)),
        "Segment": calls.unary("Segment", SegmentRequest, partial(calls.work, segment)),
    }
