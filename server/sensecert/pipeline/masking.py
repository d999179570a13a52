"""The masks that hide a sticker wherever it lies, and the sensors that read a masked image."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensecert.errors import InvalidRequestError, PipelineError, blaming
from sensecert.inputs import InputSpec
from sensecert.pipeline.manifest import Manifest, StickerTable
from sensecert.pipeline.onnx_files import read_model
from sensecert.pipeline.sensors import Sensor
from sensecert.pipeline.windows import Window
from sensecert_reasoning import canonical_atom

MAX_MASKS = 512  # which make 131,328 pairs
DEFAULT_CELLS = 6  # on each axis
# A batch should stay in the cache, and be short enough to let another request in promptly.
MAX_ROWS, MAX_BATCH_VALUES, MAX_BATCH_WEIGHTS = 63, 1 << 18, 1 << 25
MAX_VOTES = 1 << 18  # in one call to a sampler

Pairs = NDArray[np.intp]  # [passes, 2]: the two masks of each pass, which may be the same
Grid = tuple[Sequence[int], Sequence[int]]  # where rows and columns are cut


class Mask(NamedTuple):
    rows: slice
    columns: slice

    def __str__(self) -> str:
        return f"[{', '.join(f'{name} {s.start} to {s.stop - 1}' for name, s in self._asdict().items())}]"

    def hides(self, size: int) -> tuple[slice, ...]:
        """The top left corners of the squares of this `size` that lie wholly under it."""
        return tuple(slice(span.start, max(span.start, span.stop - size + 1)) for span in self)


@dataclass(frozen=True, eq=False)
class Masks:
    """Rectangles of which one hides each square of `size`, and the `rows` of every batch that runs them."""

    each: tuple[Mask, ...]
    size: int
    rows: int

    def __len__(self) -> int:
        return len(self.each)

    @property
    def pairs(self) -> int:
        """How many there are, with the pair of each mask and itself."""
        return math.comb(len(self) + 1, 2)

    def batches(self, pairs: Pairs) -> NDArray[np.intp]:
        """Indices [batches, rows] into `pairs`, and -1 in the rows left over.

        A pair always gets the same row, whatever runs with it, since rounding may depend on the row.
        """
        row = pairs.sum(axis=1) % self.rows
        order, counts = np.argsort(row, kind="stable"), np.bincount(row, minlength=self.rows)
        batches = np.full((counts.max(), self.rows), -1)
        batches.T[np.arange(len(batches)) < counts[:, None]] = order
        return batches


@dataclass(frozen=True, eq=False)
class Masking:
    """A pipeline's `[sticker]` table, or the defaults."""

    spec: InputSpec
    table: StickerTable
    sensors: tuple[Sensor, ...]  # the table's own model, or else the pipeline's sensors

    @property
    def has_model(self) -> bool:
        return self.table.model is not None

    @property
    def fill(self) -> float:
        return sum(self.spec.range or ()) / 2 if self.table.fill is None else self.table.fill

    @cached_property
    def choices(self) -> list[int]:
        """How many values each vote of a pass can have. A binary sensor casts one for each column."""
        return [n for s in self.sensors for n in ([len(s.names)] if s.categorical else [2] * len(s.names))]

    @property
    def places(self) -> NDArray[np.intp]:
        """For each of the sensors' atoms, which of those votes is about it."""
        starts = [i == 0 or not s.categorical for s in self.sensors for i in range(len(s.names))]
        return np.cumsum([False, *starts[1:]])

    @property
    def most_pairs(self) -> int:
        """How many passes a sampler may be asked for at once."""
        return max(MAX_VOTES // len(self.choices), 1)

    def masks(self, size: int) -> Masks:
        """The masks for a sticker of `size` pixels a side, checked to cover it. Nothing else affects them."""
        shape = self.spec.shape
        height, width = (shape[axis] for axis in self.spec.image_axes("sticker"))
        if not 1 <= size <= min(height, width):
            raise InvalidRequestError(
                f"a sticker of {size} x {size} does not fit the {height} x {width} image"
            )
        grids = tuple((tuple(grid.rows), tuple(grid.columns)) for grid in self.table.grids)
        masks = _masks(height, width, size, max(size, self.table.size), grids)
        weights = sum(model.weights for model, _ in {(s.model, s.window) for s in self.sensors})
        most = min(MAX_ROWS, MAX_BATCH_VALUES // math.prod(shape), MAX_BATCH_WEIGHTS // (weights + 1))
        # Batches are fullest if their rows are odd in number, and nearly divide the masks.
        return Masks(masks, size, math.ceil(len(masks) / math.ceil(len(masks) / max(most, 1))) | 1)


def read_masking(manifest: Manifest, spec: InputSpec, sensors: tuple[Sensor, ...], path: Path) -> Masking:
    """`spec` and `sensors` are the manifest's, and `path` is its file."""
    table, place = manifest.sticker, f"{path}: sticker"
    if table is None or manifest.input is None:
        return Masking(spec, StickerTable(), sensors)
    if table.model:
        with blaming(f"{place}.model", PipelineError, raising=PipelineError):
            model = read_model(path.parent / table.model, path.parent)
        with blaming(f"{place}.output", PipelineError, raising=PipelineError):
            output = model.output_named(table.output)
        reader = Sensor(
            model,
            output,
            categorical=True,
            probabilities=False,  # the largest score is the largest on any scale
            soft=False,
            mean=tuple(manifest.input.mean),
            std=tuple(manifest.input.std),
            atoms=slice(0, len(manifest.classes)),
            place=place,
            window=Window.whole(spec),
            names=tuple(map(canonical_atom, manifest.classes)),
            gives_classes=True,
        )
        sensors = (reader,)
    masking = Masking(spec, table, sensors)
    with blaming(place, InvalidRequestError, raising=PipelineError):
        masking.masks(table.size)
    return masking


@lru_cache(64)
def _masks(height: int, width: int, size: int, drawn_for: int, grids: tuple[Grid, ...]) -> tuple[Mask, ...]:
    """A mask for each cell of each grid, unless earlier masks hide all that it would."""
    covered, masks = np.zeros((height - drawn_for + 1, width - drawn_for + 1), np.bool_), []
    for rows, columns in grids or [(_even_cuts(height, drawn_for), _even_cuts(width, drawn_for))]:
        for spans in product(_spans(rows, height, drawn_for), _spans(columns, width, drawn_for)):
            if not (corners := covered[Mask(*spans).hides(drawn_for)]).all():
                corners[:] = True
                masks.append(Mask(*spans))
            if len(masks) > MAX_MASKS:
                raise InvalidRequestError(f"the grids make more than the limit of {MAX_MASKS} masks")
    _check_cover(masks, height, width, size)
    return tuple(masks)


def _even_cuts(length: int, size: int) -> list[int]:
    return [(size - 1) // 2 + (length - size + 1) * i // DEFAULT_CELLS for i in range(DEFAULT_CELLS + 1)]


def _spans(cuts: Sequence[int], length: int, size: int) -> Iterator[slice]:
    """Along one axis, the pixels under any sticker whose centre lies from one cut to before the next."""
    before = (size - 1) // 2
    for low, high in pairwise(cuts):
        if (start := max(low - before, 0)) + size <= (stop := min(high - 1 - before + size, length)):
            yield slice(start, stop)


def _check_cover(masks: Sequence[Mask], height: int, width: int, size: int) -> None:
    covered = np.zeros((height - size + 1, width - size + 1), np.bool_)
    for mask in masks:
        covered[mask.hides(size)] = True
    if not covered.all():
        row, column = np.argwhere(~covered)[0] + (size - 1) // 2
        raise InvalidRequestError(
            f"no mask hides a {size} x {size} sticker centred on row {row}, column {column}"
        )
    if Mask(slice(0, height), slice(0, width)) in masks:
        raise InvalidRequestError(f"the mask for a {size} x {size} sticker would hide the whole image")
