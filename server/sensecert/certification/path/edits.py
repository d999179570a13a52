"""The edits of one input that a threat allows, laid out along a line by how far apart they can be."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np

from sensecert.errors import InvalidRequestError
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.threat import Threat
from sensecert_reasoning.arrays import Floats

MAX_BALLS = 2000
MAX_TURN_WORK = 2**31  # the input's values times the steps of the turn; about a minute
# Times the L2 length of the input, this covers rounding two edits to float32 and arithmetic in float32.
FLOAT32 = 2.0**-21
ROUNDING = 1e-9  # relative, in a sum of lengths

Edit = tuple[float, ...]  # degrees, a gain, or rows and columns


class Path(ABC):
    """Each edit has a position. Two edited inputs are at most their positions' difference plus `slack` apart.

    Every position in the `stretches` [n, 2] stands for some edit, and no edit lies elsewhere.
    """

    @property
    @abstractmethod
    def stretches(self) -> Floats: ...

    @property
    def slack(self) -> float:
        return 0.0

    @abstractmethod
    def image(self, edit: Edit) -> Tensor: ...

    @abstractmethod
    def position(self, edit: Edit) -> float:
        """The edit's position on the path, or NaN if the threat does not allow it."""

    @abstractmethod
    def edit_at(self, position: float) -> Edit: ...

    @abstractmethod
    def describe(self, edit: Edit) -> str: ...

    def rough_length(self) -> float:
        """A quick estimate, to refuse a hopeless request. It proves nothing."""
        return float(np.diff(self.stretches).sum())

    def gaps(self, positions: Sequence[float], reaches: Sequence[float], radius: float) -> Floats:
        """The stretches [n, 2] where no ball holds an edit together with everything within `radius` of it."""
        centres, halves = np.array(positions), np.array(reaches) - radius - self.slack
        centres, halves = centres[halves > 0], halves[halves > 0]
        order = np.argsort(centres - halves)
        # Balls count as open, so what lies between them includes its ends.
        starts = np.maximum.accumulate(np.append(-np.inf, (centres + halves)[order]))
        ends = np.append((centres - halves)[order], np.inf)
        starts, ends = starts[starts <= ends], ends[starts <= ends]
        low, high = np.maximum(starts, self.stretches[:, :1]), np.minimum(ends, self.stretches[:, 1:])
        return np.column_stack([low[low <= high], high[low <= high]])


class _Curve(Path):
    """One real parameter. Its position is a bound on the length of the curve up to it."""

    def __init__(self, largest: Tensor) -> None:
        self._size = math.sqrt(largest.size) * float(np.abs(largest).max())

    @abstractmethod
    def _speeds(self) -> tuple[Floats, Floats]:
        """Rising parameters from first to last, and the most that the input moves a unit between each two."""

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        knots, speeds = self._speeds()
        return knots, np.append(0, np.cumsum(np.diff(knots) * speeds))

    @property
    def stretches(self) -> Floats:
        return self._table[1][None, [0, -1]]

    @property
    def slack(self) -> float:
        return FLOAT32 * self._size + ROUNDING * float(self._table[1][-1])

    def position(self, edit: Edit) -> float:
        return float(np.interp(edit[0], *self._table, math.nan, math.nan)) if len(edit) == 1 else math.nan

    def edit_at(self, position: float) -> Edit:
        knots, positions = self._table
        return (float(np.interp(position, positions, knots).clip(knots[0], knots[-1])),)


class Turns(_Curve):
    def __init__(self, pipeline: Pipeline, x: Tensor, degrees: float) -> None:
        from sensecert.certification.path.turn import Surface  # other requests start faster without ndimage

        super().__init__(x)
        self._x, self._degrees, self._axes = x, degrees, pipeline.input.image_axes("rotate")
        planes = np.moveaxis(x, self._axes, (-2, -1)).astype(np.float64)
        self._surface = Surface(planes.reshape(-1, *planes.shape[-2:]))
        self._steps = self._surface.steps_in(2 * degrees)
        if self._steps * x.size > MAX_TURN_WORK:
            raise InvalidRequestError(
                f"rotate is {degrees:g}; an image of this size allows about "
                f"{degrees * MAX_TURN_WORK / (self._steps * x.size):.2g} degrees at most"
            )

    def image(self, edit: Edit) -> Tensor:
        from scipy.ndimage import rotate

        turned: Tensor = rotate(self._x, edit[0], self._axes, reshape=False, order=1, mode="nearest")
        return turned

    def describe(self, edit: Edit) -> str:
        return f"a turn of {edit[0]:.3g} degrees"

    def rough_length(self) -> float:
        some = np.array([-0.75, -0.25, 0.25, 0.75]) * self._degrees
        return 2 * self._degrees * float(self._surface.speeds(some, 0.0).mean())

    def _speeds(self) -> tuple[Floats, Floats]:
        knots = np.linspace(-self._degrees, self._degrees, self._steps + 1)
        return knots, self._surface.speeds((knots[:-1] + knots[1:]) / 2, 2 * self._degrees / self._steps)


class Gains(_Curve):
    def __init__(self, pipeline: Pipeline, x: Tensor, ends: tuple[float, float]) -> None:
        if pipeline.input.named:
            raise InvalidRequestError("gain needs one input, and the pipeline takes named inputs")
        self._x, self._ends = x.astype(np.float64), ends
        self._range = np.array(pipeline.input.range or (-np.inf, np.inf), np.float32).astype(np.float64)
        if not np.isfinite(brightest := self.image(ends[1:])).all():
            raise InvalidRequestError(f"a gain of {ends[1]:g} makes the input too large for float32")
        super().__init__(brightest)

    def image(self, edit: Edit) -> Tensor:
        with np.errstate(over="ignore"):
            return (self._x * edit[0]).clip(*self._range).astype(np.float32)

    def describe(self, edit: Edit) -> str:
        return f"a gain of {edit[0]:.3g}"

    def _speeds(self) -> tuple[Floats, Floats]:
        """A value moves at its own size between two gains, one on each side of 1, and is clipped outside."""
        values = self._x[self._x != 0]
        enters, leaves = np.sort(self._range[:, None] / values, axis=0).clip(*self._ends)
        knots = np.unique(np.concatenate([enters, leaves, [1.0], self._ends]))
        entering, leaving = (
            np.bincount(knots.searchsorted(each), values**2, len(knots)) for each in (enters, leaves)
        )
        moving = np.where(knots[:-1] < 1, entering.cumsum()[:-1], leaving[::-1].cumsum()[::-1][1:])
        return knots, np.sqrt(moving)


class Shifts(Path):
    """Whole pixels down and to the right, with the edges repeated. Each lies beyond the others' balls."""

    def __init__(self, pipeline: Pipeline, x: Tensor, pixels: int) -> None:
        self._x, self._axes = x, pipeline.input.image_axes("translate")
        # A longer shift than the image leaves only its edge, as this one does.
        moves = [range(-most, most + 1) for most in (min(pixels, x.shape[a] - 1) for a in self._axes)]
        if (count := math.prod(map(len, moves))) > MAX_BALLS:
            raise InvalidRequestError(
                f"translate is {pixels}, which makes {count:,} images; the limit is {MAX_BALLS:,}"
            )
        self._edits: list[Edit] = [(float(down), float(right)) for down, right in product(*moves)]
        self._apart = 2 * pipeline.smoothing.max_radius
        self._positions = {edit: index * self._apart for index, edit in enumerate(self._edits)}

    @property
    def stretches(self) -> Floats:
        return np.array([(each, each) for each in self._positions.values()])

    def image(self, edit: Edit) -> Tensor:
        x = self._x
        for axis, pixels in zip(self._axes, edit, strict=True):
            x = x.take(np.arange(x.shape[axis]) - int(pixels), axis, mode="clip")
        return x

    def position(self, edit: Edit) -> float:
        return self._positions.get(edit, math.nan)

    def edit_at(self, position: float) -> Edit:
        return self._edits[round(position / self._apart)]

    def describe(self, edit: Edit) -> str:
        return f"a shift of {edit[0]:g} pixels down and {edit[1]:g} to the right"


def path_of(pipeline: Pipeline, x: Tensor, threat: Threat) -> Path:
    if threat.rotate is not None:
        return Turns(pipeline, x, threat.rotate)
    if threat.gain is not None:
        return Gains(pipeline, x, threat.gain)
    return Shifts(pipeline, x, threat.translate or 0)
