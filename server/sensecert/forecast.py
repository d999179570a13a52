"""What more draws would probably show. Forecasts stop work and explain abstentions; they claim nothing."""

import numpy as np
from numpy.typing import ArrayLike

from sensecert.confidence import Levels, clopper_pearson
from sensecert.looks import plan_looks
from sensecert.pipeline import Pipeline
from sensecert.proof import Proof, levels_for
from sensecert.request import MAX_SAMPLES, Request
from sensecert.results import Abstention, Reason
from sensecert.votes import Votes
from sensecert_reasoning.arrays import Floats

# How often, at one look and for one atom, the truth may be better than the forecast dares to hope.
HOPE = 0.001
SURE = 20.0  # a sensor's weight
TRIAL_CELLS = 100_000  # the most atoms tried, times all atoms; those left untried count as false


def within_reach(proof: Proof, radius: float, draws: int, levels: Levels) -> bool:
    """Whether `draws` would prove `radius` if each atom were as favourable as its votes so far allow."""
    hope = np.full_like(levels.low, HOPE)
    plausible = clopper_pearson(proof.votes, Levels(hope, hope))
    favourable = np.where(proof.margin(radius).corner, plausible.low, plausible.high)
    return _suppose(proof, favourable, draws, levels).holds(radius)


def explain_abstention(proof: Proof, *, out_of_time: bool) -> Abstention:
    votes, classes, margin = proof.votes, proof.pipeline.classes, proof.margin(0.0)
    unanimous = _unanimous(proof.pipeline, proof.leader, votes.frequencies.round())
    best = _suppose(proof, unanimous, votes.draws, proof.levels).radius()

    needed = None
    draws = max(votes.draws, 4)
    while votes.draws and needed is None and (draws := draws * 4) <= MAX_SAMPLES:
        if _suppose(proof, votes.counts / votes.draws, draws, proof.levels).holds(0.0):
            needed = draws

    if out_of_time:
        reason, message = Reason.DEADLINE, f"the deadline allowed only {votes.draws:,} draws"
    elif best is None and not proof.threat.shift:
        reason = Reason.TOO_FEW_SAMPLES
        message = f"even unanimous votes would prove nothing with {votes.draws:,} draws at this alpha"
    else:
        reason = Reason.TOO_CLOSE
        message = f"{classes[proof.leader]} is not provably ahead of {classes[int(margin.rival)]}"
    if needed:
        message += f"; about {needed:,} samples may be enough"
    return Abstention(reason, message, best or 0.0, needed)


def ceiling(pipeline: Pipeline, label: int, request: Request) -> float:
    """The radius that unanimous votes for a class would prove."""
    plan = plan_looks(request, pipeline.sigma, has_deadline=False)
    # Where neither end provably favours the label, try each from a tie.
    expected = np.array(pipeline.atoms) == pipeline.classes[label]
    two_sided = np.logical_and(*pipeline.decision.sides(label))
    two_sided[pipeline.sensed_classes] = False
    if len(atoms := np.flatnonzero(two_sided)[: TRIAL_CELLS // len(expected)]):
        weights = np.multiply.outer([-SURE, SURE], atoms[:, None] == np.arange(len(expected)))
        if_false, if_true = pipeline.decision.marginals(weights)[..., label]
        expected[atoms] = if_true > if_false
    unanimous = _unanimous(pipeline, label, expected)
    pilot, votes = (Votes(unanimous * draws, draws) for draws in (plan.pilot, plan.looks[-1].draws))
    return Proof(pipeline, votes, levels_for(pipeline, pilot, request.alpha)).radius() or 0.0


def _unanimous(pipeline: Pipeline, label: int, otherwise: ArrayLike) -> Floats:
    """Each atom at the end that favours the label, or at `otherwise` where neither end provably does."""
    needs_low, needs_high = pipeline.decision.sides(label)
    shares = np.where(needs_low != needs_high, needs_low, otherwise).astype(np.float64)
    for group in pipeline.groups:
        shares[group] = np.arange(group.start, group.stop) == group.start + shares[group].argmax()
    return shares


def _suppose(proof: Proof, frequencies: Floats, draws: int, levels: Levels) -> Proof:
    return Proof(proof.pipeline, Votes(frequencies * draws, draws), levels, proof.threat)
