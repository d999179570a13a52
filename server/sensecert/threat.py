"""What an attacker may do, and the sensor weights that it can then cause."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

from sensecert.errors import InvalidRequestError, as_invalid_request, suggest

if TYPE_CHECKING:
    from sensecert_reasoning import Region, Trust
    from sensecert_reasoning.arrays import Floats

Units = Sequence[Sequence[int]]  # for each sensor, its atoms
EDITS = ("sticker", "rotate", "gain", "translate")


@dataclass(frozen=True)
class Threat:
    """An attacker's powers. By default it moves the input, and every sensor sees that.

    With a `shift`, it may also raise or lower each attacked sensor's probability by that much. It reaches
    only the sensors of the atoms named in `attacked`, or only the `worst` few of its own choice.

    In place of all that, it may edit an image in one of four ways. It may put any content in one square
    `sticker` of that many pixels a side, `rotate` the image by up to that many degrees either way, multiply
    it by any `gain` from the first number to the second, or `translate` it by up to that many whole pixels.
    """

    shift: float = 0.0
    attacked: tuple[str, ...] = ()
    worst: int | None = None
    sticker: int | None = None
    rotate: float | None = None
    gain: tuple[float, float] | None = None
    translate: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "attacked", tuple(self.attacked))  # a request must be hashable
        if not 0 <= self.shift <= 1:
            raise InvalidRequestError(f"shift is {self.shift}; it must be from 0 to 1")
        if self.worst is not None and not 0 <= self.worst < 2**31:
            raise InvalidRequestError(f"worst is {self.worst}; it must be a count of sensors")
        if self.worst is not None and self.attacked:
            raise InvalidRequestError("name the attacked sensors or give the worst number of them, not both")
        if self.edit:
            self._check_edit()

    @property
    def edit(self) -> str | None:
        """Which of `EDITS` it makes, if any."""
        return next((name for name in EDITS if getattr(self, name) is not None), None)

    def _check_edit(self) -> None:
        powers = [name for name, value in vars(self).items() if value != getattr(Threat, name)]
        if len(powers) > 1:
            raise InvalidRequestError(f"a certificate cannot cover {' and '.join(powers)} together; give one")
        for name, least in (("sticker", 1), ("translate", 0)):
            pixels = getattr(self, name)
            if pixels is not None and not (isinstance(pixels, Integral) and least <= int(pixels) < 2**31):
                raise InvalidRequestError(
                    f"{name} is {pixels}; it must be a count of pixels, from {least} up"
                )
        if self.rotate is not None and not 0 <= self.rotate <= 180:
            raise InvalidRequestError(f"rotate is {self.rotate}; it must be from 0 to 180 degrees")
        if self.gain is not None:
            if len(self.gain) != 2 or not 0 <= self.gain[0] <= 1 <= self.gain[1] < math.inf:
                raise InvalidRequestError(
                    f"gain is {list(self.gain)}; it must be two factors, one from 0 to 1 and one from 1 up"
                )
            object.__setattr__(self, "gain", tuple(self.gain))

    def reached(self, atoms: Sequence[str], units: Units) -> list[int] | None:
        """The atoms of the `attacked` sensors, or None if none is named."""
        from sensecert_reasoning import canonical_atom  # a client starts faster without it

        if not self.attacked:
            return None
        index = {name: i for i, name in enumerate(atoms)}
        with as_invalid_request():
            names = list(map(canonical_atom, self.attacked))
        for name in names:
            if name not in index:
                raise InvalidRequestError(f"attacked: {name!r} is no sensed atom; {suggest(name, atoms)}")
        named = {index[name] for name in names}
        return [atom for unit in units if named.intersection(unit) for atom in unit]

    def region(
        self, still: "Floats", moved: "Floats", trust: "Trust", atoms: Sequence[str], units: Units
    ) -> "Region":
        """The weights that it can cause, from bounds on the probits at the input and where it may move."""
        from sensecert_reasoning import attack_region  # a client starts faster without it

        reached = self.reached(atoms, units)
        return attack_region(
            still, moved, trust, shift=self.shift, reached=reached, worst=self.worst, units=units
        )


EVERY_SENSOR = Threat()
