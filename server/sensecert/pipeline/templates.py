"""The short form of a sensor's atoms, such as "Digit({tile}, {value})"."""

import json
import math
import re
from collections.abc import Sequence

from sensecert.errors import suggest
from sensecert_reasoning import canonical_constant

MAX_ATOMS = 100_000
_FIELD = re.compile(r"\{(\w*)\}")
_CALL = re.compile(r"([\w{}]+)\s*\((.*)\)")
_ARGUMENT = re.compile(r'"(?:[^"\\]|\\.)*"|[^,\s](?:[^,]*[^,\s])?')
_GIVEN_BY = {"tile": "tiles", "row": "tiles", "column": "tiles", "value": "values"}


def expand(templates: Sequence[str], grid: Sequence[int], values: Sequence[int | str]) -> list[list[str]]:
    """The atoms of each tile of `grid`, which is empty for a sensor without tiles. Raises `ValueError`."""
    fields = {field for template in templates for field in _FIELD.findall(template)}
    for field in sorted(fields - _GIVEN_BY.keys()):
        raise ValueError(f"atoms: unknown field {{{field}}}; {suggest(field, _GIVEN_BY)}")
    if fault := unfilled(templates, grid, values):
        raise ValueError(fault)
    if values and "value" not in fields:
        raise ValueError("values: atoms has no {value} to fill")
    fills = [values if "{value}" in template else [""] for template in templates]
    if (count := math.prod(grid) * sum(map(len, fills))) > MAX_ATOMS:
        raise ValueError(f"atoms: found {count:,}, more than the limit of {MAX_ATOMS:,}")

    tiles, seen = [], dict[str, int]()
    for tile in range(math.prod(grid)):
        row, column = divmod(tile, grid[-1] if grid else 1)
        atoms = [
            _filled(template, tile=tile, row=row, column=column, value=value)
            for template, fill in zip(templates, fills, strict=True)
            for value in fill
        ]
        for atom in atoms:
            if seen.setdefault(atom, tile) != tile:
                raise ValueError(
                    f"atoms: tiles {seen[atom]} and {tile} both get {atom!r}; put {{tile}} in it"
                )
        tiles.append(atoms)
    return tiles


def unfilled(templates: Sequence[str], grid: Sequence[int], values: Sequence[int | str]) -> str | None:
    """The fault of a field that has nothing to fill it, if there is one."""
    for field, key in _GIVEN_BY.items():
        if not (values if key == "values" else grid) and any(f"{{{field}}}" in each for each in templates):
            return f"atoms: {{{field}}} needs the key {key}"
    return None


def _filled(template: str, **fields: int | str) -> str:
    """In a template like `Seen({tile}, {value})`, a value is quoted if it is not a constant as it stands."""

    def fill(text: str) -> str:
        return _FIELD.sub(lambda found: str(fields[found[1]]), text)

    def argument(found: re.Match[str]) -> str:
        if "{value}" not in (text := found[0]):
            return fill(text)
        return canonical_constant(fill(json.loads(text) if text.startswith('"') else text))

    if call := _CALL.fullmatch(template):
        return f"{fill(call[1])}({_ARGUMENT.sub(argument, call[2])})"
    return fill(template)
