"""What a certificate's votes prove under other rules, or against another attacker.

Each row has the whole of the certificate's alpha, so it holds with probability 1 - alpha on its own. How it
splits alpha may depend on the certificate's split, which the pilot chose, but never on the counted votes.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from sensecert.certification.confidence import Levels
from sensecert.certification.evidence import Evidence, unpack
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.proof import LabelProof
from sensecert.certification.world.proof import WorldProof
from sensecert.evaluation.baseline import alpha_of
from sensecert.evaluation.rule_groups import ablations
from sensecert.evaluation.variants import Variant, Verdict
from sensecert.pipeline.load import Pipeline
from sensecert.results import Certificate
from sensecert.sampling.votes import Votes
from sensecert.threat import EVERY_SENSOR, Threat


def by_rule_group(pipeline: Pipeline) -> dict[str, Variant]:
    return {name: partial(_with_other_rules, ablated) for name, ablated in ablations(pipeline).items()}


def by_attacked_share(pipeline: Pipeline, shares: Sequence[float]) -> dict[str, Variant]:
    """The attacker chooses its sensors or parts, and a share that is no whole number of them rounds up."""
    total, fate = len(pipeline.units), "sensors attacked"
    if pipeline.decides_by_world:
        total, fate = len(pipeline.parts), "parts replaced"
    counts = sorted({math.ceil(Fraction(str(share)) * total) for share in shares})
    return {f"{k} of {total} {fate}": partial(_proved, pipeline, Threat(worst=k)) for k in counts}


def _proved(pipeline: Pipeline, threat: Threat, c: Certificate, levels: Levels | None = None) -> Verdict:
    votes, spent = unpack(c.readings, c.draws, c.pools)
    evidence = Evidence(pipeline, votes, levels or spent, c.method)
    if pipeline.decides_by_world:
        return Verdict.of(WorldProof(pipeline, evidence, threat, pipeline.deciding.asking(c.query)))
    return Verdict.of(LabelProof(Choice.of(pipeline, c.query), evidence, threat))


def _with_other_rules(pipeline: Pipeline, c: Certificate) -> Verdict:
    """Other rules make a marginal need other interval ends, so a split that favoured one class is redone."""
    spent, levels = {reading.atom: reading.alpha_low for reading in c.readings}, None
    on_classes = np.array([spent.get(name, 0.0) for name in pipeline.classes])
    if not (pipeline.decides_by_world or c.query) and (on_classes == on_classes.max()).sum() == 1:
        pilot = Votes(
            np.array([*spent.values()]), 1
        )  # it is not stored, so the split that it chose stands in
        levels = Choice.of(pipeline).levels_for(pilot, alpha_of(c), int(on_classes.argmax()))
    return _proved(pipeline, EVERY_SENSOR, c, levels)
