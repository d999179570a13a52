"""Clocks, memory and tables."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np


def median_seconds(
    work: Callable[[], object], repeats: int = 3, at_least: float = 0, warm: bool = True
) -> float:
    """The median of `repeats` calls, or of as many as take `at_least` seconds, after one to warm up."""
    if warm:
        work()
    times: list[float] = []
    while len(times) < repeats or sum(times) < at_least:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def peak_megabytes(pid: int | str = "self") -> float:
    """The most memory that a process has held, as Linux reports it."""
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints Markdown, a row as soon as it is measured."""
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for row in rows:
        print(
            f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in row)} |",
            flush=True,
        )
