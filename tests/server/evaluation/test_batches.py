"""Evaluating and counting votes a batch at a time."""

import numpy as np
import pytest

from sensecert import Certifier
from sensecert.datasets import DatasetError, load_dataset
from sensecert.datasets.sensor_labels import votes_on
from sensecert.evaluation import KNOWLEDGE, Backend, Settings, evaluate_on, plots
from tests.pipelines import save_manifest, save_model

CLASSES, BAD = list("abcd"), 5
LABELS = np.arange(7) % 4


@pytest.fixture
def case(tmp_path, monkeypatch):
    """Seven clear examples, but for one at which the sensor gives NaN."""
    monkeypatch.setattr("sensecert.progress.BATCH_SECONDS", 600)
    monkeypatch.setattr(plots, "can_plot", lambda: False)
    save_model(tmp_path / "roots/m.onnx", [("Sqrt", "x", "y")], ["y"])
    folder = save_manifest(
        tmp_path / "roots", [{"model": "m.onnx", "kind": "categorical", "atoms": CLASSES}], CLASSES
    )
    inputs = 9 + 20 * np.eye(4, dtype=np.float32)[LABELS]
    inputs[BAD] = 0
    np.savez(tmp_path / "data.npz", inputs=inputs, labels=LABELS)
    with Certifier(folder) as certifier:
        yield certifier, load_dataset(tmp_path / "data.npz", certifier.pipeline.input, CLASSES)


@pytest.mark.parametrize("batches", [True, False])
def test_each_example_gets_its_own_record_from_a_source_with_or_without_batches(case, tmp_path, batches):
    certifier, data = case
    backend = Backend(
        certifier.pipeline.info, certifier.certify, None, certifier.certify_batch if batches else None
    )
    summary = evaluate_on(backend, data, tmp_path / "out", Settings(samples=200, radii=(0.0,)))
    assert [failure["input"] for failure in summary.failures] == [data.names[BAD]]
    assert summary.variants[KNOWLEDGE].accuracy == pytest.approx([6 / 7])


def test_votes_keep_their_order_and_a_sensors_failure_names_its_example(case):
    certifier, data = case
    assert [votes.counts.argmax() for votes in votes_on(certifier, data, range(BAD), 50)] == [*LABELS[:BAD]]
    with pytest.raises(DatasetError) as failure:
        votes_on(certifier, data, range(7), 50)
    assert str(failure.value).startswith(f"{data.names[BAD]}: ")
