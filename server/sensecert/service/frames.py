"""The frames of a stream: each one's time, its answer, and whether it is skipped."""

import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from sensecert.deadline import Stop
from sensecert.errors import StaleFrameError
from sensecert.service.calls.handling import Call, Calls, Handler, RefusalError, in_time
from sensecert.service.calls.inbox import Arrival
from sensecert.v1 import reasoning_pb2 as messages
from sensecert.v1.reasoning_pb2 import CertifyStreamRequest as Frame
from sensecert.v1.reasoning_pb2 import CertifyStreamResponse as Answer


@dataclass(frozen=True)
class Frames:
    calls: Calls
    one: Callable[[messages.CertifyRequest, Call], messages.CertifyResponse]
    batch: Callable[[messages.CertifyBatchRequest, Call], messages.CertifyBatchResponse]

    def handler(self) -> Handler:
        return self.calls.stream("CertifyStream", Frame, self._answers, is_live=lambda frame: frame.live)

    async def _answers(self, arrival: Arrival[Frame], stream: Call) -> AsyncIterator[Answer]:
        """The answers to the frames that this one overtook, and then its own."""
        stream.level = logging.INFO
        answer, overtook = await self._answer(arrival, stream.stop), arrival.overtook
        del arrival  # the caller may be slow to take the answers
        for _ in range(overtook):
            yield await self._answer(None, stream.stop)
        yield answer

    async def _answer(self, arrival: Arrival[Frame] | None, stop: Stop) -> Answer:
        try:
            with self.calls.accounted(Call("CertifyStreamFrame", stop)) as call:
                if not arrival:
                    raise StaleFrameError("the frame was skipped, because a newer one came before its turn")
                frame, call.size = arrival.request, arrival.size
                if frame.HasField("timeout"):
                    call.stop = stop.within(frame.timeout)
                    if frame.live:
                        call.stop = stop.within(_left(frame.timeout, call.began - arrival.time))
                if frame.HasField("batch"):
                    return Answer(batch=await self.calls.work(self.batch, frame.batch, call))
                return Answer(certificate=(await self.calls.work(self.one, frame.frame, call)).certificate)
        except RefusalError as refusal:
            answer = Answer(skipped=refusal.kind is StaleFrameError)
            answer.failure.code, answer.failure.message = refusal.code.value[0], refusal.message
            return answer


def _left(timeout: float, waited: float) -> float:
    """The seconds that work may take, if a live frame's answer is to arrive in time."""
    if (left := (in_time(timeout) or 0) - waited) <= 0:
        raise StaleFrameError("the frame was skipped, because its time ran out before its turn")
    return left
