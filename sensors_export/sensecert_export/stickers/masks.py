"""A trained pipeline's masks. They fit the sticker tightly at the centre, where classes differ most."""

import torch
from torch import Tensor

from sensecert.inputs import InputSpec
from sensecert.pipeline.manifest import StickerTable
from sensecert.pipeline.masking import Masking

FILL = -1.0  # of masked pixels: outside [0, 1], so that no picture looks like a mask
# The cuts of the `[sticker]` table's grids on a side of SIDE pixels. They make 164 masks, or 13,530 pairs.
SIDE = 32
GRIDS = (range(11, 22), range(9, 24, 2), (6, 9, 12, 16, 20, 23, 26), (0, 6, 11, 16, 21, 26, 32))


def sticker_table(spec: InputSpec, size: int) -> dict[str, object]:
    """The keys of `[sticker]` that place the masks on images [channels, H, W]."""
    sides = dict(zip(("rows", "columns"), spec.shape[1:], strict=True))
    grids = [
        {axis: sorted({cut * side // SIDE for cut in cuts}) for axis, side in sides.items()} for cuts in GRIDS
    ]
    grids = [grid for grid in grids if min(map(len, grid.values())) > 1]
    square = sides["rows"] == sides["columns"]
    return {"size": size, "fill": FILL, "grids": [grid["rows"] for grid in grids] if square else grids}


def hidden_pixels(spec: InputSpec, size: int) -> Tensor:
    """[masks, 1, H, W], true where a mask of `sticker_table` hides the pixel."""
    masks = Masking(spec, StickerTable.model_validate(sticker_table(spec, size)), ()).masks(size).each
    hidden = torch.zeros(len(masks), 1, *spec.shape[1:], dtype=torch.bool)
    for each, mask in zip(hidden, masks, strict=True):
        each[:, mask.rows, mask.columns] = True
    return hidden
