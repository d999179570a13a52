import numpy as np
import pytest
import torch

from sensecert import Certifier, Threat
from sensecert.datasets import load_dataset
from sensecert.inputs import InputSpec
from sensecert_export import training as loop
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.stickers.masks import FILL, hidden_pixels
from sensecert_export.stickers.network import masked_network
from sensecert_export.stickers.training import train_on_masks
from sensecert_export.training import Training
from tests.export.test_trainer import certifies, run


def masks_for(shape, size):
    return hidden_pixels(InputSpec(shape, (0, 1)), size)


@pytest.mark.parametrize(
    ("shape", "size"), [((3, 32, 32), 5), ((1, 28, 45), 7), ((1, 9, 8), 1), ((3, 8, 8), 4), ((3, 5, 100), 2)]
)
def test_one_of_a_few_masks_hides_the_sticker_wherever_it_lies(shape, size):
    hidden = masks_for(shape, size)
    assert len(hidden) < 200
    assert hidden[:, 0].unfold(1, size, 1).unfold(2, size, 1).flatten(3).all(3).any(0).all()


@pytest.mark.parametrize("shape", [(1, 2, 2), (3, 8, 8), (1, 28, 28), (3, 27, 60), (3, 100, 42)])
def test_the_network_reads_each_image_alone_even_if_it_is_black_or_all_masked(shape):
    network = masked_network(shape, 3, 1).eval()
    images = torch.stack([torch.rand(shape), torch.zeros(shape), torch.full(shape, FILL)])
    alone = torch.cat([network(image[None]) for image in images])
    assert alone.isfinite().all()
    torch.testing.assert_close(network(images), alone, atol=1e-4, rtol=1e-4)


class Spot(torch.nn.Module):
    """Right about class 0 unless the pixel (6, 1) is masked. It notes how often training shows it that."""

    def __init__(self):
        super().__init__()
        self.scale, self.shown = torch.nn.Parameter(torch.ones(())), []

    def forward(self, images):
        pixel = images[:, 0, 6, 1]
        if self.training:
            self.shown.append((pixel == FILL).float().mean())
        return self.scale * torch.stack([pixel, -pixel], dim=1)


def test_training_finds_the_mask_that_hurts():
    network, masks = Spot(), torch.eye(64, dtype=torch.bool).view(64, 1, 8, 8)
    inputs, labels = torch.ones(4, 1, 8, 8), torch.zeros(4, dtype=torch.long)
    train_on_masks(network, inputs, labels, [torch.eye(2)], masks, Training(0.25, steps=40, batch=64))
    assert np.mean(network.shown[:4]) < 0.1
    assert np.mean(network.shown[-4:]) > 0.8  # the worst of four random pairs would have it 12% of the time


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    inputs, labels = torch.rand(6, 1, 8, 8), torch.arange(6) % 2

    def trained(name):
        torch.manual_seed(0)
        network, settings = (
            masked_network((1, 8, 8), 2, 2),
            Training(0.25, steps=4, batch=32, optimiser="adamw"),
        )
        masks = masks_for((1, 8, 8), 2)
        train_on_masks(network, inputs, labels, [torch.eye(2)], masks, settings, Checkpoint(tmp_path / name))
        return network.state_dict()

    whole = trained("whole.pt")
    monkeypatch.setattr(loop, "REPORT_SECONDS", 0)
    with monkeypatch.context() as patch:
        save = Checkpoint.save
        patch.setattr(Checkpoint, "save", lambda *a: save(*a) or 1 / (2 - a[-1]))
        with pytest.raises(ZeroDivisionError):
            trained("broken.pt")
    torch.testing.assert_close(trained("broken.pt"), whole, rtol=0, atol=0)


def test_train_adds_a_model_that_is_certified_against_stickers(colours, tmp_path):
    result = run(colours, "--sticker", 4, "--no-fit", "--optimiser", "adamw")
    assert result.exit_code == 0, result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"colours.npz", "rules.mln", "mine"}
    assert certifies(tmp_path / "mine", colours).masking.has_model
    data = load_dataset(colours)
    with Certifier(tmp_path / "mine") as certifier:
        found = [certifier.certify(data.input(row), threat=Threat(sticker=4)) for row in (0, 2, 4)]
    assert [each.label for each in found if each.certified] == ["red", "green", "blue"]


def test_a_sticker_that_does_not_suit_the_data_is_refused_before_training(colours, tmp_path):
    assert "it must be 1 to 4" in run(colours, "--sticker", 5).stderr
    assert "cannot be folded" in run(colours, "--sticker", 2, "--fold").stderr
    np.savez(colours, inputs=np.random.default_rng(0).random((6, 4)), labels=["red", "green", "blue"] * 2)
    assert "training for stickers needs images" in run(colours, "--sticker", 1).stderr
    assert not list(tmp_path.glob("mine*"))
