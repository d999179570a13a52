"""What a certificate's votes prove under other rules, or against another attacker.

Each row has the whole of the certificate's alpha, so it holds with probability 1 - alpha on its own.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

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
    """Other rules make a marginal depend on other sensors, so alpha is split again."""
    levels = None
    if not (pipeline.decides_by_world or c.query):
        levels = (Choice.of(pipeline).split() * alpha_of(c)).levels(unpack(c.readings, c.draws)[0])
    return _proved(pipeline, EVERY_SENSOR, c, levels)
