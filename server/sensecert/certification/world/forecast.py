"""What more draws would probably show of a world's answer. Forecasts steer work; they claim nothing."""

from functools import partial

import numpy as np
from scipy.special import ndtri

from sensecert.certification.claim import Budget
from sensecert.certification.confidence import Levels
from sensecert.certification.evidence import Evidence
from sensecert.certification.forecasting import abstention, plausible
from sensecert.certification.splitting import Split, among_sensors
from sensecert.certification.world.proof import WorldProof, favourites
from sensecert.pipeline.load import Pipeline
from sensecert.request import MAX_SAMPLES, Request
from sensecert.results import Abstention
from sensecert.sampling.votes import Votes
from sensecert_reasoning import World
from sensecert_reasoning.arrays import Floats

# A world's nearest rival differs in a few parts, and a rival's own upper end counts in each of those.
RIVALS = 0.3


def split(pipeline: Pipeline) -> Split:
    return among_sensors(pipeline, pipeline.trust.scale > 0, rivals=RIVALS)


def within_reach(proof: WorldProof, radius: float, budget: Budget) -> bool:
    """False only if the budget would not prove `radius` on the most hopeful reading of the votes so far."""
    distance, witness, rival, _ = proof.standing
    if distance + _narrowing(proof) > radius / proof.pipeline.sigma:
        return True
    low, high = plausible(proof.evidence.votes, proof.pipeline.groups)
    # The rival may turn out to lead only if the witness is not yet proved ahead.
    worlds = [witness] if distance or rival is None else [witness, rival]
    hopes = (np.where(world.values[: len(low)], high, low) for world in worlds)
    return any(_suppose(proof, frequencies, *budget).holds(radius) for frequencies in hopes)


def explain_abstention(proof: WorldProof, budget: Budget, *, out_of_time: bool) -> Abstention:
    """Why the proof fails, and what would help. A time limit may cut the forecasts short."""
    too_close, unanimous = None, _unanimous(proof.pipeline, proof.world)
    if not out_of_time:
        too_close = f"{proof.answer} is not provably ahead of {proof.rival or 'every rival'}"
        if replaced := proof.standing.replaced:
            too_close += f" when these parts are replaced: {', '.join(map(str, replaced))}"

    def is_starved() -> bool:
        return _suppose(proof, unanimous, MAX_SAMPLES, budget.levels).holds(0.0)

    suppose = partial(_suppose, proof)
    return abstention(
        proof, budget, suppose=suppose, too_close=too_close, unanimous=[unanimous], is_starved=is_starved
    )


def ceiling(pipeline: Pipeline, request: Request) -> float:
    """The radius that unanimous votes for one world would prove."""
    votes = Votes(_unanimous(pipeline, pipeline.deciding.undecided) * request.samples, request.samples)
    levels = (split(pipeline) * request.alpha).levels(votes)
    return WorldProof(pipeline, Evidence(pipeline, votes, levels)).radius() or 0.0


def _narrowing(proof: WorldProof) -> float:
    """A quick, low guess at the sigmas that the nearest rival would lose if the intervals were points."""
    _, witness, rival, _ = proof.standing
    estimate, (low, high) = ndtri(proof.evidence.votes.frequencies), proof.evidence.probits
    true, other = (world.values[: len(low)] for world in (witness, rival or witness))
    widths = np.where(true, estimate - low, high - estimate)[true != other]
    return float(widths.min()) if len(widths) else 0.0


def _unanimous(pipeline: Pipeline, world: World) -> Floats:
    return favourites(pipeline, world.values[: len(pipeline.atoms)].astype(np.float64)).astype(np.float64)


def _suppose(proof: WorldProof, frequencies: Floats, draws: int, levels: Levels) -> WorldProof:
    """The proof that `draws` votes with these frequencies would give."""
    evidence = Evidence(proof.pipeline, Votes(frequencies * draws, draws), levels)
    return WorldProof(proof.pipeline, evidence, proof.threat, proof.deciding)
