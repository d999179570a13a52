"""Certification inside the caller's own process."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self, Unpack

from sensecert.certification.batch import certify_batch
from sensecert.certification.certify import certify
from sensecert.certification.tentative import clean_label
from sensecert.deadline import Stop
from sensecert.errors import SensecertError
from sensecert.inputs import Input, read_batch, read_input
from sensecert.pipeline.load import Pipeline, load_pipeline
from sensecert.request import DEFAULT_ALPHA, PREDICT_SAMPLES, Options, Request
from sensecert.results import Certificate, Prediction
from sensecert.sampling.devices.choice import Provider, open_device
from sensecert.sampling.local import LocalSampler


class Certifier:
    """A pipeline that certifies inputs in this process. Threads may share it.

    `pipeline` is a folder or a bundled name. `workers` defaults to every core that the process may use.
    """

    def __init__(
        self, pipeline: str | Path | Pipeline, *, provider: Provider = "auto", workers: int | None = None
    ) -> None:
        self.pipeline = pipeline if isinstance(pipeline, Pipeline) else load_pipeline(pipeline, masks=True)
        self.sampler = LocalSampler(self.pipeline, open_device(provider, workers))

    def certify(self, x: Input, *, timeout: float | None = None, **options: Unpack[Options]) -> Certificate:
        """With probability 1 - alpha, the label holds for every input within the certificate's radius.

        `samples` is 100,000 and `alpha` 0.001 by default. Given a `radius`, it stops once that is proved or
        out of reach. Given a `timeout` in seconds, it returns the best certificate that the time allows.
        `threat` changes the attacker's powers, and `explain=True` adds what limits the radius.

        A mask is tested at one `radius`, by default 0.68 sigma, on 1,000 `samples` by default.
        """
        return certify(self.pipeline, self.sampler, read_input(x), Request(**options), Stop(timeout))

    def certify_batch(
        self, inputs: Iterable[Input], *, timeout: float | None = None, **options: Unpack[Options]
    ) -> list[Certificate | SensecertError]:
        """Return each input's certificate, or the error that it caused, in order.

        The inputs share the sensors' batches and the `timeout`. Each has the whole of `samples` and `alpha`.
        """
        request, stop, batch = Request(**options), Stop(timeout), read_batch(inputs)
        return batch.merged(certify_batch(self.pipeline, self.sampler, batch.usable, request, stop))

    def predict(
        self,
        x: Input,
        *,
        samples: int = PREDICT_SAMPLES,
        alpha: float = DEFAULT_ALPHA,
        timeout: float | None = None,
    ) -> Prediction:
        """Return the smoothed label without a radius, from as few draws as prove it."""
        self.pipeline.require_one_label("predict")
        return Prediction.of(self.certify(x, samples=samples, alpha=alpha, radius=0.0, timeout=timeout))

    def clean_label(self, x: Input, *, timeout: float | None = None) -> str:
        """The label from one pass with no noise, to compare with the smoothed one. It proves nothing."""
        return clean_label(self.pipeline, self.sampler, read_input(x), Stop(timeout))

    def close(self) -> None:
        """Stop the sampling threads."""
        self.sampler.device.workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
