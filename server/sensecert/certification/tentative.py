"""What votes suggest, for tools that compare and diagnose pipelines. No certificate rests on it."""

from sensecert.certification.certify import claim_for
from sensecert.certification.label import forecast as of_labels
from sensecert.certification.pixels import certify as of_pixels
from sensecert.certification.proof import Proof
from sensecert.certification.world import forecast as of_worlds
from sensecert.deadline import Stop
from sensecert.inputs import Given
from sensecert.pipeline.load import Pipeline
from sensecert.request import DEFAULT_SAMPLES, Request
from sensecert.sampling.votes import Sampler, Votes

ALPHA = 0.01
CLASSES_TRIED = 12


def tentative_proof(pipeline: Pipeline, votes: Votes) -> Proof:
    """What the votes would prove at a lenient alpha."""
    claim = claim_for(pipeline, Request())
    proof: Proof = claim.prove(votes, (claim.split() * ALPHA).levels(votes))
    return proof


def clean_label(pipeline: Pipeline, sampler: Sampler, given: Given, stop: Stop) -> str:
    votes = sampler.clean_votes(pipeline.input.decode(given, stop), stop)
    with stop.reasoning():
        return label_of_clean(pipeline, votes)


def label_of_clean(pipeline: Pipeline, votes: Votes) -> str:
    """The label that the pipeline would give if every draw voted as this one clean pass did."""
    return tentative_proof(pipeline, Votes(votes.counts * DEFAULT_SAMPLES, DEFAULT_SAMPLES)).answer


def largest_radius(pipeline: Pipeline, request: Request) -> float:
    """The radius that unanimous votes would prove, for a mask, a world or the best of the first classes."""
    if pipeline.pixels:
        return of_pixels.ceiling(pipeline, pipeline.pixels, request)
    if pipeline.decides_by_world:
        return of_worlds.ceiling(pipeline, request)
    labels = range(min(len(pipeline.classes), CLASSES_TRIED))
    return max(of_labels.ceiling(pipeline, label, request) for label in labels)
