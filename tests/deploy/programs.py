"""Running the third-party programs that `make integration` puts on the path."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]


def attempt(*line, **details):
    return subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=600, **details)


def run(*line, **details):
    done = attempt(*line, **details)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(*line, **details):
    with subprocess.Popen(list(map(str, line)), text=True, **details) as process:
        try:
            yield process
        finally:
            process.kill()


def free_addresses(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in held]


def read_yaml(path):
    return yaml.safe_load((ROOT / path).read_text())


def kustomize(folder):
    return list(yaml.safe_load_all(run("kustomize", "build", ROOT / "k8s" / folder)))


def of_kind(kind, manifests):
    return [manifest for manifest in manifests if manifest["kind"] == kind]
