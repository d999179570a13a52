"""`sensecert serve`."""

import signal
import socket
from typing import Any

import click

from sensecert.cli import options
from sensecert.cli.options import setting, tls_from
from sensecert.service.settings import MAX_CERTIFICATIONS, MAX_SHARES, Settings

PORT = click.IntRange(0, 65535)
SECONDS = click.FloatRange(0, 3600)


@click.command(short_help="Serve pipelines over gRPC.")
@click.argument("pipelines", nargs=-1, required=True, envvar="SENSECERT_PIPELINES")
@setting(
    "--role",
    type=click.Choice(["both", "reasoning", "sensor"]),
    help="Which service to run. By default both, in one process; reasoning if --sensors is given.",
)
@setting("--host", default=Settings.host, help="The address to listen on.")
@setting("--port", type=PORT, default=Settings.port, help="The gRPC port; 0 picks a free one.")
@setting("--metrics-port", type=PORT, help="Serve Prometheus metrics over HTTP on this port.")
@setting("--health-port", type=PORT, help="Also serve gRPC health here, without TLS, for Kubernetes probes.")
@setting("--tls-cert", metavar="PEM", help="This server's certificate; turns TLS on.")
@setting("--tls-key", metavar="PEM", help="Its private key.")
@setting("--tls-client-ca", metavar="PEM", help="Demand client certificates from this authority.")
@setting("--allow-plaintext", is_flag=True, help="Listen beyond loopback without TLS.")
@setting(
    "--sensors", metavar="TARGET", help="The sensor replicas, as a gRPC target such as dns:///sensors:50051."
)
@setting("--sensors-ca", metavar="PEM", help="Reach them over TLS, trusting this authority.")
@setting("--sensors-cert", metavar="PEM", help="The client certificate to show them.")
@setting("--sensors-key", metavar="PEM", help="Its private key.")
@setting(
    "--fanout",
    type=click.IntRange(1, 1024),
    default=Settings.fanout,
    help="Shares of one certificate in flight at once; about twice the replicas.",
)
@options.hardware
@setting(
    "--max-requests",
    type=click.IntRange(1, 4096),
    help=f"Requests admitted at once: by default {MAX_CERTIFICATIONS}, or {MAX_SHARES} for a sensor service.",
)
@setting(
    "--drain-delay",
    type=SECONDS,
    default=Settings.drain_delay,
    help="Seconds to keep accepting after SIGTERM.",
)
@setting(
    "--drain-timeout", type=SECONDS, default=Settings.drain_timeout, help="Seconds then allowed to finish."
)
@setting("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
def serve(log_level: str, **given: Any) -> None:
    """Serve PIPELINES, which are folders or bundled names. SIGHUP reloads them; SIGTERM drains and exits."""
    # Signals arrive as bytes on a socket. A Python handler could miss the moment before a blocking wait.
    signals, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    reload = getattr(signal, "SIGHUP", None)  # Windows has none
    for number in filter(None, (signal.SIGTERM, signal.SIGINT, reload)):
        signal.signal(number, lambda *_: None)

    from sensecert.service.logs import log_to_stderr
    from sensecert.service.server import Server

    log_to_stderr(log_level)
    given["role"] = given["role"] or ("reasoning" if given["sensors"] else "both")
    given["tls"] = tls_from(*(given.pop(f"tls_{name}") for name in ("client_ca", "cert", "key")))
    given["sensors_tls"] = tls_from(*(given.pop(f"sensors_{name}") for name in ("ca", "cert", "key")))
    with Server(Settings(**given)) as server:
        while signals.recv(1)[0] == reload:
            server.reload()
