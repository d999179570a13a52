"""Sampling on sensor replicas. gRPC finds them, and calls them in turn."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import grpc
import numpy as np
from numpy.typing import NDArray

from sensecert.deadline import Stop
from sensecert.errors import OverloadedError, SensecertError, StoppedError, UnavailableError
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.pipeline.masking import Masks, Pairs
from sensecert.pipeline.pixels import Labels
from sensecert.rpc import wire
from sensecert.rpc.transport import MAX_BATCH, REQUEST_ID, Tls, grpc_options, open_channel, translated
from sensecert.sampling.votes import Ballots, Votes
from sensecert.service.catalog import version_of
from sensecert.service.metrics import Metrics
from sensecert.v1.sensor_pb2 import MaskRequest, SampleRequest, SampleResponse, SegmentRequest
from sensecert.v1.sensor_pb2_grpc import SensorServiceStub

Share = TypeVar("Share")

# A frozen replica is given up sooner than a client would, since there are others to turn to.
CHANNEL_OPTIONS = grpc_options(ping_seconds=1, patience_seconds=2) | {
    "grpc.service_config": json.dumps({"loadBalancingConfig": [{"round_robin": {}}]}),
    # Find replicas that return, or are new, within seconds instead of minutes.
    "grpc.initial_reconnect_backoff_ms": 200,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 2000,
}
MIN_SHARE = 256  # fewer draws are not worth a call of their own
MIN_MAPS = 8  # the same for a segmenter, whose draws cost far more
SHARE_BYTES = 4 << 20  # of the inputs that go in one call, unless one is larger
MAX_BYTES_IN_FLIGHT = 64 << 20  # for one request, since each share carries a copy of its inputs
ROUNDS = 3  # more shares than are in flight, so that any number of replicas gets about equal work
QUICK_SECONDS = 0.2  # for quicker work than this, the extra calls would cost more than uneven shares
PATIENCE = 1.5  # seconds of nothing but failures before giving up
POLL = 0.02  # seconds between looks at the stop, and before a second retry
PROBES = 16  # enough turns of the rotation to meet the one matching replica in a fleet that is updating

# Failures of one replica, which another may not share. Any other would recur, or depends on the draws.
_LOST = ("UNAVAILABLE", "ABORTED", "RESOURCE_EXHAUSTED", "CANCELLED", "DEADLINE_EXCEEDED")


class Replicas:
    """The sensor replicas behind one gRPC target, such as `dns:///sensors:50051`."""

    def __init__(self, target: str, tls: Tls | None, fanout: int, metrics: Metrics) -> None:
        self.fanout, self.metrics = fanout, metrics
        self.channel = open_channel(target, tls, CHANNEL_OPTIONS)
        self.stub = SensorServiceStub(self.channel)

    def serve(self, pipeline: Pipeline) -> bool:
        """Whether a replica with this version of the pipeline answers."""
        request, deadline = SampleRequest(digest=version_of(pipeline)), time.monotonic() + 5
        for _ in range(PROBES):
            with suppress(grpc.RpcError, ValueError):  # the latter if the channel was closed meanwhile
                self.stub.Sample(request, timeout=min(2, deadline - time.monotonic()))
                return True
        return False


@dataclass
class RemoteSampler:
    replicas: Replicas
    pipeline: Pipeline
    seconds_a_draw: float = math.inf  # the best that the replicas have done together

    def count_votes(self, x: Tensor, draws: int, stop: Stop) -> Votes:
        return self.count_votes_at([x], [draws], stop)[0]

    def count_votes_at(self, inputs: Sequence[Tensor], draws: Sequence[int], stop: Stop) -> list[Votes]:
        """A share counts once, when its one reply arrives. A lost share is drawn again, with fresh noise."""
        most = max(1, min(len(inputs), MAX_BATCH, SHARE_BYTES // inputs[0].nbytes))
        fanout, began = self._fanout(most * inputs[0].nbytes), time.monotonic()
        rounds = 1 if sum(draws) * self.seconds_a_draw < QUICK_SECONDS else ROUNDS
        shares = [
            share
            for first in range(0, len(inputs), most)
            for share in _cut(dict(enumerate(draws[first : first + most], first)), fanout * rounds)
        ]

        def request(share: dict[int, int]) -> SampleRequest:
            tensors = [wire.pack_tensor(inputs[index]) for index in share]
            return SampleRequest(digest=version_of(self.pipeline), inputs=tensors, draws=share.values())

        votes = [Votes.none(len(self.pipeline.atoms))] * len(inputs)
        for share, reply in self._spread(self.replicas.stub.Sample, request, shares, fanout, stop):
            for index, more in zip(share, self._checked(reply, list(share.values())), strict=True):
                votes[index] += more
        self.seconds_a_draw = min(self.seconds_a_draw, (time.monotonic() - began) / sum(draws))
        return votes

    def clean_votes(self, x: Tensor, stop: Stop) -> Votes:
        asked = SampleRequest(
            digest=version_of(self.pipeline), inputs=[wire.pack_tensor(x)], draws=[1], clean=True
        )
        ((_, reply),) = self._spread(self.replicas.stub.Sample, lambda each: each, [asked], 1, stop)
        return self._checked(reply, [1])[0]

    def pixel_votes(self, x: Tensor, draws: int, stop: Stop) -> Labels:
        pixels, fanout = self.pipeline.pixels, self._fanout(x.nbytes)
        assert pixels
        shares = list(map(len, np.array_split(range(draws), max(1, min(draws // MIN_MAPS, fanout)))))

        def request(share: int) -> SegmentRequest:
            return SegmentRequest(digest=version_of(self.pipeline), input=wire.pack_tensor(x), draws=share)

        maps = []
        for share, reply in self._spread(self.replicas.stub.Segment, request, shares, fanout, stop):
            maps.append(classes := np.frombuffer(reply.classes, np.uint8))
            if len(classes) != share * pixels.count or classes.max() >= pixels.classes:
                raise UnavailableError(
                    "a sensor replica's votes do not match the draws that it was asked for"
                )
        return np.concatenate(maps).reshape(draws, -1)

    def masked_votes(self, x: Tensor, masks: Masks, pairs: Pairs, stop: Stop) -> Ballots:
        """Each share is a run of whole batches."""
        batches, fanout, choices = masks.batches(pairs), self._fanout(x.nbytes), self.pipeline.masking.choices
        count = max(1, min(len(pairs) // MIN_SHARE, len(batches), fanout))
        shares = [share[share >= 0] for share in np.array_split(batches, count)]
        ballots = np.empty((len(pairs), len(choices)), np.int32)

        def request(share: NDArray[np.intp]) -> MaskRequest:
            version, numbers = version_of(self.pipeline), pairs[share].ravel().tolist()
            return MaskRequest(digest=version, input=wire.pack_tensor(x), sticker=masks.size, pairs=numbers)

        for share, reply in self._spread(self.replicas.stub.Mask, request, shares, fanout, stop):
            votes, limits = np.array(reply.votes), np.tile(choices, len(share))
            if len(votes) != len(limits) or not ((votes >= 0) & (votes < limits)).all():
                raise UnavailableError(
                    "a sensor replica's votes do not match the masks that it was asked for"
                )
            ballots[share] = votes.reshape(len(share), -1)
        return ballots

    def _fanout(self, share_bytes: int) -> int:
        return max(1, min(self.replicas.fanout, MAX_BYTES_IN_FLIGHT // share_bytes))

    def _spread(
        self, method: Any, request: Callable[[Share], Any], shares: Sequence[Share], fanout: int, stop: Stop
    ) -> list[tuple[Share, Any]]:
        """Each share with its one reply. A share that is lost is sent again."""
        metadata = ((REQUEST_ID, stop.request_id),) if stop.request_id else ()
        unsent, outage = list(shares), _Outage()
        replies: list[tuple[Share, Any]] = []
        running: dict[Any, Share] = {}
        finished: SimpleQueue[Any] = SimpleQueue()
        try:
            while unsent or running:
                stop.check()
                while unsent and len(running) < fanout and outage.allows_a_call():
                    # The stop is checked here; the replica's deadline only matters if this process dies.
                    timeout = None if stop.remaining is None else stop.remaining * 2 + 1
                    call = method.future(request(unsent[-1]), timeout=timeout, metadata=metadata)
                    running[call] = unsent.pop()
                    call.add_done_callback(finished.put)
                try:
                    call = finished.get(timeout=min(POLL, stop.remaining or POLL))
                except Empty:
                    continue
                share = running.pop(call)
                if (code := call.code().name) in _LOST:
                    self.replicas.metrics.lost_shares.labels(code).inc()
                    unsent.append(share)
                    outage.record(code)
                    if outage.is_hopeless() and not running:
                        raise outage.error()
                else:
                    with translated():
                        replies.append((share, call.result()))
                    outage = _Outage()
        except StoppedError:
            if outage.failures and not replies and not running and not stop.cancelled:
                raise outage.error() from None
            raise
        finally:
            for call in running:
                call.cancel()
        return replies

    def _checked(self, reply: SampleResponse, draws: list[int]) -> list[Votes]:
        if list(reply.draws) == draws and len(reply.votes) == len(draws) * len(self.pipeline.atoms):
            counts = np.array(reply.votes).reshape(len(draws), -1)
            if ((counts >= 0) & (counts <= np.array(draws)[:, None])).all():
                return list(map(Votes, counts, draws))
        raise UnavailableError("a sensor replica's votes do not match the draws that it was asked for")


def _cut(draws: dict[int, int], most: int) -> list[dict[int, int]]:
    """The draws of some inputs, stood in one line and cut into at most so many equal shares."""
    total, first = sum(draws.values()), 0
    count = max(1, min(total // MIN_SHARE, most))
    size, shares = math.ceil(total / count), defaultdict[int, dict[int, int]](dict)
    for index, length in draws.items():
        for share in range(first // size, math.ceil((first + length) / size)):
            shares[share][index] = min(first + length, (share + 1) * size) - max(first, share * size)
        first += length
    return list(shares.values())


@dataclass
class _Outage:
    """The failures since the last share that succeeded."""

    failures: int = 0
    code: str = ""
    first: float = 0.0
    last: float = 0.0

    def record(self, code: str) -> None:
        self.failures, self.code, self.last = self.failures + 1, code, time.monotonic()
        self.first = self.first or self.last

    def allows_a_call(self) -> bool:
        return self.failures <= PROBES or time.monotonic() > self.last + POLL

    def is_hopeless(self) -> bool:
        return self.failures > PROBES and self.last > self.first + PATIENCE

    def error(self) -> SensecertError:
        """In words that name no address, since it goes to the caller."""
        if self.code == "RESOURCE_EXHAUSTED":
            return OverloadedError("the sensor service is at its limit; try again")
        if self.code == "ABORTED":
            return UnavailableError("no sensor replica has this version of the pipeline")
        return UnavailableError("no sensor replica can be reached")
