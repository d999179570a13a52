"""Where the hard rules put each class in a hierarchy."""

from collections.abc import Mapping, Sequence

from sensecert.results import LevelInfo
from sensecert_reasoning import MarkovNetwork, Reasoner


def describe_levels(
    reasoner: Reasoner, classes: Sequence[str], levels: Mapping[str, Sequence[str]]
) -> tuple[LevelInfo, ...]:
    """A class's label at a level is the one atom there that must be true with it."""
    implied = [{name} for name in classes]
    if levels and isinstance(reasoner, MarkovNetwork):
        for true, row in zip(implied, reasoner.implied_by(classes), strict=True):
            true.update(atom for atom, value in zip(reasoner.atoms, row, strict=True) if value == 1)
    found = {name: [true.intersection(atoms) for true in implied] for name, atoms in levels.items()}
    return tuple(
        LevelInfo(name, tuple(min(true) if len(true) == 1 else "" for true in each))
        for name, each in found.items()
    )
