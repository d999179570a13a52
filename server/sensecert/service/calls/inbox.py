"""The messages of a stream, between their arrival and their turn."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from time import perf_counter
from typing import Generic

from sensecert.service.calls.admission import Admission
from sensecert.service.calls.parsing import M


@dataclass
class Arrival(Generic[M]):
    request: M
    size: int  # in bytes
    time: float = field(default_factory=perf_counter)
    overtook: int = 0  # the messages just before it that were dropped in its favour


class Inbox(AbstractContextManager["Inbox[M]"]):
    """Holds at most one message.

    After a live message it goes on reading, so that it knows when the next one came, and a newer one takes
    the place of one that still waits. After any other, it reads only once that has been answered.
    """

    def __init__(
        self,
        receive: Callable[[], Awaitable[Arrival[M] | None]],
        is_live: Callable[[M], bool],
        room: Admission,
    ) -> None:
        self._receive, self._is_live, self._room = receive, is_live, room
        self._waiting: Arrival[M] | None = None
        self._place = ExitStack()
        self._stirred = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None

    async def take(self) -> Arrival[M] | None:
        """The newest message, or None at the stream's end."""
        while self._reader and not self._waiting:
            if self._reader.done():
                return self._reader.result()
            self._stirred.clear()
            await self._stirred.wait()
        arrival = self._vacate() if self._reader else await self._receive()
        if not (arrival and self._is_live(arrival.request)):
            self._reader = None  # it has ended by itself
        elif not self._reader:
            self._reader = asyncio.create_task(self._read_ahead())
        return arrival

    def __exit__(self, *_: object) -> None:
        self._vacate()
        if self._reader and not self._reader.cancel():
            self._reader.exception()  # or asyncio would log that nobody looked at it

    async def _read_ahead(self) -> None:
        try:
            while await self._read_one():
                pass
        finally:
            self._stirred.set()

    async def _read_one(self) -> bool:
        """Whether to read on."""
        if not (arrival := await self._receive()):
            return False
        if stale := self._vacate():
            arrival.overtook = stale.overtook + 1
        self._place.enter_context(self._room.place(arrival.size))
        self._waiting = arrival
        self._stirred.set()
        return self._is_live(arrival.request)

    def _vacate(self) -> Arrival[M] | None:
        arrival, self._waiting = self._waiting, None
        self._place.close()
        return arrival
