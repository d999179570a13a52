"""onnxruntime sessions on the execution provider that was asked for, and on no other."""

from typing import Literal

import onnx
import onnxruntime

from sensecert.errors import SetupError

Provider = Literal["auto", "cpu", "cuda"]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL = 4  # failures arrive as exceptions, so onnxruntime's log would only repeat them


def open_session(proto: onnx.ModelProto, provider: Provider) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # whole batches on one core each beat one batch across all cores
    options.log_severity_level = _FATAL
    onnxruntime.set_default_logger_severity(_FATAL)
    providers: list[object] = [CPU]
    if provider != "cpu" and CUDA in onnxruntime.get_available_providers():
        # TF32 would make a GPU replica a slightly different sensor from a CPU one.
        providers.insert(0, (CUDA, {"use_tf32": 0}))
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers, enable_fallback=0)
    if provider == "cuda" and CUDA not in session.get_providers():
        raise SetupError(
            "the provider is cuda, but onnxruntime could not start CUDA; install sensecert[cuda]"
        )
    return session
