"""When a certification may stop, fixed before any draw, and what each such look costs in alpha."""

from dataclasses import dataclass

from sensecert.budget import Budget

FIRST_LOOK = 96  # unanimous votes prove a radius of one sigma by then, at the default alpha
GROWTH = 1.6
# The share of alpha kept for the last look. A deadline seldom bites, so it should cost next to nothing;
# a requested radius is nearly always settled early.
LAST_WITH_DEADLINE = 0.95
LAST_WITH_RADIUS = 0.5


@dataclass(frozen=True)
class Look:
    draws: int  # in all, since the pilot
    share: float  # of alpha; a plan's shares add up to 1


@dataclass(frozen=True)
class Plan:
    pilot: int  # draws that only decide how alpha is split among the intervals
    looks: tuple[Look, ...]


def plan_looks(budget: Budget, *, has_deadline: bool) -> Plan:
    """Intervals are valid at every look at once, so any rule may choose the look to stop at."""
    pilot = min(budget.samples // 32, 256 if budget.radius is None else 32)
    last = budget.samples - pilot
    early: list[int] = []
    if has_deadline or budget.radius is not None:
        draws = FIRST_LOOK
        while draws < last:
            early.append(draws)
            draws = round(draws * GROWTH)
    if not early:
        return Plan(pilot, (Look(last, 1.0),))
    kept = LAST_WITH_DEADLINE if budget.radius is None else LAST_WITH_RADIUS
    return Plan(pilot, (*(Look(draws, (1 - kept) / len(early)) for draws in early), Look(last, kept)))
