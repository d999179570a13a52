"""The examples of a run under one threat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sensecert.evaluation.records import Record, name_of
from sensecert.evaluation.variants import Variant, Verdict
from sensecert.progress import counted
from sensecert.threat import Threat


@dataclass(frozen=True)
class Trial:
    threat: Threat
    records: Sequence[Record]
    verdicts: Mapping[str, Sequence[Verdict]]  # by variant, with the pipeline's own first

    @staticmethod
    def of(threat: Threat, records: Sequence[Record], variants: Mapping[str, Variant]) -> "Trial":
        found = [record.certificate for record in records]
        verdicts = {
            name: [variant(each) if each else Verdict() for each in counted(f"scoring {name!r}", found)]
            for name, variant in variants.items()
        }
        return Trial(threat, records, verdicts)

    @property
    def name(self) -> str:
        return name_of(self.threat)

    @property
    def own(self) -> Sequence[Verdict]:
        return next(iter(self.verdicts.values()))
