"""Writing a trained network and its rules as a folder that the server can load."""

from pathlib import Path
from typing import Any

import tomlkit
from torch import nn

from sensecert.inputs import InputSpec
from sensecert.pipeline import MANIFEST
from sensecert_export.knowledge import Knowledge
from sensecert_export.onnx_export import OUTPUTS, Served, export

MODEL = "sensors.onnx"
RULES = "rules.mln"


def export_pipeline(
    folder: Path, name: str, network: nn.Module, knowledge: Knowledge, spec: InputSpec, sigma: float
) -> Path:
    """Makes `folder`, with the default trust."""
    folder.mkdir()
    kinds = (("categorical", knowledge.classes), ("binary", knowledge.attributes))
    sensors = [
        {"model": MODEL, "output": output, "kind": kind, "atoms": list(atoms)}
        for output, (kind, atoms) in zip(OUTPUTS, kinds, strict=True)
        if atoms
    ]
    export(Served(network, len(knowledge.classes)), spec.shape, OUTPUTS[: len(sensors)], folder / MODEL)
    manifest: dict[str, Any] = {"format": 1, "name": name, "sigma": sigma}
    if knowledge.rules is not None:
        (folder / RULES).write_text(knowledge.rules, "utf-8")
        manifest["rules"] = RULES
    manifest["classes"] = knowledge.classes
    if knowledge.interior:
        manifest["interior"] = knowledge.interior
    manifest["input"] = {"shape": spec.shape} | ({"range": spec.range} if spec.range else {})
    (folder / MANIFEST).write_text(tomlkit.dumps(manifest | {"sensors": sensors}), "utf-8")
    return folder
