import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the train extra")


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def write_signs(tmp_path):
    """Writes an .npz file of random pictures: 12 classes, 5 groups of each, 2 images a group."""
    from sensecert_export.roadsign import KNOWLEDGE

    def write(**changes):
        random = np.random.default_rng(0)
        groups = random.permutation(120) // 2
        arrays = {
            "images": random.integers(256, size=(120, 32, 32, 3), dtype=np.uint8),
            "labels": groups % 12,
            "groups": groups,
            "classes": np.array(KNOWLEDGE.classes),
        } | changes
        path = tmp_path / "signs.npz"
        np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
        return path

    return write
