"""The pipelines that a server offers."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sensecert.errors import SetupError, UnknownPipelineError, VersionError, suggest
from sensecert.pipeline.load import Pipeline, load_pipeline
from sensecert.sampling.votes import Sampler
from sensecert.smoothing import gaussian

REVISION = 2  # of sensor.proto


@dataclass(frozen=True)
class Served:
    pipeline: Pipeline
    sampler: Sampler

    @cached_property
    def packed(self) -> bytes:
        """What a worker process needs for reasoning. It reads no file, since those may have changed."""
        pipeline = self.pipeline
        return pickle.dumps((pipeline.source, pipeline.atoms, pipeline.trust, pipeline.units))


def version_of(pipeline: Pipeline) -> str:
    """Replicas' votes may be added only if their pipeline and their way of sampling are the same."""
    return f"{pipeline.digest}+{gaussian.METHOD}+{REVISION}"


class Catalog:
    """Requests name a pipeline, never a file. Each keeps the version that it started with."""

    def __init__(self, locations: Sequence[str | Path], sampler_for: Callable[[Pipeline], Sampler]) -> None:
        self._locations, self._sampler_for = locations, sampler_for
        self._served: dict[str, Served] = {}
        self.reload()

    def reload(self) -> None:
        """Read every pipeline again. If any fails, nothing changes."""
        served: dict[str, Served] = {}
        for pipeline in (load_pipeline(location, masks=True) for location in self._locations):
            if (name := pipeline.name) in served:
                raise SetupError(f"two pipelines are named {name!r}; rename one in its pipeline.toml")
            served[name] = Served(pipeline, self._sampler_for(pipeline))
        self._served = served

    @property
    def pipelines(self) -> list[Pipeline]:
        return [served.pipeline for served in self._served.values()]

    def named(self, name: str) -> Served:
        served = self._served
        if name in served:
            return served[name]
        if not name and len(served) == 1:
            return next(iter(served.values()))
        raise UnknownPipelineError(f"unknown pipeline {name[:100]!r}; {suggest(name[:100], served)}")

    def with_version(self, version: str) -> Served:
        for served in self._served.values():
            if version_of(served.pipeline) == version:
                return served
        raise VersionError("the sensor service has another version of the pipeline, or none")
