"""A bound on how fast an image moves as it turns, for every angle of a short step.

Each pixel reads the image's bilinear surface at a point that travels on a circle, so its rate of change is
the surface's slope along that circle. In one step the point stays in a small box, which meets at most two
rows and two columns of cells. The slope down the image jumps from row to row, and changes along a row only by
the cells' twist; likewise the slope across. So the four slopes level with the box's middle bound the rate, up
to a remainder: the largest nearby twist times the travel, and the largest slope times the change in velocity.
"""

import math

import numpy as np
from scipy.ndimage import maximum_filter

from sensecert_reasoning.arrays import Floats, Ints
from sensecert_reasoning.timing import checking

# The most pixels that a point travels in one step. The bound needs less than 1, and tightens with this.
TRAVEL = 0.125
PAD = 2  # repeated edges, enough to hold every box
POINTS_AT_A_TIME = 1 << 13  # small enough to stay in the processor's cache
ROUNDING = 1e-9  # far above the float64 error of a point's coordinates


class Surface:
    """The bilinear surface through an image [channels, rows, columns] whose edges repeat."""

    def __init__(self, image: Floats) -> None:
        _, self._height, self._width = image.shape
        padded = np.pad(image, [(0, 0), (PAD, PAD), (PAD, PAD)], "edge")
        down, across = np.diff(padded, axis=1)[:, :, :-1], np.diff(padded, axis=2)[:, :-1]
        twist = np.diff(np.diff(padded, axis=1), axis=2)
        self._stride = twist.shape[2]
        self._down, self._across, self._twist = (e.reshape(len(image), -1) for e in (down, across, twist))
        # The greatest twist and slope, over all channels together, in the four cells around each pixel.
        self._most_twist = maximum_filter(_norm(twist), 2).ravel()
        self._most_slope = np.hypot(*(maximum_filter(_norm(each), 3) for each in (down, across))).ravel()
        rows, columns = np.indices(image.shape[1:]).reshape(2, -1)
        self._offsets = rows - (self._height - 1) / 2, columns - (self._width - 1) / 2
        self._arms = np.hypot(*self._offsets)

    def steps_in(self, degrees: float) -> int:
        """How many equal steps of a turn are short enough for `speeds`."""
        return max(1, math.ceil(math.radians(degrees) * max(self._arms.max(), 1) / TRAVEL))

    def speeds(self, middles: Floats, step: float) -> Floats:
        """The most L2 distance a degree, within half a `step` of each of the angles `middles`."""
        count = min(len(middles), math.ceil(len(middles) * len(self._arms) / POINTS_AT_A_TIME))
        parts = checking(np.array_split(np.radians(middles), count))
        speeds = np.concatenate([self._speeds(part[:, None], math.radians(step) / 2) for part in parts])
        return speeds * math.radians(1 + ROUNDING)

    def _speeds(self, angles: Floats, half: float) -> Floats:
        """The same in radians. Arrays are [angles, pixels], after an axis of channels if they have one."""
        (u, v), cos, sin = self._offsets, np.cos(angles), np.sin(angles)
        speed_y, speed_x = cos * v - sin * u, -(cos * u + sin * v)
        y = ((self._height - 1) / 2 - speed_x).clip(-1, self._height) + PAD
        x = ((self._width - 1) / 2 + speed_y).clip(-1, self._width) + PAD
        bend = self._arms * half + ROUNDING  # the most that the point's velocity changes
        reach_y, reach_x = ((np.abs(speed) + bend) * half + ROUNDING for speed in (speed_y, speed_x))

        row, column = _floor(y), _floor(x)
        rows = (_floor(end) * self._stride + column for end in (y - reach_y, y + reach_y))
        columns = (_floor(end) + row * self._stride for end in (x - reach_x, x + reach_x))
        down = [self._slope(self._down, cells, x - column) * speed_y for cells in rows]
        across = [self._slope(self._across, cells, y - row) * speed_x for cells in columns]
        rising, falling = np.maximum(*down) + np.maximum(*across), np.minimum(*down) + np.minimum(*across)
        rates = _norm(np.maximum(rising, -falling))

        nearest = _floor(y + 0.5) * self._stride + _floor(x + 0.5)
        rates += self._most_twist.take(nearest) * (reach_y * np.abs(speed_x) + reach_x * np.abs(speed_y))
        rates += self._most_slope.take(nearest) * bend
        return _norm(rates.T)

    def _slope(self, at_edge: Floats, cells: Ints, inward: Floats) -> Floats:
        return at_edge.take(cells, axis=1) + self._twist.take(cells, axis=1) * inward


def _floor(positive: Floats) -> Ints:
    return positive.astype(np.int64)


def _norm(values: Floats) -> Floats:
    """The L2 norm along the first axis."""
    norms: Floats = np.sqrt(np.einsum("i...,i...->...", values, values))
    return norms
