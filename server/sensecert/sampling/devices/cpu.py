"""The CPU, whose class also defines the few things that another device must do differently."""

from types import ModuleType
from typing import Any

import numpy as np
import onnx
import onnxruntime

from sensecert.inputs import Tensor
from sensecert.sampling.devices.workers import Workers
from sensecert.smoothing.noise import Entropy

FATAL = 4  # failures arrive as exceptions, so onnxruntime's own log would only repeat them


class Device:
    """The CPU. Each core runs whole batches on one thread, which is faster than sharing a batch."""

    name = "cpu"
    xp: ModuleType = np  # the array library whose arrays live on the device
    providers: tuple[Any, ...] = ("CPUExecutionProvider",)
    min_batch = 1
    max_batch_values = 1 << 20
    # A step, one batch through one network, should be long enough to hide the interpreter's share of it and
    # the fetching of the weights from memory, and no longer, so that it lets another request in promptly.
    step_seconds = 0.0025
    step_seconds_a_weight = 2e-9
    brief_seconds = 0.004  # less work may run on its caller's thread, which then cannot leave at a deadline
    one_shape = False  # whether a new batch size costs more than running a full batch

    def __init__(self, workers: int | None = None) -> None:
        self.workers = Workers(workers)

    def entropy(self) -> Entropy:
        return Entropy()

    def open_session(self, proto: onnx.ModelProto) -> onnxruntime.InferenceSession:
        onnxruntime.disable_telemetry_events()  # Windows' event tracing ignores ORT_DISABLE_TELEMETRY
        onnxruntime.set_default_logger_severity(FATAL)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = FATAL
        # In onnxruntime 1.32, this fusion kills the process when it meets a float16 transformer on a CPU.
        half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in proto.graph.initializer)
        return onnxruntime.InferenceSession(
            proto.SerializeToString(),
            options,
            self.providers,
            enable_fallback=0,
            disabled_optimizers=["MatmulTransposeFusion"] if half and self.name == "cpu" else [],
        )

    def run(
        self, session: onnxruntime.InferenceSession, name: str, batch: Tensor, outputs: list[str]
    ) -> list[Any]:
        return list(session.run(outputs, {name: batch}))

    def to_host(self, array: Any) -> Any:
        return array
