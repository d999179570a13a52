import pytest

from tests.deploy.containers import compose_config
from tests.deploy.images import Image, build


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return build("Dockerfile", Image(tmp_path_factory.mktemp("opt")))


@pytest.fixture(scope="session")
def compose(tmp_path_factory):
    return compose_config(tmp_path_factory.mktemp("docker"))
