"""Class names where exporters leave them: in a model's metadata, or in a config.json beside it."""

import ast
import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sensecert.pipeline.onnx_files import Model
from sensecert_reasoning import canonical_atom

# In lower case, and without what is not a letter or a digit.
_KEYS = (
    *("names", "id2label", "label2id", "classes", "classnames", "classlabels", "labels", "labelnames"),
    *("categories", "idxtoclass", "classtoidx", "labelmap", "targetnames"),
)


def listed_names(model: Model) -> Iterator[tuple[str, ...]]:
    """Every list of names that comes with the model, in the order of its columns."""
    yield from _lists_in(model.metadata)
    for file in files_beside(model, "config.json"):
        with contextlib.suppress(OSError, UnicodeError):
            yield from _lists_in({"config": file.read_text("utf-8-sig")})


def files_beside(model: Model, name: str) -> list[Path]:
    folder = model.path.absolute().parent
    # Hugging Face repositories keep their exports in a folder named onnx.
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder,)
    return [each / name for each in folders if (each / name).is_file()]


def as_atoms(names: Sequence[str]) -> list[str]:
    """A name that is empty or repeated, as ImageNet's "crane" is, gets its column's number."""
    names = [canonical_atom(name.encode(errors="replace").decode().strip()) for name in names]
    counts = Counter(names)
    return [name if name and counts[name] == 1 else f"{name}_{i}" for i, name in enumerate(names)]


def _lists_in(table: Mapping[str, Any], depth: int = 2) -> Iterator[tuple[str, ...]]:
    for key, given in table.items():
        value = parsed(given) if isinstance(given, str) else given
        if "".join(filter(str.isalnum, str(key).rpartition(".")[2].lower())) in _KEYS:
            yield _in_order(value)
        elif isinstance(value, dict) and depth:
            yield from _lists_in(value, depth - 1)


def parsed(text: str) -> Any:
    """JSON or a Python literal, neither of which can run code. Otherwise a name a line, or between commas."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            return parse(text.strip())
    lines = text.strip().splitlines()
    return lines if len(lines) > 1 else text.split(",")


def _in_order(value: Any) -> tuple[str, ...]:
    """From a list, or a mapping to or from the columns' numbers. Empty for anything else."""
    if isinstance(value, dict):
        columns = [str(index) for index in range(len(value))]
        readings = ({str(k): v for k, v in value.items()}, {str(v): k for k, v in value.items()})
        value = next(([each[i] for i in columns] for each in readings if each.keys() == set(columns)), ())
    if isinstance(value, list | tuple) and all(isinstance(name, str | int) for name in value):
        return tuple(map(str, value))
    return ()
