"""The bundled road-sign pipelines: `python -m sensecert_export.roadsign DATA OUT --sigma S` trains one."""

from sensecert_export.roadsign.recipe import build, network
from sensecert_export.roadsign.signs import KNOWLEDGE

__all__ = ["KNOWLEDGE", "build", "network"]
