import numpy as np
import pytest

from sensecert_export.dataset import Dataset


def test_images_become_channels_first_in_the_unit_range(write_signs):
    path = write_signs()
    expected = np.load(path)["images"].transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(Dataset.load(path).images.numpy(), expected, atol=1e-7)


def test_a_split_holds_out_whole_groups_of_every_class(write_signs):
    kept, held_out = Dataset.load(write_signs()).split(5)
    assert set(kept.groups.tolist()).isdisjoint(held_out.groups.tolist())
    assert kept.labels.bincount().tolist() == [8] * 12
    assert held_out.labels.bincount().tolist() == [2] * 12


@pytest.mark.parametrize("every", [0, 1, 500])
def test_a_split_with_an_empty_side_is_refused(write_signs, every):
    with pytest.raises(ValueError, match=f"one group in {every} from 60 groups"):
        Dataset.load(write_signs()).split(every)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"groups": None}, "lacks the arrays groups"),
        ({"images": np.zeros((120, 32, 32, 3))}, "must be uint8"),
        ({"images": np.zeros((120, 3, 32, 32), np.uint8)}, r"not uint8 \(120, 3, 32, 32\)"),
        ({"labels": np.zeros(7, int)}, "each of the 120 images"),
        ({"labels": np.full(120, 12)}, "from 0 to 11"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(write_signs, changes, cause):
    with pytest.raises(ValueError, match=rf"signs\.npz: .*{cause}"):
        Dataset.load(write_signs(**changes))


def test_another_kind_of_file_is_refused(tmp_path):
    np.save(tmp_path / "one.npy", np.zeros(3))
    with pytest.raises(ValueError, match=r"not an \.npz file"):
        Dataset.load(tmp_path / "one.npy")
