from dataclasses import fields, replace

import pytest
import torch

from sensecert_export.steps.augmentation import Augmentation

NAMES = [field.name for field in fields(Augmentation)]
NOTHING = Augmentation.only()


def test_only_symmetric_images_are_mirrored():
    images = torch.rand(64, 3, 8, 8)
    symmetric = torch.arange(64) < 32
    varied = NOTHING(images, symmetric)
    same, mirrored = ((varied - x).abs().amax((1, 2, 3)) < 1e-3 for x in (images, images.flip(3)))
    assert same[~symmetric].all()
    assert (same | mirrored).all()
    assert 0 < mirrored.sum() < 32


@pytest.mark.parametrize("name", [name for name in NAMES if name != "background_gain"])
def test_each_setting_has_an_effect(name):
    images = torch.rand(16, 3, 8, 8)
    varied = replace(NOTHING, **{name: 0.5})(images, torch.zeros(16, dtype=torch.bool))
    assert (varied - images).abs().max() > 0.02


def test_a_swapped_background_spares_the_object():
    images = torch.rand(8, 3, 32, 32)
    change = (replace(NOTHING, background=1.0)(images, torch.zeros(8, dtype=torch.bool)) - images).abs()
    assert change[..., 10:22, 10:22].max() < 0.01
    assert change[..., :2, :2].mean() > 0.2


def test_black_and_white_images_stay_in_range():
    images = (torch.arange(32.0) % 2).view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
    varied = Augmentation()(images, torch.ones(32, dtype=torch.bool))
    assert ((varied >= 0) & (varied <= 1)).all()
