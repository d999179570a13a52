"""Recomputing a stored certificate's balls, and that they cover the path."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sensecert.certification.claim import Claim
from sensecert.certification.evidence import miscounted, unpack
from sensecert.certification.path.balls import Trial
from sensecert.certification.path.edits import MAX_BALLS, Path
from sensecert.pipeline.load import Pipeline
from sensecert.results import Certificate, Level
from sensecert.sampling.votes import Votes
from sensecert.threat import EVERY_SENSOR


def at_input(c: Certificate) -> Certificate:
    """What `c` says of the input itself, as a plain certificate of the radius 0."""
    return replace(
        c,
        threat=EVERY_SENSOR,
        radius=0.0,
        certified=None,
        refusal=None,
        balls=(),
        marginal_at_radius=c.marginal,
        levels=tuple(replace(level, radius=0.0, certified=None) for level in c.levels),
    )


def unproved(c: Certificate, pipeline: Pipeline, claim: Claim[Any], path: Path | None) -> Iterator[str]:
    """The faults beyond those of `at_input`. Without a `path`, the balls' places go unchecked."""
    goals: list[Certificate | Level] = [c, *c.levels]
    pattern, radius = unpack(c.readings, c.draws, c.pools)[1], c.requested_radius or 0.0
    if fault := _misrecorded(c, pipeline, math.fsum(pattern.ends)):
        yield fault
        return
    trials = [Trial(claim, b.edit, Votes(np.array(b.votes), b.draws), b.alpha, pattern) for b in c.balls]
    positions = [path.position(ball.edit) for ball in c.balls] if path else []
    if any(map(math.isnan, positions)):
        yield "a ball lies at an edit that its threat does not allow"
        return
    for goal, stated in enumerate(goals):
        of = f"at the level {stated.name}, " if isinstance(stated, Level) else ""
        reaches = [ball.reaches[goal] for ball in c.balls]
        for trial, reach in zip(trials, reaches, strict=True):
            if reach and not ((proof := trial.proof(goal)).answer == stated.label and proof.holds(reach)):
                yield f"{of}its ball at {list(trial.edit)} does not prove the label within {reach}"
                break
        if stated.certified is None or stated.radius != radius * stated.certified:
            yield f"{of}it must be certified with the requested radius, or refused with none"
        elif stated.certified and not max(reaches, default=0.0) > radius:
            yield f"{of}it is marked certified, without a ball that covers anything"
        elif stated.certified and path and len(gaps := path.gaps(positions, reaches, radius)):
            yield f"{of}its balls do not cover {path.describe(path.edit_at(gaps[0].mean()))}"


def _misrecorded(c: Certificate, pipeline: Pipeline, alpha_at_input: float) -> str | None:
    if c.marginal_at_radius or bool(c.certified) == (c.refusal is not None):
        return "it must either be certified or give a refusal, and have no marginal at a radius"
    if not 0 <= (c.requested_radius or 0.0) < math.inf:
        return f"its requested radius is {c.requested_radius}"
    if len(c.balls) > MAX_BALLS or c.draws + sum(ball.draws for ball in c.balls) > c.samples:
        return "it has more balls or draws than it could have drawn"
    alphas = [alpha_at_input, *(ball.alpha for ball in c.balls)]
    if not (min(alphas) > 0 and max(alphas) <= c.alpha and math.fsum(alphas) <= c.alpha):
        return f"its balls do not keep within its alpha of {c.alpha}"
    for ball in c.balls:
        if len(ball.votes) != len(pipeline.atoms) or len(ball.reaches) != 1 + len(c.levels):
            return "a ball must have votes for each atom, and a reach for the label and for each level"
        if not min(ball.reaches) >= 0:
            return "a ball's reach is negative"
        if fault := miscounted(pipeline, Votes(np.array(ball.votes), ball.draws)):
            return f"in a ball, {fault}"
    return None
