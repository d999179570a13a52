"""A hardened pipeline's folder: the original's settings, rules and trust, around one new ONNX file."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import tomlkit
from torch import Tensor, nn

from sensecert.files.text import read_text
from sensecert.pipeline.load import MANIFEST, Pipeline, find_manifest
from sensecert.pipeline.sensors import Sensor
from sensecert.transforms.graphs import Graph
from sensecert.writing import scores_of
from sensecert_export.finishing.onnx_export import export, for_inference

STUDENT, DENOISED, RULES = "student.onnx", "denoised.onnx", "rules.mln"


class _BySensor(nn.Module):
    def __init__(self, network: nn.Module, sensors: Sequence[Sensor]) -> None:
        super().__init__()
        self.network, self.columns = network, [sensor.atoms for sensor in sensors]

    def forward(self, inputs: Tensor) -> list[Tensor]:
        logits = self.network(inputs)
        return [logits[:, columns] for columns in self.columns]


def export_student(folder: Path, student: nn.Module, source: Pipeline) -> list[dict[str, str]]:
    """Writes a network that gives a logit for each atom. Returns the keys by which each sensor reads it."""
    outputs = _outputs(source)
    export(for_inference(_BySensor(student, source.sensors)), source.input.shape, outputs, folder / STUDENT)
    return [{"model": STUDENT, "output": output, "scores": "logits"} for output in outputs]


def original_models(source: Pipeline) -> Graph:
    """The models as one graph, with their preprocessing and weights, and an output for each sensor."""
    graph = Graph(source.sensors, source.input.shape)
    for sensor, output in zip(source.sensors, _outputs(source), strict=True):
        graph.expose(graph.scores(sensor), output, len(sensor.names))
    return graph


def export_denoised(folder: Path, denoiser: nn.Module, source: Pipeline) -> list[dict[str, str]]:
    """As `export_student`, for the original models behind a denoiser."""
    graph, file = original_models(source), folder / DENOISED
    export(for_inference(denoiser), source.input.shape, ["denoised"], file)
    graph.prepend(onnx.load(file), "denoiser/")
    file.write_bytes(graph.model.SerializeToString())
    pairs = zip(source.sensors, _outputs(source), strict=True)
    return [{"model": DENOISED, "output": output, "scores": scores_of(sensor)} for sensor, output in pairs]


def write_settings(
    folder: Path,
    location: str | Path,
    source: Pipeline,
    sensors: list[dict[str, str]],
    about: str,
    **keys: Any,
) -> None:
    """Copies the manifest at `location`, with new `keys` and `sensors`. Later copies keep `about` too."""
    document: Any = tomlkit.parse(read_text(find_manifest(location))).unwrap() | keys
    if "rules" in document:
        document["rules"] = RULES
        (folder / RULES).write_text(source.rules_text, "utf-8")
    for table in (document["input"], *document["sensors"]):
        for key in ("mean", "std", "constants"):  # the new file has no use for them, or holds them itself
            table.pop(key, None)
    for table, reading in zip(document["sensors"], sensors, strict=True):
        table.update(reading)
    comment = textwrap.fill(about, 110, initial_indent="# ", subsequent_indent="# ", break_long_words=False)
    (folder / MANIFEST).write_text(f"{comment}\n{tomlkit.dumps(document)}", "utf-8")


def _outputs(source: Pipeline) -> list[str]:
    return [f"sensor_{index}" for index in range(len(source.sensors))]
