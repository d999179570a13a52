"""Where `sensecert certify` writes masks."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sensecert.errors import InvalidRequestError
from sensecert.files.folders import require_free, writing_to
from sensecert.images.masks import PixelMask
from sensecert.results import PipelineInfo


class MaskFolder:
    """A new folder, with a mask and a picture for each input. Inputs with the same name get a number."""

    def __init__(self, out: Path, info: PipelineInfo, files: Sequence[Path]) -> None:
        if not info.gives_masks:
            raise InvalidRequestError(f"--out is for masks, and {info.name} gives none; use --json")
        require_free(out)
        clash = max(Counter(file.stem.casefold() for file in files).values()) > 1
        self._out = out
        self._stems = {file: f"{i}-" * clash + file.stem for i, file in enumerate(files, 1)}

    def write(self, file: Path, mask: PixelMask) -> None:
        with writing_to(self._out):
            self._out.mkdir(exist_ok=True)
            (self._out / f"{self._stems[file]}.mask.png").write_bytes(mask.png)
            mask.picture().save(self._out / f"{self._stems[file]}.picture.png")
