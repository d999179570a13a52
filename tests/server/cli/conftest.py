import pytest
from click.testing import CliRunner

from sensecert.cli import main


@pytest.fixture
def run():
    """Runs a command in this process. An exception that a user would see as a traceback fails the test."""
    return lambda *words, **more: CliRunner().invoke(
        main, list(map(str, words)), catch_exceptions=False, **more
    )
