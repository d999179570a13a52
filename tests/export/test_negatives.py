import numpy as np
import pytest
import torch

from sensecert import Certifier
from sensecert.datasets import load_dataset
from sensecert_export.negatives import negatives, with_none
from tests.export.test_trainer import certifies, run


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 9, 20), (1, 2, 2)])
def test_negatives_are_varied_images_of_the_same_kind(shape):
    made = negatives(torch.rand(5, *shape), 21)
    assert made.shape == (21, *shape)
    assert 0 <= made.min() < made.max() <= 1
    assert len(made.flatten(1).unique(dim=0)) == 21
    assert negatives(torch.zeros(1, *shape), 8).isfinite().all()


def test_the_same_examples_of_none_are_added_each_time_in_groups_of_their_own(colours):
    data, state = load_dataset(colours), torch.get_rng_state()
    more = with_none(data)
    assert torch.equal(torch.get_rng_state(), state)
    assert more.classes == (*data.classes, "none")
    assert more.labels.tolist() == data.labels.tolist() + [3] * 18
    assert len(set(more.groups)) == len(set(data.groups)) + 18
    np.testing.assert_array_equal(more.inputs[:90], data.inputs)
    torch.manual_seed(1)
    np.testing.assert_array_equal(with_none(data).inputs, more.inputs)
    assert with_none(more).classes == more.classes


def test_train_adds_none_once_the_rules_allow_it(colours, tmp_path):
    assert "class 'none'; list all the classes in one rule: exactly_one(" in run(colours, "--none").stderr
    colours.with_name("rules.mln").write_text("exactly_one(red, green, blue, none).\n")
    assert run(colours, "--none", "--steps", 100, "--batch", 32, "--optimiser", "adamw").exit_code == 0
    certifies(tmp_path / "mine", colours)
    with Certifier(tmp_path / "mine") as certifier:
        assert certifier.certify(np.full((3, 8, 8), 0.7, np.float32), samples=200).label == "none"
