"""Certification inside the caller's own process."""

from pathlib import Path
from typing import Self

from sensecert.budget import DEFAULT_ALPHA, DEFAULT_SAMPLES, Budget, Stop
from sensecert.certify import certify
from sensecert.inputs import Input, read_input
from sensecert.pipeline import Pipeline, load_pipeline
from sensecert.results import Certificate
from sensecert.sampling.device import Provider, open_device
from sensecert.sampling.local import LocalSampler


class Certifier:
    """A pipeline, loaded and ready. Safe to share between threads.

    `pipeline` is a folder or a bundled name. `workers` defaults to every core that the process may use.
    """

    def __init__(
        self, pipeline: str | Path | Pipeline, *, provider: Provider = "auto", workers: int | None = None
    ) -> None:
        self.pipeline = pipeline if isinstance(pipeline, Pipeline) else load_pipeline(pipeline)
        self.sampler = LocalSampler(self.pipeline, open_device(provider, workers))

    def certify(
        self,
        x: Input,
        *,
        samples: int = DEFAULT_SAMPLES,
        alpha: float = DEFAULT_ALPHA,
        radius: float | None = None,
        timeout: float | None = None,
    ) -> Certificate:
        """With probability 1 - alpha, the label holds for every input within the certificate's radius.

        Given a `radius`, it stops once that is proved or out of reach. Given a `timeout` in seconds, it
        returns the best certificate that the time allows.
        """
        return certify(
            self.pipeline, self.sampler, read_input(x), Budget(samples, alpha, radius), Stop(timeout)
        )

    def close(self) -> None:
        self.sampler.device.workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
