"""Progress of long work, as log records. The `sensecert` command shows the latest every few seconds."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
BATCH_ITEMS, BATCH_BYTES, BATCH_SECONDS = 32, 4 << 20, 0.25


def counted(label: str, items: Sequence[T]) -> Iterator[T]:
    """Yields `items`, and logs at the debug level how many are done and how long the rest should take."""
    for (item,) in in_batches(label, items, lambda _: math.inf):
        yield item


def in_batches(label: str, items: Sequence[T], bytes_of: Callable[[T], float]) -> Iterator[list[T]]:
    """As `counted`, in lists that grow only while the work on them is quick, so results keep coming."""
    log.debug("%s: 0 of %d", label, len(items))
    began, done, most = time.monotonic(), 0, 1
    while done < len(items):
        totals = accumulate(map(bytes_of, ahead := list(items[done : done + most])))
        count, start = max(1, sum(total <= BATCH_BYTES for total in totals)), time.monotonic()
        yield ahead[:count]
        done, now = done + count, time.monotonic()
        most = min(2 * count, BATCH_ITEMS) if now < start + BATCH_SECONDS else math.ceil(count / 2)
        log.debug(
            "%s: %d of %d, %.0f s left", label, done, len(items), (now - began) * (len(items) - done) / done
        )
