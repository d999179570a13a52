import numpy as np
import pytest
import torch

from sensecert.datasets import Dataset
from sensecert.pipeline.load import load_pipeline
from sensecert_export.finishing.fold_fitting import fit_folded_trust
from tests.pipelines import signs


@pytest.mark.parametrize(
    ("class_signal", "attribute_signal", "expected"),
    [(1, -1, [1, 1, 0, 0]), (-1, 1, [0, 0, 1, 1]), (0.4, 0.4, [0.3, 0.3, 1, 1])],
)
def test_say_goes_to_the_sensors_that_carry_the_signal(tmp_path, class_signal, attribute_signal, expected):
    """Two sensors with equal signal and noise should count equally, and the class logits are 4x as steep."""
    rules = "exactly_one(stop, yield).\nstop <=> octagon.\n"
    pipeline, labels = load_pipeline(signs(tmp_path, one_file=True, rules=rules)), np.arange(60) % 2
    inputs = np.outer(1 - 2 * labels, [class_signal, attribute_signal, 0, 0]).astype(np.float32)
    network = torch.nn.Linear(4, 4, bias=False)
    network.weight.data = torch.tensor([[1.0, 0, 0, 0], [-1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]])
    data = Dataset(
        pipeline.input, pipeline.classes, tuple(map(str, labels)), labels, None, inputs.__getitem__
    )
    assert fit_folded_trust(network, pipeline, data, (0, 1, 2)).scale.tolist() == expected
