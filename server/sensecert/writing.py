"""Writing pipelines. A copy with new trust, rule weights or models keeps its author's layout and comments."""

import re
import shutil
from collections.abc import Mapping, Sequence
from os.path import normpath
from pathlib import Path
from typing import Any

import onnx
import tomlkit
from tomlkit.items import AoT

from sensecert.certifier import Certifier
from sensecert.errors import PipelineError
from sensecert.files.folders import staged_folder
from sensecert.files.printing import printable
from sensecert.files.text import read_text
from sensecert.images.framing import Framing
from sensecert.inputs import InputSpec
from sensecert.pipeline.load import MANIFEST, find_manifest, load_pipeline
from sensecert.pipeline.manifest import NEWER_KEYS, TRUST_KEYS, SensorTable
from sensecert.pipeline.onnx_files import external_tensors
from sensecert.pipeline.sensors import Sensor
from sensecert_reasoning import Place, Trust

_RULES = "rules.mln"
_WEIGHT = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LONGEST_INLINE_LIST = 8


def write_pipeline(
    location: str | Path, out: Path, trust: Trust, rule_weights: Mapping[Place, float] | None = None
) -> None:
    """Copies the pipeline at `location` to the new folder `out`, with another trust in its sensors.

    `rule_weights` gives new weights for soft rules, by their place in the rules file.
    """
    with staged_folder(out) as staged, Certifier(location, provider="cpu", workers=1) as source:
        copy_pipeline(source, location, staged, trust, rule_weights or {}, {})
        load_pipeline(staged)


def scores_of(sensor: Sensor) -> str:
    """The value of the key `scores`. Copies state it, since a rewritten graph may no longer show it."""
    return "probabilities" if sensor.probabilities else "logits"


def write_manifest(
    folder: Path,
    name: str,
    sigma: float,
    classes: Sequence[str] | None,
    spec: InputSpec,
    rules: str | None,
    comments: Mapping[str, str] | None = None,
    **keys: Any,
) -> None:
    """Writes a new pipeline.toml, and the text of its rules if it has any.

    `keys` add to the file, and the key `input` adds to that table. `comments` go above the keys they name.
    """
    manifest: dict[str, Any] = {"format": 1, "name": name, "sigma": sigma}
    if rules is not None:
        (folder / _RULES).write_text(rules, "utf-8")
        manifest["rules"] = _RULES
    manifest["classes"] = classes or None
    framing = {key: None if x == getattr(Framing, key) else x for key, x in vars(spec.framing).items()}
    tables = {"input": {"shape": spec.shape, "range": spec.range} | keys.pop("input", {}) | framing}
    tables["sensors"] = keys.pop("sensors")
    if NEWER_KEYS & {
        key for table in (keys, framing, *tables["sensors"]) for key in table if table[key] is not None
    }:
        manifest["format"] = 2
    document = _filled(tomlkit.document(), manifest | keys | tables, comments or {})
    (folder / MANIFEST).write_text(tomlkit.dumps(document), "utf-8")


def _filled(table: Any, values: Mapping[str, Any], comments: Mapping[str, str]) -> Any:
    """Adds `values` to a TOML table. Of a key whose value is None, only the comment is written."""
    for key, value in values.items():
        for line in comments.get(key, "").splitlines():
            table.add(tomlkit.comment(line))
        if key == "input":
            table[key] = _filled(tomlkit.table(), value, comments)
        elif key == "sensors":
            table[key] = AoT([_filled(tomlkit.table(), sensor, comments) for sensor in value])
        elif value is not None:
            table[key] = value
    return table


def copy_pipeline(
    running: Certifier,
    location: str | Path,
    folder: Path,
    trust: Trust,
    rule_weights: Mapping[Place, float],
    models: Mapping[str, onnx.ModelProto],
) -> None:
    """Copies a pipeline into `folder`. `models` gives replacement models, by the `place` of their sensor.

    The source is a `running` certifier, since starting one checks how the models' outputs are read.
    """
    manifest = find_manifest(location)
    document: Any = tomlkit.parse(read_text(manifest))
    outside: dict[Path, int] = {}

    def place(table: Any, key: str) -> tuple[Path, Path]:
        """Where a named file is and where its copy goes. One from outside the folder moves inside."""
        name = Path(table[key])
        source = manifest.parent / name
        if name.is_absolute() or ".." in name.parts:
            name = Path(f"imported-{outside.setdefault(source.parent, len(outside) + 1)}", name.name)
            table[key] = name.as_posix()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return source, folder / name

    if running.pipeline.masking.has_model:  # first, so that no converted model takes its name
        copy_model(*place(document["sticker"], "model"))
    saved: dict[int, Path] = {}
    for table, tiles in zip(document["sensors"], running.pipeline.entries, strict=True):
        sensor = tiles[0]
        source, target = place(table, "model")
        if (model := models.get(sensor.place)) is None:
            copy_model(source, target)
        elif id(model) not in saved:
            # One file may have become several models.
            while target.exists():
                target = target.with_stem(f"{target.stem}-again")
            saved[id(model)] = target
            target.write_bytes(model.SerializeToString())
        if model is not None and saved[id(model)] != folder / table["model"]:
            table["model"] = saved[id(model)].relative_to(folder).as_posix()
        if model is not None:
            table.pop("constants", None)  # they are now part of the model
        table["scores"] = scores_of(sensor)
        _set_trust(table, trust, tiles)
    if "rules" in document:
        source, target = place(document, "rules")
        target.write_text(_with_weights(read_text(source), rule_weights), "utf-8")
    (folder / MANIFEST).write_text(tomlkit.dumps(document), "utf-8")


def copy_model(source: Path, target: Path) -> None:
    """Copies a model and its external weights. Symbolic links are followed, so the copy is complete."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    tensors = external_tensors(onnx.load_model_from_string(source.read_bytes()))
    locations = {entry.value for x in tensors for entry in x.external_data if entry.key == "location"}
    for name in map(normpath, locations):
        (target.parent / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.parent / name, target.parent / name)


def _set_trust(table: Any, trust: Trust, tiles: Sequence[Sensor]) -> None:
    """Writes the trust keys that change: one number, or one for each column, or one for each atom."""
    for key in TRUST_KEYS:
        rows = [getattr(trust, key)[tile.atoms].tolist() for tile in tiles]
        values = rows[0] if rows.count(rows[0]) == len(rows) else [each for row in rows for each in row]
        if table.get(key, SensorTable.model_fields[key].default) == (
            value := values if len(set(values)) > 1 else values[0]
        ):
            continue
        if isinstance(value, list) and len(value) > _LONGEST_INLINE_LIST:
            value = tomlkit.array()
            for atom, number in zip((atom for tile in tiles for atom in tile.names), values, strict=False):
                value.add_line(number, comment=printable(atom))
            value.add_line(indent="")
        table[key] = value


def _with_weights(text: str, weights: Mapping[Place, float]) -> str:
    lines = text.split("\n")
    for place, weight in weights.items():
        line = lines[place.line - 1]
        if (written := _WEIGHT.match(line, place.column - 1)) is None:
            raise PipelineError(f"{place}: found no weight to replace; has the file changed?")
        lines[place.line - 1] = f"{line[: written.start()]}{weight!r}{line[written.end() :]}"
    return "\n".join(lines)
