"""From what a caller sends to the tensor that is certified. Every interface decodes through here."""

from sensecert.inputs.reading import SUFFIXES, Input, files_in, read_batch, read_input, read_one, regions
from sensecert.inputs.spec import Given, InputSpec, Tensor, channel_axis, digest_of

__all__ = [
    "SUFFIXES",
    "Given",
    "Input",
    "InputSpec",
    "Tensor",
    "channel_axis",
    "digest_of",
    "files_in",
    "read_batch",
    "read_input",
    "read_one",
    "regions",
]
