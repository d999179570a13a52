"""A kind of answer that can be certified. Each shares the sampling, the stopping rule and the deadlines."""

from typing import NamedTuple, Protocol, TypeVar

from sensecert.certification.confidence import Levels
from sensecert.certification.proof import Proof
from sensecert.certification.splitting import Split
from sensecert.results import Abstention, Level, Marginal, RadiusExplanation
from sensecert.sampling.votes import Votes

P = TypeVar("P", bound=Proof)


class Budget(NamedTuple):
    """The most that a request allows: its draws, and the level that each end may get at its last look."""

    draws: int
    levels: Levels


class Findings(NamedTuple):
    """What a certificate reports of its proof."""

    radius: float | None  # None for an abstention
    marginal: Marginal | None
    marginal_at_radius: Marginal | None
    abstention: Abstention | None
    explanation: RadiusExplanation | None
    answer: tuple[str, ...] | None = None  # the true atoms, if the label stands for them
    levels: tuple[Level, ...] = ()


class Claim(Protocol[P]):
    def split(self) -> Split:
        """Share an alpha of 1 among the sensors, mostly those that a proof will use."""

    def prove(self, votes: Votes, levels: Levels) -> P: ...

    def at_levels(self, proof: P) -> list[Proof]:
        """What the same evidence proves at each level of the hierarchy."""

    def within_reach(self, proof: P, radius: float, budget: Budget) -> bool:
        """Whether the whole budget could still prove `radius`. It decides only when sampling stops."""

    def findings(self, proof: P, budget: Budget, *, hurried: bool, out_of_time: bool) -> Findings:
        """`hurried` says that the caller has set a time limit, and `out_of_time` that it cut the sampling."""
