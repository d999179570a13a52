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
def colours(tmp_path):
    """An .npz file of 8x8 pictures of three colours, in groups of two, with rules.mln beside it."""
    groups = np.arange(90) // 2
    labels = groups % 3
    images = 150 * np.eye(3)[labels][:, None, None] + np.random.default_rng(0).integers(
        50, size=(90, 8, 8, 3)
    )
    path = tmp_path / "colours.npz"
    np.savez(
        path, images=images.astype(np.uint8), labels=labels, groups=groups, classes=["red", "green", "blue"]
    )
    path.with_name("rules.mln").write_text(
        "exactly_one(red, green, blue).\nred => warm.\nblue => !warm.\n1.5 green => calm\n"
    )
    return path
