"""The few choices of a partial attack among which the worst must lie."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sensecert_reasoning.arrays import Bools, Floats, restore_infinities
from sensecert_reasoning.markov.bounds.corners import CornersOf, Lead
from sensecert_reasoning.markov.bounds.screen import Screen
from sensecert_reasoning.markov.oracle import Event


class Shortlists:
    """Screens partial attacks on one network."""

    def __init__(self, corners: CornersOf, slack: float) -> None:
        self._corners, self._slack = corners, slack
        self._screen = lru_cache(4)(self._find_screen)

    def of(
        self, leads: Sequence[Lead], budget: int, boxes: Floats, horizon: float, choices: Bools
    ) -> Bools | None:
        """Those of the choices [choices, n] that may make some lead least. None if that costs too much.

        `boxes` [2, 2, n] are the benign box and the attacked one, truncated at one `horizon`.
        """
        kept = np.zeros(len(choices), dtype=np.bool_)
        for events, own, directions in leads:
            benign, attacked = (np.array(directions.narrowed(*box)) for box in boxes)
            free, corners = attacked[0] < attacked[1], self._corners(events)
            if not free.any() or corners is None or corners.cost(free) > budget:
                return None
            if (screen := self._screen(events, choices.tobytes(), free.tobytes())) is None:
                return None
            floors = screen.floors(own, benign, attacked) - self._slack
            least = corners.least(
                own, *np.where(choices[first := floors.argmin()], attacked, benign)[:, None]
            )
            # A choice whose floor is no lower than a lead that is reached cannot be worse. NaN keeps all.
            kept |= ~(floors >= restore_infinities(least.lead + least.error, horizon))
            kept[first] = True
        return choices[kept]

    def _find_screen(self, events: tuple[Event, ...], choices: bytes, free: bytes) -> Screen | None:
        attacked, moving = (np.frombuffer(each, dtype=np.bool_) for each in (choices, free))
        if (corners := self._corners(events)) is None:
            return None
        return Screen.of(corners.tables, attacked.reshape(-1, len(moving)), moving)
