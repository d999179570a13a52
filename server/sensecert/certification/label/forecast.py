"""What more draws would probably show. Forecasts steer work and explain abstentions; they claim nothing."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from sensecert.certification.claim import Budget
from sensecert.certification.confidence import Levels, clopper_pearson
from sensecert.certification.forecasting import abstention, plausible
from sensecert.certification.label.choice import Choice, estimated_weights
from sensecert.certification.label.proof import LabelProof
from sensecert.pipeline.load import Pipeline
from sensecert.request import Request
from sensecert.results import Abstention
from sensecert.sampling.votes import Votes
from sensecert_reasoning import Pooling
from sensecert_reasoning.arrays import Bools, Floats
from sensecert_reasoning.timing import checking

SURE = 20.0  # the weight (log-odds) of a sensor that is as good as certain
TRIAL_CELLS = 100_000  # limits (atoms tried) x (all atoms) in `_expected`; untried atoms count as false


def within_reach(proof: LabelProof, radius: float, budget: Budget) -> bool:
    """False only if no plausible truth would let the budget prove `radius`, whichever class it makes lead."""
    if (known := proof.could_reach(radius, budget)) is not None:
        return known
    votes = proof.evidence.votes
    if _suppose(proof, votes.counts / votes.draws, *budget).holds(radius):
        return True
    return _could_prove(proof, votes, radius, budget)


def explain_abstention(proof: LabelProof, budget: Budget, *, out_of_time: bool) -> Abstention:
    """Why the proof fails, and what would help. A time limit may cut the forecasts short."""
    choice, seen, too_close = proof.choice, proof.evidence.votes.frequencies > 0.5, None
    if not out_of_time:
        too_close = f"{proof.answer} is not provably ahead of {choice.names[int(proof.margin(0.0).rival)]}"

    def unanimous() -> Iterator[Floats]:
        trials = (_unanimous(choice, proof.leader, c) for c in (seen, _expected(choice, proof.leader)))
        yield from map(np.array, dict.fromkeys(map(tuple, trials)))

    def is_starved() -> bool:
        return not proof.threat.shift and not _could_prove(proof, Votes.none(len(seen)), 0.0, budget)

    suppose = partial(_suppose, proof)
    return abstention(
        proof,
        budget,
        suppose=suppose,
        too_close=too_close,
        unanimous=unanimous(),
        is_starved=is_starved,
        would_hold=proof.would_hold,
    )


def ceiling(pipeline: Pipeline, label: int, request: Request) -> float:
    """The radius that unanimous votes for a class would prove."""
    choice = Choice.of(pipeline)
    votes = Votes(_unanimous(choice, label, _expected(choice, label)) * request.samples, request.samples)
    return LabelProof.of(choice, votes, (choice.split() * request.alpha).levels(votes)).radius() or 0.0


def _could_prove(proof: LabelProof, seen: Votes, radius: float, budget: Budget) -> bool:
    """Whether the budget might prove `radius` for some true probabilities that `seen` leaves plausible."""
    pipeline, (draws, levels) = proof.pipeline, budget
    if radius > pipeline.smoothing.max_radius:
        return False
    # In a categorical sensor, the others' lower bounds also cap an atom, so its upper bound gets their level.
    generous = Levels(levels.low, levels.high.copy())
    for group in pipeline.groups:
        generous.high[group] = np.maximum(levels.high[group], levels.low[group].max())
    lowest, highest = (_suppose(proof, end, draws, generous) for end in plausible(seen, pipeline.groups))
    centre = estimated_weights(pipeline, proof.evidence.votes)
    return proof.choice.decision.could_prove(lowest.box(radius), highest.box(radius), centre) or any(
        _could_pool(pooling, seen, lowest, highest, radius, budget) for pooling in proof.choice.poolings
    )


def _could_pool(
    pooling: Pooling, seen: Votes, lowest: LabelProof, highest: LabelProof, radius: float, budget: Budget
) -> bool:
    """Whether some class leads with its gains at the `highest` truth and its losses at the `lowest`."""
    (draws, levels), smoothing = budget, lowest.evidence.smoothing
    pooled = (ends.max() for ends in levels.pools.values())
    generous = np.full(len(pooling.pools), max(levels.low.max(), levels.high.max(), *pooled))
    totals = plausible(Votes(pooling.totals(seen.counts), seen.draws), [slice(None)])
    ends = (clopper_pearson(Votes(total * draws, draws), Levels(generous, generous)) for total in totals)
    theirs, ours = (
        supposed.shares(pooling, smoothing.probits(*end), radius)
        for supposed, end in zip((lowest, highest), ends, strict=True)
    )
    low, high = highest.whole_box(radius).low, lowest.whole_box(radius).high
    labels = checking(range(len(lowest.choice.names)))
    return any(pooling.lead(label, low, high, ours, theirs) > 0 for label in labels)


def _expected(choice: Choice, label: int) -> Bools:
    """Which atoms should be true for the label. One that rules use both ways is tried, all others tied."""
    expected: Bools = np.array(choice.pipeline.atoms) == choice.decision.classes[label]
    two_sided = np.logical_and(*choice.decision.sides(label))
    two_sided[choice.sensed] = False
    if len(atoms := np.flatnonzero(two_sided)[: TRIAL_CELLS // len(expected)]):
        weights = np.multiply.outer([-SURE, SURE], atoms[:, None] == np.arange(len(expected)))
        if_false, if_true = choice.decision.marginals(weights)[..., label]
        expected[atoms] = if_true > if_false
    return expected


def _unanimous(choice: Choice, label: int, otherwise: ArrayLike) -> Floats:
    """Each atom at the end that favours the label, or at `otherwise` where neither end provably does."""
    needs_low, needs_high = choice.decision.sides(label)
    shares = np.where(needs_low != needs_high, needs_low, otherwise).astype(np.float64)
    for group in choice.pipeline.groups:
        shares[group] = np.arange(group.start, group.stop) == group.start + shares[group].argmax()
    return shares


def _suppose(proof: LabelProof, frequencies: Floats, draws: int, levels: Levels) -> LabelProof:
    """The proof that `draws` votes with these frequencies would give."""
    return proof.given(Votes(frequencies * draws, draws), levels)
