"""Work that ends when its time is up or its caller has gone."""

from sensecert.deadline.stop import MAX_SECONDS, Stop

__all__ = ["MAX_SECONDS", "Stop"]
