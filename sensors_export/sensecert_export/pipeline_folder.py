"""Writing a trained network and its rules as a folder that the server can load."""

import json
from pathlib import Path

from sensecert_export.knowledge import Knowledge
from sensecert_export.networks import Logits, SensorNetwork
from sensecert_export.onnx_export import export
from sensecert_export.validation import Trust

MODEL = "sensors.onnx"
RULES = "rules.mln"


def write_pipeline(
    folder: Path,
    network: SensorNetwork,
    knowledge: Knowledge,
    *,
    shape: tuple[int, ...],
    sigma: float,
    attribute_trust: Trust,
) -> None:
    """The pipeline takes its name from `folder`, which must exist."""
    export(network.folded().cpu(), shape, Logits._fields, folder / MODEL)
    (folder / RULES).write_text(knowledge.rules, encoding="utf-8")
    class_output, attribute_output = Logits._fields
    manifest = f"""\
format = 1
name = {_toml(folder.resolve().name)}
sigma = {sigma}
rules = "{RULES}"
classes = {_toml(knowledge.classes)}

[input]
shape = {_toml(shape)}
range = [0.0, 1.0]

[[sensors]]
model = "{MODEL}"
output = "{class_output}"
kind = "categorical"
atoms = {_toml(knowledge.classes)}

[[sensors]]
model = "{MODEL}"
output = "{attribute_output}"
kind = "binary"
atoms = {_toml(knowledge.attributes)}
# Bounded trust: with the defaults, one confidently wrong attribute would sink a certificate.
scale = {attribute_trust.scale}
floor = {attribute_trust.floor}
ceiling = {attribute_trust.ceiling}
"""
    (folder / "pipeline.toml").write_text(manifest, encoding="utf-8")


def _toml(value: str | tuple[str | int, ...]) -> str:
    """Strings and flat arrays are written in TOML as in JSON."""
    return json.dumps(value, ensure_ascii=False)
