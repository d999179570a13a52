"""The abstention for a query whose deadline passes while it is compiled, before anything is drawn."""

from dataclasses import replace

from sensecert.certification.draws import Draws
from sensecert.certification.issuing import blank_certificate
from sensecert.request import Request
from sensecert.results import Abstention, Certificate, Reason

METHOD = "none"
_LATE = Abstention(Reason.DEADLINE, "the deadline passed while the query was compiled", 0.0, None)


def abstain(draws: Draws, request: Request) -> Certificate:
    certified = False if request.threat.edit or request.radius is not None else None
    return replace(blank_certificate(draws, request, METHOD), abstention=_LATE, certified=certified)


def faults(c: Certificate) -> list[str]:
    """The faults of such an abstention. It has no evidence, so it must claim nothing."""
    claims = [c.label is not None, c.leader, c.certified, c.radius, c.answer is not None, c.levels]
    claims += [c.marginal, c.marginal_at_radius, c.explanation, *(each.radius for each in c.radii)]
    if c.abstention != _LATE or any([*claims, c.readings, c.pools, c.balls]):
        return ["it has no method, so it must abstain for want of time and claim nothing"]
    return []
