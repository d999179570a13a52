import pytest
import torch

from sensecert_export.finishing.onnx_export import OUTPUTS, ExportError, ServedNetwork, check_parity, export
from sensecert_export.recipes.roadsign import KNOWLEDGE, RECIPE, SHAPE


@pytest.fixture
def used():
    """A network whose batch norms have left their starting values."""
    used = RECIPE.network(KNOWLEDGE)
    for _ in range(30):
        used(torch.rand(8, *SHAPE))
    return used.eval()


def test_the_export_is_silent_and_matches_the_network_and_no_other(used, tmp_path, capfd, recwarn):
    export(ServedNetwork(used, 12), SHAPE, OUTPUTS, tmp_path / "sensors.onnx")
    assert (capfd.readouterr(), recwarn.list) == (("", ""), [])
    content = (tmp_path / "sensors.onnx").read_bytes()
    check_parity(lambda x: used(x).tensor_split([12], dim=1), SHAPE, content)
    assert b".py" not in content
    with torch.no_grad():
        used[-1].bias[15] += 0.1
    with pytest.raises(ExportError, match="attribute_logits differs"):
        check_parity(lambda x: used(x).tensor_split([12], dim=1), SHAPE, content)


def test_training_mode_is_refused(used, tmp_path):
    used[1][1].train()
    with pytest.raises(ExportError, match="training mode"):
        export(used, SHAPE, OUTPUTS, tmp_path / "sensors.onnx")


def test_a_graph_that_behaves_otherwise_is_not_written(tmp_path):
    class Drifting(torch.nn.Module):
        def forward(self, images):
            return (images.sum((2, 3)) + torch.compiler.is_exporting(),)

    with pytest.raises(ExportError, match="sums differs"):
        export(Drifting().eval(), SHAPE, ["sums"], tmp_path / "sensors.onnx")
    assert not list(tmp_path.iterdir())
