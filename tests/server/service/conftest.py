"""A test module gives its own `folders` to serve, or its own `server`."""

from contextlib import ExitStack
from dataclasses import replace

import grpc
import pytest

from sensecert import Client
from sensecert.service.server import Server
from sensecert.service.settings import ServerSettings


@pytest.fixture(scope="module", params=["one server", "two servers"])
def server(request, folders):
    with ExitStack() as stack:
        settings = ServerSettings(folders, port=0, metrics_port=0)
        if request.param == "two servers":
            sensors = stack.enter_context(Server(replace(settings, role="sensor")))
            settings = replace(settings, role="reasoning", sensors=sensors.address)
        yield stack.enter_context(Server(settings))


@pytest.fixture
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel
