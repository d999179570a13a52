"""One ONNX file, running: a batch of noisy inputs in, its sensors' votes out."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from sensecert.errors import PipelineError
from sensecert.inputs import Tensor
from sensecert.pipeline import Sensor
from sensecert.sampling.device import Device
from sensecert.sampling.narrowing import Narrowed, narrow
from sensecert.sampling.tally import Scores, tally
from sensecert_reasoning.arrays import Floats


class Network:
    """Runs a model once for all the `sensors` that read it. Safe to call from several threads.

    It is tried on `probe`, a few inputs, and refused if it cannot be certified.
    """

    def __init__(self, sensors: Sequence[Sensor], probe: Tensor, device: Device) -> None:
        self.sensors, self._device = sensors, device
        model = sensors[0].model
        self._blame = f"{sensors[0].place}.model: {model.path.name}"
        self._input = model.input.name
        self._outputs = list(dict.fromkeys(sensor.output for sensor in sensors))
        self.shape: tuple[int, ...] = probe.shape[1:]  # of what it is fed, which `project` gives
        self.narrowed: Narrowed | None = None
        self._dtype, self.fixed_batch = self._read_input(model.input.type.tensor_type)

        proto = model.load()
        self._open(proto)
        expected = self._check(probe)
        if self._dtype == np.float32 and (narrowed := narrow(proto, self._input, self.shape)):
            self.narrowed, self.shape = narrowed, narrowed.shape
            self._open(narrowed.proto)
            found = self._host_scores(np.stack([self.project(x) for x in probe]))
            if not all(map(self._agree, expected, found)):
                self.narrowed, self.shape = None, probe.shape[1:]
                self._open(proto)

    def project(self, x: Tensor) -> Tensor:
        """The point that noise is added to."""
        return self.narrowed.project(x) if self.narrowed else x

    def add_votes(self, batch: Tensor, rows: int, counts: Floats) -> None:
        """Count the first `rows` of `batch`. The rest is padding."""
        for sensor, padded in zip(self.sensors, self.scores(batch), strict=True):
            counts[sensor.atoms] += tally(sensor, padded[:rows])

    def scores(self, batch: Tensor) -> list[Scores]:
        """Each sensor's scores, [rows, atoms]. Padding for a model's fixed batch size is not returned."""
        size = self.fixed_batch or len(batch)
        if size == len(batch):
            return self._run(batch)
        padded = np.resize(batch, (math.ceil(len(batch) / size), size, *batch.shape[1:]))
        return [np.concatenate(parts)[: len(batch)] for parts in zip(*map(self._run, padded), strict=True)]

    def _run(self, batch: Tensor) -> list[Scores]:
        outputs = self._device.run(
            self._session, self._input, batch.astype(self._dtype, copy=False), self._outputs
        )
        return [
            outputs[self._outputs.index(sensor.output)].reshape(len(batch), -1) for sensor in self.sensors
        ]

    def _host_scores(self, batch: Tensor) -> list[Scores]:
        return [self._device.to_host(scores) for scores in self.scores(self._device.xp.asarray(batch))]

    def _read_input(self, declared: onnx.TypeProto.Tensor) -> tuple[np.dtype[np.floating], int | None]:
        sizes = [max(dim.dim_value, 0) or None for dim in declared.shape.dim] or [None, *self.shape]
        fits = (found in (None, size) for found, size in zip(sizes[1:], self.shape, strict=True))
        if len(sizes) != 1 + len(self.shape) or not all(fits):
            found = ", ".join(str(size or "N") for size in sizes)
            raise PipelineError(
                f"{self._blame} takes [{found}], which is no batch of input.shape {list(self.shape)}"
            )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type or onnx.TensorProto.STRING)
        if dtype.kind != "f":
            raise PipelineError(f"{self._blame} takes {dtype}; Gaussian noise needs a floating-point input")
        return dtype, sizes[0]

    def _open(self, proto: onnx.ModelProto) -> None:
        try:
            self._session = self._device.open_session(proto)
        except Exception as error:  # onnxruntime's errors share no other base
            raise PipelineError(f"{self._blame} does not load in onnxruntime: {error}") from None

    def _check(self, probe: Tensor) -> list[Scores]:
        """Refuse outputs that do not fit their atoms or that depend on other rows. Returns the probe's."""
        among_others = np.concatenate([probe[1:] * 4 + 1, probe[:1]])
        try:
            runs = [self._host_scores(batch) for batch in (probe, probe[:1], among_others)]
        except Exception as error:  # as above
            raise PipelineError(
                f"{self._blame} fails on a batch of 1 or {len(probe)}; "
                f"export it with a dynamic batch size: {error}"
            ) from None
        for sensor, usual, alone, last in zip(self.sensors, *runs, strict=True):
            atoms = sensor.atoms.stop - sensor.atoms.start
            if wrong := {scores.shape[1] for scores in (usual, alone, last)} - {atoms}:
                raise PipelineError(
                    f"{sensor.place}.atoms: {sensor.output!r} has {wrong.pop()} columns for {atoms} atoms"
                )
            if usual.dtype.kind != "f":
                raise PipelineError(f"{sensor.place}.output: {sensor.output!r} is {usual.dtype}, not scores")
            if not all(self._agree(usual, np.concatenate([row, usual[1:]])) for row in (alone, last[-1:])):
                raise PipelineError(
                    f"{self._blame} would void the certificate: output {sensor.output!r} depends on "
                    "the rest of the batch or on chance; export the model in evaluation mode"
                )
        return runs[0]

    def _agree(self, expected: Scores, found: Scores) -> bool:
        """Equal but for rounding: kernels add in another order for another batch size."""
        rounding = 2e-2 if self.sensors[0].model.low_precision else 1e-3
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        return np.allclose(found, expected, rtol=0, atol=rounding * scale, equal_nan=True)
