"""Labels with a certified L2 radius, from smoothed ONNX sensors joined by logic rules."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from sensecert.errors import SensecertError
from sensecert.threat import Threat

if TYPE_CHECKING:
    from sensecert.certifier import Certifier
    from sensecert.client import AsyncClient, Client
    from sensecert.images.frames import Frame
    from sensecert.inputs import regions
    from sensecert.results import Certificate
    from sensecert.rpc.transport import Tls

__all__ = [
    "AsyncClient",
    "Certificate",
    "Certifier",
    "Client",
    "Frame",
    "SensecertError",
    "Threat",
    "Tls",
    "regions",
]

# Importing onnxruntime stores a device id and starts an uploader, unless this variable is set by then.
# If the program has already imported it, all that can still be done is to give it no events.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if _runtime := sys.modules.get("onnxruntime"):
    _runtime.disable_telemetry_events()

# Imported on first use: a client needs no onnxruntime, and `sensecert --help` needs neither.
_HOMES = {
    "AsyncClient": "client",
    "Certificate": "results",
    "Certifier": "certifier",
    "Client": "client",
    "Frame": "images.frames",
    "Tls": "rpc.transport",
    "regions": "inputs",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'sensecert' has no attribute {name!r}")
    return getattr(import_module(f"sensecert.{_HOMES[name]}"), name)
