"""Certification in this process or on a server, as the command line chose."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from sensecert.cli.options import tls_from
from sensecert.errors import SensecertError, UnknownPipelineError, suggest

if TYPE_CHECKING:
    from sensecert.client import Client
    from sensecert.results import Certificate, PipelineInfo
    from sensecert.sampling.devices.choice import Provider


class Source(NamedTuple):
    """Some methods of a `Certifier`, or their like on a server, and a description of the pipeline."""

    certify: Callable[..., "Certificate"]
    certify_batch: Callable[..., "list[Certificate | SensecertError]"]
    clean_label: Callable[..., str]
    info: "PipelineInfo"


@contextmanager
def open_backend(
    pipeline: str,
    *,
    provider: "Provider",
    workers: int | None,
    server: str | None,
    tls: bool,
    tls_ca: str | None,
    tls_cert: str | None,
    tls_key: str | None,
) -> Iterator[Source]:
    if server:
        from sensecert.client import Client

        with Client(server, tls=tls_from(tls_ca, tls_cert, tls_key, wanted=tls)) as client:
            one, batch = partial(client.certify, pipeline), partial(client.certify_batch, pipeline)
            yield Source(one, batch, partial(client.clean_label, pipeline), _describe(client, pipeline))
    else:
        from sensecert.certifier import Certifier

        with Certifier(pipeline, provider=provider, workers=workers) as certifier:
            yield Source(
                certifier.certify, certifier.certify_batch, certifier.clean_label, certifier.pipeline.info
            )


def _describe(client: "Client", name: str) -> "PipelineInfo":
    served = {info.name: info for info in client.pipelines()}
    if not name and len(served) == 1:  # as the server reads it
        (name,) = served
    if name not in served:
        raise UnknownPipelineError(f"the server has no pipeline {name!r}; {suggest(name, served)}")
    return served[name]
