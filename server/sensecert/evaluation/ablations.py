"""What a certificate's votes prove under other rules, or against another attacker.

Each row has the whole of the certificate's alpha, so it holds with probability 1 - alpha on its own. How it
splits alpha may depend on the certificate's split, which the pilot chose, but never on the counted votes.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from sensecert.certification.evidence import Evidence, unpack
from sensecert.certification.label.choice import Choice
from sensecert.certification.label.proof import LabelProof
from sensecert.evaluation.baseline import alpha_of
from sensecert.evaluation.rule_groups import ablations
from sensecert.evaluation.variants import Variant, Verdict
from sensecert.pipeline.load import Pipeline
from sensecert.results import Certificate
from sensecert.sampling.votes import Votes
from sensecert.threat import Threat


def by_rule_group(pipeline: Pipeline) -> dict[str, Variant]:
    return {name: partial(_with_other_rules, ablated) for name, ablated in ablations(pipeline).items()}


def by_attacked_share(pipeline: Pipeline, shares: Sequence[float]) -> dict[str, Variant]:
    """The attacker chooses its sensors, and a share that is no whole number of them rounds up."""
    total = len(pipeline.units)
    counts = sorted({math.ceil(Fraction(str(share)) * total) for share in shares})
    return {f"{k} of {total} sensors attacked": partial(_under, pipeline, Threat(worst=k)) for k in counts}


def _under(pipeline: Pipeline, threat: Threat, certificate: Certificate) -> Verdict:
    votes, levels = unpack(certificate.readings, certificate.draws, certificate.pools)
    evidence = Evidence(pipeline, votes, levels, certificate.method)
    return Verdict.of(LabelProof(Choice.of(pipeline), evidence, threat))


def _with_other_rules(pipeline: Pipeline, certificate: Certificate) -> Verdict:
    """Other rules need other interval ends, so alpha is split again if its split favoured one class."""
    votes, levels = unpack(certificate.readings, certificate.draws, certificate.pools)
    spent = dict(zip(pipeline.atoms, levels.low, strict=True))
    on_classes = np.array([spent.get(name, 0.0) for name in pipeline.classes])
    if (on_classes == on_classes.max()).sum() == 1:
        pilot = Votes(levels.low, 1)  # the real one is not stored, so the split that it chose stands in
        levels = Choice.of(pipeline).levels_for(pilot, alpha_of(certificate), int(on_classes.argmax()))
    evidence = Evidence(pipeline, votes, levels, certificate.method)
    return Verdict.of(LabelProof(Choice.of(pipeline), evidence))
