"""A decision diagram, cut into stages that each read at most one part of the input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sensecert_reasoning.arrays import Bools, Floats, Ints
from sensecert_reasoning.markov.compile.diagram import Edges, Packed, reordered
from sensecert_reasoning.markov.network import MarkovNetwork
from sensecert_reasoning.timing import checking
from sensecert_reasoning.worlds.graph import Graph, runs

NO_PART = -1


class _Table(NamedTuple):
    """Every way through some layers, sorted by source. States are numbered from 0 at each end."""

    source: Ints
    target: Ints
    penalty: Floats
    atoms: Ints  # all that it assigns
    true: Ints  # [2, entries]: a row, and an atom that it makes true


class Trellis:
    """Its paths are the worlds that the hard rules allow. A row is one arc, which assigns a stage's atoms.

    `parts` lists the sensed atoms of each part. A part whose atoms lie in several stages is *split*.
    """

    def __init__(self, network: MarkovNetwork, parts: Sequence[Sequence[int]]) -> None:
        self.part_of = np.full(len(network.atoms), NO_PART)
        for part, atoms in enumerate(parts):
            self.part_of[list(atoms)] = part
        tables = _stages(network, self.part_of)
        depths = np.cumsum([0, *(table.source[-1] + 1 for table in tables)])
        starts = np.cumsum([0, *(len(table.source) for table in tables)])
        source = np.concatenate([table.source + depths[i] for i, table in enumerate(tables)])
        self.graph = Graph(source, depths, int(depths[-1]) + 1)
        self.target = np.concatenate([table.target + depths[i + 1] for i, table in enumerate(tables)])
        self.penalty = np.concatenate([table.penalty for table in tables])
        self.stage_of = np.arange(len(tables)).repeat(np.diff(starts))
        row = np.concatenate([table.true[0] + starts[i] for i, table in enumerate(tables)])
        atom = np.concatenate([table.true[1] for table in tables])
        self.true = csr_array((np.ones(len(row)), (row, atom)), shape=(len(source), len(self.part_of)))
        """[rows, atoms]: 1 where the row makes the atom true."""
        self.atoms = [table.atoms for table in tables]
        """The atoms that each stage assigns."""
        self.part = np.array([self.part_of[table.atoms].max() for table in tables])
        """The part that each stage reads."""
        self.reading, _ = self.patterns(np.arange(len(source)), np.arange(len(network.sensed)))
        """[rows]: equal within a stage for rows with the same sensed atoms, and never across stages."""

    def patterns(self, rows: Ints, atoms: Ints) -> tuple[Ints, list[list[int]]]:
        """Groups rows by stage and by which `atoms` are true: each row's group, and each group's indices."""
        true = self.true[rows][:, atoms]
        indices, spans = true.indices.tolist(), checking(pairwise(true.indptr.tolist()))
        keys = (
            (stage, *indices[a:b]) for stage, (a, b) in zip(self.stage_of[rows].tolist(), spans, strict=True)
        )
        groups: dict[tuple[int, ...], int] = {}
        return np.array([groups.setdefault(key, len(groups)) for key in keys]), [held for _, *held in groups]

    def best_path(self, weights: Floats) -> Ints:
        """The rows [stages] of a world with the highest score, where true atoms add `weights` [atoms]."""
        return self.graph.cheapest(self.target, -self.scores(weights))[0]

    def scores(self, weights: Floats) -> Floats:
        """What each row adds to a world's score."""
        scores: Floats = self.true @ weights + self.penalty
        return scores

    def world(self, path: Ints) -> Bools:
        """The value of each atom along a path."""
        entries, _ = runs(self.true.indptr[path].astype(np.intp), self.true.indptr[path + 1].astype(np.intp))
        world = np.zeros(len(self.part_of), dtype=np.bool_)
        world[self.true.indices[entries]] = True
        return world


def _stages(network: MarkovNetwork, part_of: Ints) -> list[_Table]:
    """The search is quickest and tightest with each part's stages together, so it may compile again."""

    def cut(diagram: Packed) -> list[_Table]:
        layers = map(Edges.by_source, diagram.edges(network.index))
        return [each for table in _joined(layers) for each in _by_part(table, part_of)]

    tables, order = cut(network.compiled.diagram), network.compiled.diagram.order
    visits = [part for part, _ in groupby(part_of[table.atoms].max() for table in tables) if part != NO_PART]
    if len(visits) == len(set(visits)):
        return tables
    part = {name: part_of[index] for name, index in network.index.items()}
    gathered = reordered(network.rules.rules, [_gathered(order, part), _gathered(order[::-1], part)[::-1]])
    return tables if gathered is None else cut(gathered.packed())


def _gathered(order: Sequence[str], part: Mapping[str, int]) -> tuple[str, ...]:
    """The order with each part's atoms moved up to its first."""
    together: dict[int | str, list[str]] = {}
    for name in order:
        together.setdefault(name if part[name] == NO_PART else part[name], []).append(name)
    return tuple(name for names in together.values() for name in names)


def _joined(layers: Iterable[Edges]) -> Iterator[_Table]:
    """Joins layers wherever that adds no rows, as when one of them follows from the other."""
    run: list[tuple[Edges, Ints, Ints]] = []  # a layer, and each row's edge there and its row before
    ends = np.zeros(1, dtype=np.intp)
    for layer in checking(layers):
        first = np.searchsorted(layer.source, np.arange(layer.source[-1] + 2))
        if run and (first[ends + 1] - first[ends]).sum() > max(len(ends), len(layer.source)):
            yield _table(run)
            run, ends = [], np.arange(len(first) - 1)
        edge, before = runs(first[ends], first[ends + 1])
        run.append((layer, edge, before))
        ends = layer.target[edge]
    yield _table(run)


def _table(run: Sequence[tuple[Edges, Ints, Ints]]) -> _Table:
    last, edge, _ = run[-1]
    target, penalty, row = last.target[edge], np.zeros(len(edge)), np.arange(len(edge))
    true = []
    for layer, edge, before in checking(reversed(run)):
        penalty += layer.penalty[edge[row]]
        choice, row = layer.choice[edge[row]], before[row]
        (chose,) = np.nonzero(choice < len(layer.atoms))
        true.append(np.stack([chose, layer.atoms[choice[chose]]]))
    atoms = np.concatenate([layer.atoms for layer, _, _ in run])
    return _Table(row, target, penalty, atoms, np.concatenate(true, axis=1))


def _by_part(table: _Table, part_of: Ints) -> Iterator[_Table]:
    """One table for each part that this one reads, with its rows as the states between them."""
    parts = [part for part in dict.fromkeys(part_of[table.atoms].tolist()) if part != NO_PART] or [NO_PART]
    rows, owner = np.arange(len(table.source)), np.where(part_of == NO_PART, parts[0], part_of)
    for part in checking(parts):
        yield _Table(
            table.source if part == parts[0] else rows,
            table.target if part == parts[-1] else rows,
            table.penalty * (part == parts[0]),
            table.atoms[owner[table.atoms] == part],
            table.true[:, owner[table.true[1]] == part],
        )
