"""One ONNX file, running: a batch of noisy inputs in, its sensors' votes out."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import NDArray

from sensecert.errors import PipelineError, SensorError, SetupError
from sensecert.inputs import Tensor
from sensecert.pipeline import Sensor
from sensecert.sampling.providers import Provider, open_session
from sensecert_reasoning.arrays import Floats

Scores = NDArray[np.floating]


class Network:
    """Runs a model once for all the `sensors` that read it. Safe to call from several threads."""

    def __init__(self, sensors: Sequence[Sensor], shape: tuple[int, ...], provider: Provider) -> None:
        self.sensors = sensors
        self.shape = shape
        model = sensors[0].model
        self._blame = f"{sensors[0].place}.model: {model.path.name}"
        self._input = model.input.name
        self._outputs = [sensor.output for sensor in sensors]
        declared = model.input.type.tensor_type
        sizes = [dim.dim_value or None for dim in declared.shape.dim]
        if sizes and (
            len(sizes) != 1 + len(shape)
            or any(a not in (None, b) for a, b in zip(sizes[1:], shape, strict=True))
        ):
            found = ", ".join(str(size or "N") for size in sizes)
            raise PipelineError(
                f"{self._blame} takes [{found}], which is no batch of input.shape {list(shape)}"
            )
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        if self._dtype.kind != "f":
            raise PipelineError(
                f"{self._blame} takes {self._dtype}; Gaussian noise needs a floating-point input"
            )
        self.fixed_batch = sizes[0] if sizes else None
        try:
            self._session = open_session(model.proto, provider)
        except SetupError:
            raise
        except Exception as error:  # onnxruntime's errors share no other base
            raise PipelineError(f"{self._blame} does not load in onnxruntime: {error}") from None

    def add_votes(self, batch: Tensor, counts: Floats) -> None:
        for sensor, scores in zip(self.sensors, self.scores(batch), strict=True):
            if math.isnan(scores.max()):
                raise SensorError(f"output {sensor.output!r} was NaN for a noisy copy of this input")
            if sensor.categorical:
                counts[sensor.atoms] += np.bincount(scores.argmax(axis=1), minlength=scores.shape[1])
            else:
                counts[sensor.atoms] += (scores > 0).sum(axis=0)

    def scores(self, batch: Tensor) -> list[Scores]:
        """Each sensor's scores, [rows, atoms]. Padding for a fixed batch size is never returned."""
        size = self.fixed_batch or len(batch)
        if size == len(batch):
            return self._run(batch)
        padded = np.resize(batch, (math.ceil(len(batch) / size), size, *batch.shape[1:]))
        return [np.concatenate(parts)[: len(batch)] for parts in zip(*map(self._run, padded), strict=True)]

    def _run(self, batch: Tensor) -> list[Scores]:
        outputs = self._session.run(self._outputs, {self._input: batch.astype(self._dtype, copy=False)})
        return [output.reshape(len(batch), -1) for output in outputs]

    def check(self, probe: Tensor) -> None:
        """Refuse a model whose outputs do not fit its atoms, or whose answer depends on other rows."""
        others = probe[1:] * 4 + 1
        try:
            alone, among, among_others = (
                self.scores(batch) for batch in (probe[:1], probe, np.concatenate([others, probe[:1]]))
            )
        except Exception as error:  # as above
            raise PipelineError(
                f"{self._blame} fails on a batch of 1 or {len(probe)}; "
                f"export it with a dynamic batch size: {error}"
            ) from None
        for sensor, *runs in zip(self.sensors, alone, among, among_others, strict=True):
            atoms = sensor.atoms.stop - sensor.atoms.start
            if wrong := {scores.shape[1] for scores in runs} - {atoms}:
                raise PipelineError(
                    f"{sensor.place}.atoms: {sensor.output!r} has {wrong.pop()} columns for {atoms} atoms"
                )
            same_row = np.stack([runs[0][0], runs[1][0], runs[2][-1]]).astype(np.float64)
            # Kernels add in another order for another batch size, so answers may differ by rounding.
            rounding = 2e-2 if np.float16 in (self._dtype, runs[0].dtype) else 1e-3
            scale = np.abs(runs[1][np.isfinite(runs[1])]).max(initial=0)
            if not np.allclose(same_row, same_row[0], rtol=0, atol=rounding * scale, equal_nan=True):
                raise PipelineError(
                    f"{self._blame} would void the certificate: output {sensor.output!r} depends on "
                    "the rest of the batch or on chance; export the model in evaluation mode"
                )
