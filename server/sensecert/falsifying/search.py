"""Projected gradient steps toward the nearest input with another answer. Nothing here is proved."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sensecert.certifier import Certifier
from sensecert.falsifying.gradient import survey
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert_reasoning.arrays import Floats

MAX_STRIDE = 2.0  # in probits
NUDGE = 0.25  # in probits, for finite differences through the reasoner
MEMORY = 5  # the direction averages about the last 1 / MEMORY of the gradients so far


class Search:
    """Each step turns toward the latest gradient, and resizes the ball by Newton's rule on the lead.

    `lead` maps the sensors' probits [rows, atoms] to a number [rows] that is positive at `start`.
    """

    def __init__(
        self,
        certifier: Certifier,
        start: Tensor,
        lead: Callable[[Floats], Floats],
        max_distance: float,
        draws_a_step: int,
    ) -> None:
        self._certifier, self._start, self._lead = certifier, start, lead
        self._max_distance, self._draws_a_step = max_distance, draws_a_step
        self._direction, self._limits = np.zeros(start.shape), certifier.pipeline.input.bounds
        self._mix = np.zeros(len(certifier.pipeline.atoms))  # how the lead depends on each atom's margin
        self._steps, self._turns, self._outward = 0, 0, True
        self.distance, self.draws = 0.0, 0

    @property
    def point(self) -> Tensor:
        return furthest(self._start, self._direction, self.distance, self._limits)

    def step(self, depth: float) -> None:
        """Aim for `depth` probits past the place where the lead is zero."""
        around = survey(self._certifier, self.point, self._mix, self._direction, self._draws_a_step)
        self.draws += around.draws
        self._direction += (-around.gradient - self._direction) * min(1, MEMORY / (self._steps + MEMORY - 1))
        self._steps += 1

        value, slopes = self._linearised(around.probits)
        steepness = max(np.abs(slopes).sum(), 1e-200)
        self._mix = slopes / steepness / around.spreads
        if self._direction.any():
            # A probit changes by at most 1 per sigma, so this overshoots only if the lead has levelled off.
            stride = value / steepness + depth
            self._turns, self._outward = self._turns + (self._outward != (stride > 0)), stride > 0
            stride = math.copysign(min(abs(stride), MAX_STRIDE / (1 + self._turns) + depth), stride)
            pipeline = self._certifier.pipeline
            unit = distance_to_change(pipeline, slopes / steepness) if slopes.any() else pipeline.sigma
            moved = self.distance + stride * unit
            self.distance = min(max(moved, 0.0), self._max_distance)

    def _linearised(self, probits: Floats) -> tuple[float, Floats]:
        nudges = NUDGE * np.eye(len(probits))
        values = self._lead(np.vstack([probits, probits + nudges, probits - nudges]))
        above, below = values[1:].reshape(2, -1)
        return float(values[0]), (above - below) / (2 * NUDGE)


def distance_to_change(pipeline: Pipeline, slopes: Floats) -> float:
    """The least distance that can change a sum of the probits, weighted by `slopes` [atoms], by 1.

    A probit changes by at most 1 for each sigma that its part moves, and separate parts share the distance.
    """
    inputs = (sensor.window.input or "" for sensor in pipeline.sensors for _ in sensor.names)
    rates = np.abs(slopes) / [pipeline.sigmas.get(name, pipeline.sigma) for name in inputs]
    return 1 / max(math.hypot(*(rates[part].sum() for part in pipeline.parts)), 1e-200)


def furthest(start: Tensor, direction: Floats, distance: float, limits: ArrayLike) -> Tensor:
    """The input that goes furthest in `direction`, within `distance` of `start` and within `limits`."""
    low, high = np.array(limits, np.float32)
    origin, speed = start.astype(np.float64), np.abs(direction)
    room = np.where(speed > 0, np.where(direction > 0, high - origin, origin - low), 0.0)
    # Values that reach a limit stay there, and the others share what is left of the distance.
    step, stuck = np.zeros(start.shape), room == 0
    while not stuck.all():
        left = max(distance**2 - np.square(room[stuck]).sum(), 0.0)
        step = speed * math.sqrt(left / np.square(speed[~stuck]).sum())
        if not (step > room)[~stuck].any():
            break
        stuck |= step > room
    exact = origin + np.sign(direction) * np.where(stuck, room, step)
    point = exact.astype(np.float32)
    overshot = np.abs(point - origin) > np.abs(exact - origin)  # by rounding, which must not leave the ball
    return np.asarray(np.where(overshot, np.nextafter(point, start), point).clip(low, high))
