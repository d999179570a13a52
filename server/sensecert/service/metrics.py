"""Prometheus metrics. Every label value comes from the server's own settings or a fixed list."""

from collections.abc import Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from sensecert.pipeline.load import Pipeline
from sensecert.results import Certificate

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 30, 60)
SIGMAS = (0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4)
OUTCOMES = ("certified", "below_radius", "abstained")


class Metrics:
    def __init__(self, *, certifies: bool) -> None:
        self._certifies = certifies
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        counter = partial(Counter, namespace="sensecert", registry=registry)
        gauge = partial(Gauge, namespace="sensecert", registry=registry)
        histogram = partial(Histogram, namespace="sensecert", registry=registry, buckets=SECONDS)
        self.requests = counter("requests", "Finished requests, by gRPC status.", ["rpc", "code"])
        self.in_flight = gauge("requests_in_flight", "Requests admitted and not yet finished.")
        self.limit = gauge("requests_limit", "The most requests admitted at once.")
        self.ready = gauge("ready", "1 while the server can answer: sensors reachable, and not draining.")
        self.reloads = counter("reloads", "Attempts to reload the pipelines.", ["result"])
        self.draws = counter("draws", "Noisy copies whose votes were counted.", ["pipeline"])
        self.failed_inputs = counter("failed_inputs", "Inputs of batches that failed alone.", ["code"])
        self.lost_shares = counter("lost_shares", "Shares of draws that a sensor replica failed.", ["code"])
        self._info = gauge("pipeline_info", "The version of each pipeline.", ["pipeline", "digest"])
        self._outcomes = counter("certificates", "Certificates, by outcome.", ["pipeline", "outcome"])
        self._duration = histogram("certify_duration_seconds", "Time to certify one input.", ["pipeline"])
        self._stages = histogram("certify_stage_duration_seconds", "Time by stage.", ["pipeline", "stage"])
        self._radius = histogram("radius_sigmas", "Certified radii, in sigmas.", ["pipeline"], buckets=SIGMAS)
        for result in ("ok", "failed"):
            self.reloads.labels(result)

    def announce(self, pipelines: Sequence[Pipeline]) -> None:
        """Start each pipeline's series at zero, so that a rate sees its first event."""
        self._info.clear()
        for pipeline in pipelines:
            self._info.labels(pipeline.name, pipeline.digest).set(1)
            self.draws.labels(pipeline.name)
            if self._certifies:
                self._duration.labels(pipeline.name)
                for outcome in OUTCOMES:
                    self._outcomes.labels(pipeline.name, outcome)

    def observe(self, certificate: Certificate) -> str:
        """Count a certificate, and return which of `OUTCOMES` it is."""
        name, outcome = certificate.pipeline, "abstained"
        if certificate.abstention is None:
            outcome = "below_radius" if certificate.certified is False else "certified"
            self._radius.labels(name).observe(certificate.radius / certificate.sigma)
        self._outcomes.labels(name, outcome).inc()
        self.draws.labels(name).inc(certificate.samples)
        self._duration.labels(name).observe(certificate.seconds)
        for stage, seconds in vars(certificate.timings).items():
            self._stages.labels(name, stage).observe(seconds)
        return outcome
