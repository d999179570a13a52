"""`sensecert serve`."""

import gc
import os
import signal
import socket
import threading
import time
from queue import SimpleQueue
from typing import Any

import click

from sensecert.cli import options
from sensecert.cli.options import setting, tls_from
from sensecert.service.settings import MAX_CERTIFICATIONS, MAX_SHARES, ServerSettings

PORT = click.IntRange(0, 65535)
SECONDS = click.FloatRange(0, 3600)
EXIT_SECONDS = 3  # after the drain, for cancelled work to stop


@click.command()
@click.argument("pipelines", nargs=-1, required=True, envvar="SENSECERT_PIPELINES")
@setting(
    "--role",
    type=click.Choice(["both", "reasoning", "sensor"]),
    help="Which service to run. By default both, in one process; reasoning if --sensors is given.",
)
@setting("--host", default=ServerSettings.host, help="The address to listen on.")
@setting("--port", type=PORT, default=ServerSettings.port, help="The gRPC port; 0 picks a free one.")
@setting("--metrics-port", type=PORT, help="Serve Prometheus metrics over HTTP on this port.")
@setting("--health-port", type=PORT, help="Also serve gRPC health here, without TLS, for Kubernetes probes.")
@setting("--tls-cert", metavar="PEM", help="This server's certificate; turns TLS on.")
@setting("--tls-key", metavar="PEM", help="The private key of --tls-cert.")
@setting("--tls-client-ca", metavar="PEM", help="Require client certificates signed by this authority.")
@setting("--allow-plaintext", is_flag=True, help="Allow listening on a non-loopback address without TLS.")
@setting(
    "--sensors", metavar="TARGET", help="The sensor replicas, as a gRPC target such as dns:///sensors:50051."
)
@setting(
    "--sensors-ca", metavar="PEM", help="Connect to the sensor replicas with TLS, trusting this authority."
)
@setting("--sensors-cert", metavar="PEM", help="The client certificate to show to the sensor replicas.")
@setting("--sensors-key", metavar="PEM", help="The private key of --sensors-cert.")
@setting(
    "--fanout",
    type=click.IntRange(1, 1024),
    default=ServerSettings.fanout,
    help="Calls to sensor replicas that one certificate may have open. Use about twice the replicas.",
)
@options.hardware
@setting(
    "--max-requests",
    type=click.IntRange(1, 4096),
    help=f"Requests admitted at once: by default {MAX_CERTIFICATIONS}, or {MAX_SHARES} for a sensor service.",
)
@setting(
    "--max-memory",
    type=click.IntRange(64),
    default=ServerSettings.max_memory,
    help="MiB of memory for requests, beyond the loaded pipelines. Rules sent by clients get as much again.",
)
@setting(
    "--drain-delay",
    type=SECONDS,
    default=ServerSettings.drain_delay,
    help="Seconds to keep accepting requests after SIGTERM.",
)
@setting(
    "--drain-timeout",
    type=SECONDS,
    default=ServerSettings.drain_timeout,
    help="Seconds after that for open requests to finish.",
)
@setting(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    help="How much to log.",
)
def serve(log_level: str, **given: Any) -> None:
    """Serve PIPELINES, which are folders or bundled names. SIGHUP reloads them; SIGTERM drains and exits."""
    reloads = _listen_for_signals(given["drain_delay"] + given["drain_timeout"] + EXIT_SECONDS)

    from sensecert.service.logs import log_to_stderr
    from sensecert.service.server import Server

    log_to_stderr(log_level)
    given["role"] = given["role"] or ("reasoning" if given["sensors"] else "both")
    given["tls"] = tls_from(*(given.pop(f"tls_{name}") for name in ("client_ca", "cert", "key")))
    given["sensors_tls"] = tls_from(*(given.pop(f"sensors_{name}") for name in ("ca", "cert", "key")))
    # Searching the libraries for garbage would stall a frame. Pipelines load later, so they can be freed.
    gc.freeze()
    with Server(ServerSettings(**given)) as server:
        while reloads.get():
            server.reload()


def _listen_for_signals(patience: float) -> SimpleQueue[bool]:
    """Queues True for each SIGHUP and False for a signal to stop, `patience` seconds before a forced exit."""
    # Signals arrive as bytes on a socket. A Python handler would have to wait for the main thread.
    signals, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    reload = getattr(signal, "SIGHUP", None)  # Windows has none
    for number in filter(None, (signal.SIGTERM, signal.SIGINT, reload)):
        signal.signal(number, lambda *_: None)
    reloads: SimpleQueue[bool] = SimpleQueue()

    def listen() -> None:
        while signals.recv(1)[0] == reload:
            reloads.put(True)
        reloads.put(False)
        time.sleep(patience)
        os._exit(0)  # a step that cannot be interrupted, such as one run of a model, is still going

    threading.Thread(target=listen, name="signals", daemon=True).start()
    return reloads
