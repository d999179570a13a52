"""How far the reasoner believes each sensor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import log_ndtr, xlogy

from sensecert_reasoning.arrays import Floats


@dataclass(frozen=True, eq=False)
class Trust:
    """A sensor that reports probability g gets the weight `scale * logit(floor + (ceiling - floor) * g)`.

    The map never decreases, so an interval passes through it end by end. Each field has shape [atoms].
    """

    scale: Floats
    floor: Floats
    ceiling: Floats

    def __post_init__(self) -> None:
        ordered = (self.floor >= 0) & (self.floor <= self.ceiling) & (self.ceiling <= 1)
        if not (ordered & (self.scale >= 0) & np.isfinite(self.scale)).all():
            raise ValueError("trust needs a finite scale >= 0 and 0 <= floor <= ceiling <= 1")

    @classmethod
    def scaled(cls, scale: Floats) -> Self:
        """With a floor of 0 and a ceiling of 1. A scale of 1 then takes each sensor at its word."""
        return cls(scale, np.zeros_like(scale), np.ones_like(scale))

    def weights(self, probits: Floats) -> Floats:
        """The weights for g = Phi(probits), in log space, since Phi rounds to 1 near 8.3."""
        floor, span, headroom = self._logs
        logit = np.logaddexp(floor, span + log_ndtr(probits)) - np.logaddexp(
            headroom, span + log_ndtr(-probits)
        )
        return np.asarray(np.where(self.scale > 0, logit, 0.0) * self.scale)

    def log_slopes(self, g: Floats) -> Floats:
        """The log of the slope of the odds, exp(weight), in g. It falls until `flattest`, and then rises."""
        span = self.ceiling - self.floor
        believed, doubted = self.floor + span * g, 1 - self.ceiling + span * (1 - g)
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = (
                np.log(self.scale * span) + xlogy(self.scale - 1, believed) - xlogy(self.scale + 1, doubted)
            )
        return np.where(self.scale * span > 0, slopes, -np.inf)

    @property
    def flattest(self) -> Floats:
        """The g at which the odds turn from concave to convex. It is 0 for a scale of 1 or more."""
        span = self.ceiling - self.floor
        return np.asarray(((1 - self.scale) / 2 - self.floor).clip(0, span) / np.where(span > 0, span, 1))

    @cached_property
    def _logs(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log([self.floor, self.ceiling - self.floor, 1 - self.ceiling]))
