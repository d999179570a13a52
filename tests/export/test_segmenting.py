import json

import numpy as np
import torch
from click.testing import CliRunner

from sensecert.cli import main
from sensecert_export.segmenting.training import shares
from sensecert_export.steps.augmentation import Augmentation
from tests.pipelines import STREET, STREET_RULES


def scenes(count, seed):
    """Blocks of red, green and blue, whose class is their colour. The first row is unlabelled."""
    masks = np.random.default_rng(seed).integers(0, 3, (count, 2, 3)).repeat(8, 1).repeat(8, 2)
    images = (255 * np.eye(3)[masks]).astype(np.uint8)
    masks[:, 0] = -1
    return {"images": images, "masks": masks, "classes": STREET}


def test_train_learns_masks_and_keeps_their_hierarchy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("train.npz", **scenes(32, 0))
    np.savez("test.npz", **scenes(2, 1))
    (tmp_path / "street.mln").write_text(STREET_RULES)
    train = ["train", "train.npz", "--sigma", "0.25", "--out", "p", "--steps", "30", "--ignore-value", "-1"]
    train += ["--rules", "street.mln", "--learning-rate", "0.02"]
    assert "--level" in CliRunner().invoke(main, train).stderr
    train += ["--level", "kind=road vehicle"]
    assert "--sticker does not go with masks" in CliRunner().invoke(main, [*train, "--sticker", "2"]).stderr
    assert CliRunner().invoke(main, train, catch_exceptions=False).exit_code == 0
    scored = CliRunner().invoke(main, "evaluate p test.npz --out run --ignore-value -1 --samples 100 --json")
    assert json.loads(scored.stdout)["overall"]["right"] > 0.7
    assert (
        "vehicle" in json.loads((tmp_path / "run/records.jsonl").read_text().split("\n")[0])["mask"]["names"]
    )


def test_a_mask_moves_with_its_image():
    torch.manual_seed(0)
    masks = torch.from_numpy(scenes(8, 0)["masks"].clip(0).astype(np.uint8))
    images = torch.eye(3)[masks.long()].permute(0, 3, 1, 2)
    moved, labels = Augmentation.only(rotation=0.3, zoom=0.3, shift=0.3).with_masks(images, masks)
    assert (moved.argmax(1) == labels).float().mean() > 0.98 > 0.9 > (labels == masks).float().mean()


def test_an_unlabelled_pixel_is_in_no_cells_target():
    masks = torch.tensor([[[0, 1, 255, 255], [1, 1, 255, 0]]], dtype=torch.uint8)
    assert shares(masks, 2, [1, 2]).tolist() == [[0.25, 0.75], [0.25, 0]]
