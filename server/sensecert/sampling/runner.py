"""One ONNX file, running: a batch of noisy inputs in, its sensors' votes out."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from sensecert.errors import PipelineError, SensorError
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.pipeline.onnx_files import declared_sizes
from sensecert.pipeline.sensors import Sensor
from sensecert.sampling.adapting import adapt, unfrozen
from sensecert.sampling.batching import obstacle_to_batches
from sensecert.sampling.batching.trace import needed_for
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.narrowing import Narrowed, narrow
from sensecert.sampling.outputs import check_outputs
from sensecert.sampling.tally import ScoreArray, tally
from sensecert.sampling.tiling import Tiling
from sensecert_reasoning.arrays import Floats


@dataclass(frozen=True, eq=False)
class Network:
    """One form of a model, run once for all the sensors of a `tiling`. Safe to call from several threads."""

    tiling: Tiling
    device: Device
    session: Any
    input: str
    shape: tuple[int, ...]  # of one tile as it is fed
    fixed_batch: int | None  # the only size that its session takes
    obstacle: str | None  # why each draw must run alone, if it must
    narrowed: Narrowed | None = None
    plain: "Network | None" = None  # the form that it was narrowed from

    @property
    def sensors(self) -> Sequence[Sensor]:
        """The sensors of its first tile."""
        return self.tiling.tiles[0]

    @property
    def name(self) -> str:
        return self.sensors[0].model.path.name

    @property
    def rows_a_run(self) -> int | None:
        return 1 if self.obstacle else self.fixed_batch

    def project(self, x: NDArray[np.floating]) -> Floats:
        """The points [tiles, *shape] that this form's noise is added to."""
        tiles = self.tiling.gather(x)
        return self.narrowed.project(tiles) if self.narrowed else tiles

    def lift(self, points: Floats, shape: tuple[int, ...]) -> Floats:
        """The transpose of `project`, to an input of `shape`."""
        tiled = self.tiling.places.shape
        tiles = self.narrowed.lift(points, tiled) if self.narrowed else points.reshape(tiled)
        return self.tiling.scatter(tiles, shape)

    def add_votes(self, batch: Tensor, rows: int, counts: Floats) -> None:
        """Count the first `rows` of `batch` [draws, tiles, *shape]. The rest is padding."""
        self.add_votes_by_run(batch, [(slice(rows), counts)])

    def add_votes_by_run(self, batch: Tensor, runs: Sequence[tuple[slice, Floats]]) -> None:
        """Count each run of the rows of `batch` in its own counts. What follows the last is padding."""
        every, (rows, totals) = self.scores(batch.reshape(-1, *self.shape)), zip(*runs, strict=True)
        for sensor, atoms, scores in zip(self.sensors, self._atoms, every, strict=True):
            drawn = scores.reshape(len(batch), len(atoms), -1)[: rows[-1].stop]
            for counts, votes in zip(totals, tally(sensor, drawn, rows), strict=True):
                counts[atoms] += votes

    @cached_property
    def _atoms(self) -> list[NDArray[np.intp]]:
        return [self.device.xp.asarray(each) for each in self.tiling.atoms]

    def scores(self, batch: Tensor) -> list[ScoreArray]:
        """Each sensor's scores, [rows, atoms]."""
        size = self.rows_a_run or len(batch)
        if size >= len(batch):
            return self._scores(batch)
        parts = (self._scores(batch[start : start + size]) for start in range(0, len(batch), size))
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def scores_on_host(self, batch: Tensor) -> list[ScoreArray]:
        return [self.device.to_host(scores) for scores in self.scores(self.device.xp.asarray(batch))]

    def outputs_for(self, x: Tensor, names: list[str]) -> list[NDArray[Any]]:
        """Any of the model's outputs for one input, without their batch axis."""
        rows, outputs = self._run(self.device.xp.asarray(x[None]), names)
        on_host = map(self.device.to_host, outputs)
        return [each[0] if each.ndim and len(each) == rows else each for each in on_host]

    def _scores(self, batch: Tensor) -> list[ScoreArray]:
        names = list(dict.fromkeys(sensor.output for sensor in self.sensors))
        rows, outputs = self._run(batch, names)
        if any(output.size % rows for output in outputs):
            raise SensorError(f"{self.name} gives no scores for each row of its batch")
        return [outputs[names.index(s.output)].reshape(rows, -1)[: len(batch)] for s in self.sensors]

    def _run(self, batch: Tensor, names: list[str]) -> tuple[int, list[Any]]:
        """A fixed batch is filled up with copies, so a draw that runs alone meets only itself."""
        rows = self.fixed_batch or len(batch)
        padded = batch if rows == len(batch) else np.resize(batch, (rows, *batch.shape[1:]))
        try:
            return rows, self.device.run(self.session, self.input, padded, names)
        except Exception as error:  # onnxruntime's errors share no other base, and their text names files
            raise SensorError(f"{self.name} failed on an altered copy of this input") from error


def load_network(pipeline: Pipeline, tiling: Tiling, device: Device, *, narrowing: bool = True) -> Network:
    """The fastest form of the sensors' model that gives each of a few inputs the scores it has alone.

    The choice does not depend on any request's input, so all inputs meet the same function.
    """
    sensors, probe = tiling.tiles[0], tiling.probe()
    model, shape = sensors[0].model, sensors[0].window.shape
    blame = f"{sensors[0].place}.model: {model.path.name}"
    proto = model.load()
    try:
        name = adapt(proto, sensors[0])
        session = _open(device, proto)
    except PipelineError as error:
        raise PipelineError(f"{blame} {error}") from None
    fixed_batch = next(iter(declared_sizes(model.input)), None)
    network = Network(tiling, device, session, name, shape, fixed_batch, "its scores change with its batch")
    try:
        declared = {sensor.place: sensor for tile in tiling.tiles for sensor in tile}
        check_outputs(list(declared.values()), probe, network.outputs_for)
        expected = network.scores_on_host(probe)
    except SensorError as error:
        raise PipelineError(
            f"{blame} fails on a batch of {fixed_batch or 1}: {error.__cause__ or error}"
        ) from None

    outputs = [sensor.output for sensor in sensors]
    # Try batches of any size, and failing that of the size that the model was exported with.
    for batch in [None] if fixed_batch in (None, 1) else [None, fixed_batch]:
        form = proto if batch == fixed_batch else unfrozen(proto, name)
        if obstacle := obstacle_to_batches(form, name, probe[0], outputs, batch, device):
            network = replace(network, obstacle=obstacle)
            continue
        form, trial = _only(outputs, form), replace(network, fixed_batch=batch, obstacle=None)
        if faster := _tried(trial, None if form is proto else form, probe, expected):
            network, proto = faster, form
            break
    if network.obstacle and not _agrees(network, probe, expected):
        raise PipelineError(
            f"{blame} would void the certificate: its scores depend on chance; export it in evaluation mode"
        )

    limits = sensors[0].window.source.range  # a gain only makes the values smaller
    narrowed = narrow(proto, name, shape) if limits and narrowing else None
    if narrowed and pipeline.smoothing.allows_narrowing(limits, narrowed.rotation[0].size):
        trial = replace(network, narrowed=narrowed, shape=narrowed.shape, plain=network)
        return _tried(trial, narrowed.proto, probe, expected) or network
    return network


def _only(outputs: list[str], proto: onnx.ModelProto) -> onnx.ModelProto:
    """The model cut down to `outputs`, since onnxruntime would compute the others even when unread."""
    if all(output.name in outputs for output in proto.graph.output):
        return proto
    pruned = copy.deepcopy(proto)
    del pruned.graph.node[:], pruned.graph.output[:]
    pruned.graph.node.extend(needed_for(outputs, proto.graph))
    pruned.graph.output.extend(output for output in proto.graph.output if output.name in outputs)
    return pruned


def _tried(
    trial: Network, proto: onnx.ModelProto | None, probe: Tensor, expected: list[ScoreArray]
) -> Network | None:
    """`trial`, running `proto` if one is given, provided that it loads and agrees."""
    try:
        trial = replace(trial, session=_open(trial.device, proto)) if proto else trial
    except PipelineError:
        return None
    return trial if _agrees(trial, probe, expected) else None


def _open(device: Device, proto: onnx.ModelProto) -> Any:
    try:
        return device.open_session(proto)
    except Exception as error:  # onnxruntime's errors share no other base
        raise PipelineError(f"does not load in onnxruntime: {error}") from None


def _agrees(network: Network, probe: Tensor, expected: list[ScoreArray]) -> bool:
    """Whether the probe gets the `expected` scores in a batch with a much larger input, and also alone."""
    points = np.stack([probe[-1] * 4 + 1, *probe])
    if network.narrowed:
        points = network.narrowed.project(points).astype(np.float32)
    try:
        together = network.scores_on_host(points[bool(network.obstacle) :])
        alone = network.scores_on_host(points[1:2])
    except SensorError:
        return False
    coarse = network.sensors[0].model.low_precision
    return all(
        usual.shape[1] == many.shape[1] == one.shape[1]
        and _close(coarse, np.concatenate([usual, usual[:1]]), np.concatenate([many[-len(usual) :], one]))
        for usual, many, one in zip(expected, together, alone, strict=True)
    )


def _close(coarse: bool, expected: ScoreArray, found: ScoreArray) -> bool:
    """Equal but for rounding: kernels add in another order for another batch size."""
    both = np.array([expected, found], dtype=np.float64)
    # Each column has its own scale, so that one masked with a huge number does not excuse the rest.
    sizes = np.abs(np.nan_to_num(both[0], posinf=0, neginf=0)).max(axis=0)
    scale = np.maximum(sizes, np.quantile(sizes, 0.5, method="lower"))
    return np.allclose(both[1], both[0], rtol=0, atol=(5e-2 if coarse else 1e-3) * scale, equal_nan=True)
