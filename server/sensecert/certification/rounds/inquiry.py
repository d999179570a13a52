"""One input on its way from look to look, and then to a certificate."""

from bisect import bisect
from dataclasses import replace

from sensecert.certification.draws import Draws
from sensecert.certification.issuing import blank_certificate
from sensecert.certification.rounds.plan import Outcome, Plan
from sensecert.results import Certificate
from sensecert.sampling.votes import Votes
from sensecert_reasoning.timing import attempt, time_limit


class Inquiry:
    """One input's votes so far. Its methods reason within the caller's time limit."""

    def __init__(self, plan: Plan, draws: Draws) -> None:
        self.plan, self.draws = plan, draws
        self.votes = Votes.none(len(draws.pipeline.atoms))  # as of the last look that finished
        self.needed: float | None = 0  # a forecast of all the draws that it will take; None once settled
        self._radius = plan.request.radius  # to judge at each look
        self._outcome: Outcome | None = None  # the last that was made, which may be of an earlier look

    def step(self, spare: float) -> int:
        """The draws up to the next look. With no radius to judge, it skips looks that `spare` draws pass."""
        looks, drawn = self.plan.looks, self.votes.draws
        following = bisect(looks, drawn)
        if self._radius is None:
            following = max(following, bisect(looks, drawn + spare) - 1)
        return looks[following] - drawn

    def add(self, more: Votes) -> None:
        """Add the votes up to a look. The last look settles the input, as does a decided radius."""
        self.votes += more
        self.needed = None if self.votes.draws == self.plan.looks[-1] else self.votes.draws
        if self.needed and self._radius is not None:
            with attempt(0.4):
                self.needed = self.outcome().draws_needed(self._radius)
                return
            self._radius = None  # later looks would have even less time to be judged

    def outcome(self) -> Outcome:
        if self._outcome is None or self._outcome.votes.draws != self.votes.draws:
            self._outcome = self.plan.outcome(self.votes)
        return self._outcome

    def certificate(self, share: float) -> Certificate:
        """The certificate of the latest votes, made in this `share` of the time left.

        If that is too short, it rests on earlier votes, or on none.
        """
        outcome = None
        with attempt(share * (0.5 if self._outcome else 1)):
            outcome = self.outcome()
        self.draws.out_of_time |= outcome is None or self.needed is not None
        with time_limit(None):  # there must be an answer, and one from no votes needs no inference
            outcome = outcome or self._outcome or self.plan.outcome(Votes.none(len(self.votes.counts)))
        with attempt(0.9 * share):  # the rest of the time is for returning
            findings, proof = outcome.findings(out_of_time=self.draws.out_of_time), outcome.proof
        request, radius, (readings, pools) = self.plan.request, findings.radius, outcome.readings
        return replace(
            blank_certificate(self.draws, request, proof.evidence.method),
            label=None if radius is None else proof.answer,
            radius=radius or 0.0,
            certified=None if request.radius is None else radius is not None and radius >= request.radius,
            abstention=findings.abstention,
            leader=proof.answer,
            marginal=findings.marginal,
            marginal_at_radius=findings.marginal_at_radius,
            draws=outcome.votes.draws,
            readings=readings,
            explanation=findings.explanation,
            answer=findings.answer,
            levels=findings.levels,
            pools=pools,
        )
