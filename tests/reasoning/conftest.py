import pytest

from sensecert_reasoning.markov import oracle
from sensecert_reasoning.markov.bounds import corners
from sensecert_reasoning.markov.compile import layers


@pytest.fixture(params=["enumerated", "staged"])
def each_oracle(request, monkeypatch):
    """Runs a test twice: as it is, and with even small networks searched, in many stages and batches."""
    if request.param == "staged":
        monkeypatch.setattr(oracle, "_MAX_TABLE_CELLS", 0)
        monkeypatch.setattr(layers, "MAX_LAYER_ATOMS", 2)
        monkeypatch.setattr(oracle, "_STAGE_ROWS", 1)
        monkeypatch.setattr(oracle, "_BATCH_CELLS", 1000)
        monkeypatch.setattr(corners, "MAX_ATOMS", 0)
