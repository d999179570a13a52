"""The workers' queue, on a simulated clock."""

import heapq
from collections import Counter
from itertools import count

import pytest

from sensecert.sampling.devices.turns import IN_USE_SECONDS, Turn, Turns


def simulate(workers, steps, tasks, until):
    """`tasks` are (start, pipeline, steps). Returns each pipeline's time, and each finished task's delay."""
    turns, order, used, delays, free = Turns(workers), count(), Counter(), [], workers
    events = [(start, next(order), Turn(0, [start, n], name), False) for start, name, n in tasks]
    heapq.heapify(events)
    while events and events[0][0] < until:
        now, _, turn, ran = heapq.heappop(events)
        if ran:
            turns.ended(turn, steps[turn.pipeline], now)
            used[turn.pipeline] += steps[turn.pipeline]
            free, turn.task[1] = free + 1, turn.task[1] - 1
        if turn.task[1]:
            turns.put(turn, now)
        else:
            delays.append(now - turn.task[0])
        while free and (turn := turns.take(now)):
            free -= 1
            heapq.heappush(events, (now + steps[turn.pipeline], next(order), turn, True))
    return used, delays


STEPS = {"large": 0.06, "other": 0.02, "small": 0.001}


def endless(pipeline, lanes, start=0):
    return [(start, pipeline, 10**9)] * lanes


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_busy_pipelines_get_equal_time_whatever_their_steps_tasks_and_past(workers):
    tasks = endless("large", 5 * workers) + endless("small", workers, start=1)
    used, _ = simulate(workers, STEPS, tasks, until=3)
    assert used["small"] == pytest.approx(workers, rel=0.15)
    assert used.total() == pytest.approx(3 * workers, rel=0.05)


@pytest.mark.parametrize("others", [["large"], ["large", "other"]])
def test_a_stream_never_waits_for_a_long_step_after_its_first_frames(others):
    frames = [(0.5 + frame / 30, "small", 5) for frame in range(60)]
    used, delays = simulate(
        2, STEPS, [task for name in others for task in endless(name, 2)] + frames, until=3
    )
    assert len(delays) == 60
    assert max(delays[4:]) == pytest.approx(0.005)
    assert min(used[name] for name in others) > 3 / len(others)


def test_a_worker_stays_free_only_for_a_pipeline_in_use():
    used, _ = simulate(2, STEPS, [*endless("large", 2), (0.5, "small", 1)], until=3)
    assert used["large"] > 6 - IN_USE_SECONDS - 3 * STEPS["large"]


def test_a_short_task_overtakes_its_own_pipelines_long_ones():
    _, (delay,) = simulate(1, STEPS, [*endless("small", 10), (1, "small", 3)], until=2)
    assert delay < 0.012
