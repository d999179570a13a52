import pytest
import torch

from sensecert_export.networks import Logits
from sensecert_export.onnx_export import ExportError, check_parity, export
from sensecert_export.roadsign import network

SHAPE = (3, 32, 32)


@pytest.fixture
def used():
    """A network whose batch norms have left their starting values."""
    used = network()
    for _ in range(30):
        used(torch.rand(8, *SHAPE))
    return used.eval()


def test_the_folded_export_matches_the_network_and_no_other(used, tmp_path):
    export(used.folded(), SHAPE, Logits._fields, tmp_path / "sensors.onnx")
    content = (tmp_path / "sensors.onnx").read_bytes()
    check_parity(used, SHAPE, content)
    assert b".py" not in content
    with torch.no_grad():
        used.attribute_head.bias[3] += 0.1
    with pytest.raises(ExportError, match="attribute_logits differs"):
        check_parity(used, SHAPE, content)


def test_training_mode_is_refused(used, tmp_path):
    used.trunk[1].train()
    with pytest.raises(ExportError, match="training mode"):
        export(used, SHAPE, Logits._fields, tmp_path / "sensors.onnx")


def test_a_graph_that_behaves_otherwise_is_not_written(tmp_path):
    class Drifting(torch.nn.Module):
        def forward(self, images):
            return (images.sum((2, 3)) + torch.compiler.is_exporting(),)

    with pytest.raises(ExportError, match="sums differs"):
        export(Drifting().eval(), SHAPE, ["sums"], tmp_path / "sensors.onnx")
    assert not list(tmp_path.iterdir())
