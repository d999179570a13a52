"""The rows of an evaluation. Each is one way to read an answer and a radius from a certificate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sensecert.certification.proof import Proof
from sensecert.results import Certificate, LevelInfo, PipelineInfo

KNOWLEDGE = "with knowledge"
ALONE = "class sensor alone"
WITHOUT_RULES = "the same votes without the rules"
LABEL = "label"  # the pipeline's own row, under an edit
BASELINES = (ALONE, WITHOUT_RULES)  # a run has at most one


@dataclass(frozen=True)
class Verdict:
    label: str | None = None
    radius: float = 0.0
    members: tuple[str, ...] | None = None  # the classes that the label stands for, if it names a group
    certified: bool | None = None  # whether the label holds under the edit, if one was asked about

    @staticmethod
    def of(proof: Proof) -> "Verdict":
        return Verdict() if (radius := proof.radius()) is None else Verdict(proof.answer, radius)

    @property
    def holds(self) -> bool:
        return self.label is not None and self.certified is not False

    def is_right(self, truth: str) -> bool:
        return self.label == truth if self.members is None else truth in self.members


Variant = Callable[[Certificate], Verdict]


def as_certified(certificate: Certificate) -> Verdict:
    return Verdict(certificate.label, certificate.radius, certified=certificate.certified)


def by_level(info: PipelineInfo) -> dict[str, Variant]:
    """A row for each level at which the hard rules say what is true of some class."""
    return {
        f"level {each.name}": partial(_at, each, info.classes) for each in info.levels if any(each.labels)
    }


def _at(level: LevelInfo, classes: tuple[str, ...], certificate: Certificate) -> Verdict:
    found = next(each for each in certificate.levels if each.name == level.name)
    members = (name for name, label in zip(classes, level.labels, strict=True) if label == found.label)
    return Verdict(found.label, found.radius, tuple(members), found.certified)
