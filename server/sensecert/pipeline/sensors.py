"""From the tables of pipeline.toml to sensors: one for each table, or for each of its tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sensecert.errors import PipelineError, blaming
from sensecert.inputs import InputSpec, channel_axis
from sensecert.pipeline.input_table import InputTable
from sensecert.pipeline.manifest import DEFAULT_CAP, Manifest, SensorTable
from sensecert.pipeline.onnx_files import Model, read_model
from sensecert.pipeline.windows import Window, parse_slices
from sensecert_reasoning import RulesError, canonical_atom


@dataclass(frozen=True)
class Sensor:
    """One output of one model on one window of the input, which reports a slice of the pipeline's atoms."""

    model: Model
    output: str
    categorical: bool
    probabilities: bool  # whether its scores are probabilities rather than logits
    soft: bool  # whether a draw adds its probabilities rather than a vote
    mean: tuple[float, ...]  # with `std`, applied after the noise; empty for none
    std: tuple[float, ...]
    atoms: slice
    place: str  # where pipeline.toml declares it, which is the same for all its tiles
    window: Window
    names: tuple[str, ...] = ()  # of its atoms
    gives_classes: bool = False  # whether all its atoms are classes
    segments: bool = False  # whether it votes at each pixel
    scores_declared: bool = False  # whether pipeline.toml says what its scores are
    cap: float = DEFAULT_CAP  # the most that its probits count for, either way, in a world's score
    # Its input is multiplied by this before the noise and divided after it, so that one noise serves inputs
    # whose sigmas differ. It is a float32, so the product is exact in float64.
    gain: float = 1.0


def read_sensors(manifest: Manifest, spec: InputSpec, path: Path) -> Iterator[Sensor]:
    """`spec` is the manifest's input, and `path` its file."""
    models: dict[tuple[Path, str], Model] = {}
    start, classes = 0, set(manifest.classes)
    for index, table in enumerate(manifest.sensors):
        place, file = f"{path}: sensors[{index}]", path.parent / table.model
        with blaming(f"{place}.model", PipelineError, RulesError, raising=PipelineError):
            key = file, repr(sorted(table.constants.items()))
            model = models[key] = models.get(key) or read_model(file, path.parent, table.constants)
        with blaming(f"{place}.output", PipelineError, raising=PipelineError):
            output = model.output_named(table.output)
        categorical, soft = table.kind == "categorical", table.smoothing == "soft"
        span = model.ranges[output]
        # Sums of probabilities have no bound that the graph shows. Where it matters, running confirms one.
        pooled = span.squashed and span.low >= 0 and (soft or not categorical)
        likely = "probabilities" if span.in_unit_interval or pooled else "logits"
        source = manifest.input or manifest.inputs[table.input or ""]
        for window, atoms in zip(_windows(table, spec, place), table.atoms_by_tile, strict=True):
            yield Sensor(
                model,
                output,
                categorical=categorical,
                probabilities=(table.scores or likely) == "probabilities",
                soft=soft,
                mean=tuple(table.mean or _inherited(source, "mean", window, place)),
                std=tuple(table.std or _inherited(source, "std", window, place)),
                atoms=slice(start, start := start + len(atoms)),
                place=place,
                window=window,
                names=tuple(map(canonical_atom, atoms)),
                gives_classes=set(atoms) <= classes,
                segments=manifest.decide == "pixel",
                scores_declared=table.scores is not None,
                cap=table.cap,
                gain=_gain(manifest.least_sigma, manifest.sigmas[table.input]) if table.input else 1.0,
            )


def _windows(table: SensorTable, spec: InputSpec, place: str) -> list[Window]:
    name = table.input
    window = Window.whole(spec.named[name], name, spec.spans[name].start) if name else Window.whole(spec)
    with blaming(f"{place}.reads", PipelineError, ValueError, raising=PipelineError):
        window = window.cut(parse_slices(table.reads) if table.reads else ())
    with blaming(f"{place}.tiles", PipelineError, raising=PipelineError):
        return window.tiles(table.tiles)


def _inherited(source: InputTable, key: str, window: Window, place: str) -> list[float]:
    """The input's mean or std, for those of its channels that `window` reads."""
    values: list[float] = getattr(source, key)
    if len(values) < 2 or window.shape == window.source.shape:
        return values
    axis = 0 if channel_axis(window.source.shape) == 0 else -1
    if len(values) != source.shape[axis] or (axis == 0) != (window.channel_axis == 0):
        raise PipelineError(f"{place}.{key}: set this key, as the input's {key} does not fit what it reads")
    return [values[channel] for channel in window.ranges[axis]]


def _gain(least: float, sigma: float) -> float:
    """Rounded down, so that the input gets at least its own `sigma`."""
    gain = np.float32(least / sigma)
    return float(gain if sigma == least else np.nextafter(gain, np.float32(0)))
