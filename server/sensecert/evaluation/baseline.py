"""Plain randomised smoothing on a certificate's votes, to compare the rules with. It needs no pipeline files.

It has the whole of the certificate's alpha, so it holds with probability 1 - alpha on its own.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from sensecert.certification.evidence import Evidence, unpack
from sensecert.certification.proof import Proof
from sensecert.certification.splitting import among_sensors
from sensecert.evaluation.variants import ALONE, WITHOUT_RULES, Variant, Verdict
from sensecert.results import Certificate, PipelineInfo
from sensecert.smoothing.gaussian import Gaussian

_EVEN = -1  # the rival of an atom that is voted on alone: a probit of 0


def baseline(info: PipelineInfo) -> dict[str, Variant]:
    """The row without rules, or none if only the rules can tell some of the answer's atoms."""
    if not set(info.classes or info.answer_atoms) <= set(info.atoms):
        return {}
    if (spelling := info.spelling) is None:
        return {ALONE: _Plain(info, [info.classes], "".join)}
    choices = [tuple(place.values()) for place in spelling.places]
    for sensor in () if choices else info.sensors:
        if own := [atom for atom in sensor.atoms if atom in spelling.atoms]:
            choices += [sensor.atoms] if sensor.categorical else [(atom,) for atom in own]
    return {WITHOUT_RULES: _Plain(info, choices, spelling.text)}


def alpha_of(certificate: Certificate) -> float:
    """At most the alpha of the look at which sampling stopped, which shares `alpha` with any other looks."""
    return math.fsum(each.alpha_low + each.alpha_high for each in certificate.readings + certificate.pools)


class _Plain:
    """Each of the `choices` goes to its atom with the most votes. An atom on its own needs a majority."""

    def __init__(
        self, info: PipelineInfo, choices: Sequence[Sequence[str]], write: Callable[[list[str]], str]
    ) -> None:
        used, self._write = set(chain(*choices)), write
        self.smoothing = Gaussian(info.sigma, math.prod(info.shape))
        runs = [[atom for atom in sensor.atoms if atom in used] for sensor in info.sensors]
        self.atoms = tuple(chain(*runs))
        self.soft = np.repeat([sensor.soft for sensor in info.sensors], list(map(len, runs)))
        spans = zip(info.sensors, pairwise(accumulate(map(len, runs), initial=0)), strict=True)
        self.groups = [slice(a, b) for s, (a, b) in spans if s.categorical and not s.soft and b - a > 1]
        self._index = {atom: index for index, atom in enumerate(self.atoms)}
        self._choices = [sorted(map(self._index.__getitem__, choice)) for choice in choices]

    def __call__(self, certificate: Certificate) -> Verdict:
        readings = [reading for reading in certificate.readings if reading.atom in self._index]
        votes, _ = unpack(readings, certificate.draws)
        levels = (among_sensors(self) * alpha_of(certificate)).levels(votes)
        evidence = Evidence(self, votes, levels, certificate.method)
        counts, pairs = np.append(votes.counts, votes.draws / 2), []
        for choice in self._choices:
            options = choice if len(choice) > 1 else [_EVEN, *choice]
            leader = options[counts[options].argmax()]
            pairs += [(leader, rival) for rival in options if rival != leader]
        true = {self.atoms[leader]: None for leader, _ in pairs if leader != _EVEN}
        return Verdict.of(_StaysAhead(evidence, self._write(list(true)), pairs))


class _StaysAhead(Proof):
    """That the first atom of each pair stays more probable than the second."""

    def __init__(self, evidence: Evidence, answer: str, pairs: Sequence[tuple[int, int]]) -> None:
        super().__init__(evidence, answer)
        self._leaders, self._rivals = np.transpose(pairs)

    def lead(self, radius: float) -> float:
        low, high = (np.append(ends, 0.0) for ends in self.evidence.within(radius))
        return float((low[self._leaders] - high[self._rivals]).min())
