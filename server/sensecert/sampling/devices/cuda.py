"""An NVIDIA GPU. Noise is made, and votes are counted, on the card: only the input and the counts travel."""

import secrets
from typing import Any

import cupy
import onnx
import onnxruntime
from cupy_backends.cuda.libs import curand

from sensecert.errors import SetupError
from sensecert.inputs import Tensor
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.devices.workers import Workers
from sensecert.smoothing.noise import Entropy, Words

CUDA = "CUDAExecutionProvider"
_OPTIONS = {
    "use_tf32": 0,  # TF32 would make a GPU replica a slightly different sensor from a CPU one
    "cudnn_conv_algo_search": "HEURISTIC",  # a search would run for every model and trial batch
    "arena_extend_strategy": "kSameAsRequested",
}
_PROBE = '<ir_version: 9, opset_import: ["" : 18]> probe (float[1] x) => (float[1] y) { y = Identity(x) }'


class CudaDevice(Device):
    """CUDA graphs are not used: a replay would repeat its noise unless the seed were fed in from outside."""

    name = "cuda"
    xp = cupy
    providers = ((CUDA, _OPTIONS), *Device.providers)
    min_batch = 49  # its doublings divide the default 100,000 draws with little padding
    step_seconds, step_seconds_a_weight = 0.004, 0.0
    max_batch_values = 1 << 25
    brief_seconds = 0.0
    one_shape = True  # each new shape makes cuDNN plan again

    def __init__(self) -> None:
        if CUDA not in onnxruntime.get_available_providers():
            raise SetupError("this build of onnxruntime has no CUDA provider")
        cupy.cuda.runtime.getDeviceCount()  # raises without a driver or a card
        onnxruntime.preload_dlls()
        self.open_session(onnx.parser.parse_model(_PROBE))
        self._philox = curand.createGenerator(curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)
        self.workers = Workers(1)  # one thread keeps a card busy, and alone touches the generator

    def entropy(self) -> Entropy:
        return _CudaEntropy(self._philox)

    def open_session(self, proto: onnx.ModelProto) -> onnxruntime.InferenceSession:
        session = super().open_session(proto)
        if CUDA not in session.get_providers():
            raise SetupError("onnxruntime could not load its CUDA provider")
        return session

    def run(
        self, session: onnxruntime.InferenceSession, name: str, batch: Tensor, outputs: list[str]
    ) -> list[Any]:
        on_device = cupy.ascontiguousarray(batch)
        binding = session.io_binding()
        binding.bind_input(name, "cuda", 0, batch.dtype.type, batch.shape, on_device.data.ptr)
        for output in outputs:
            binding.bind_output(output, "cuda", 0)
        # onnxruntime has a stream of its own. It waits for that before returning; we wait for ours here.
        cupy.cuda.get_current_stream().synchronize()
        session.run_with_iobinding(binding)
        return [_view(value) for value in binding.get_outputs()]

    def to_host(self, array: Any) -> Any:
        return cupy.asnumpy(array)


class _CudaEntropy(Entropy):
    def __init__(self, philox: int) -> None:
        super().__init__()
        self._philox = philox

    def fill(self, words: Words, spare: Any) -> None:
        """Philox under a key and at a position that are new from the operating system for every batch."""
        curand.setPseudoRandomGeneratorSeed(self._philox, secrets.randbits(64))
        curand.setGeneratorOffset(self._philox, secrets.randbits(60) * 4)
        on_device: Any = words
        curand.generate(self._philox, on_device.data.ptr, on_device.size)


def _view(value: onnxruntime.OrtValue) -> Any:
    memory = cupy.cuda.UnownedMemory(value.data_ptr(), value.tensor_size_in_bytes(), value, 0)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
    return cupy.ndarray(value.shape(), dtype, cupy.cuda.MemoryPointer(memory, 0))
