import pytest
import torch

from sensecert.errors import InvalidRequestError
from sensecert_export.knowledge import Knowledge
from sensecert_export.networks import Part, build_network
from sensecert_export.trunks import TRUNKS

KNOWLEDGE = Knowledge.from_table(["a", "b"], {"left": ["a"], "whole": ["b"]})


@pytest.mark.parametrize(
    ("trunk", "shape"),
    [("small", shape) for shape in [(5,), (4, 9), (1, 9, 31), (16, 16, 3), (2, 3, 4, 5)]]
    + [(name, (3, 16, 16)) for name in TRUNKS],
)
def test_a_network_scores_every_atom(trunk, shape):
    assert build_network(KNOWLEDGE, shape, TRUNKS[trunk])(torch.rand(2, *shape)).shape == (2, 4)


def test_a_part_is_all_that_its_sensor_sees():
    network = build_network(KNOWLEDGE, (6,), parts=[Part(("left",), (slice(0, 2),))]).eval()
    slopes = torch.autograd.functional.jacobian(network, torch.rand(1, 6)).squeeze()
    assert (slopes != 0).sum(1).tolist() == [6, 6, 2, 6]


def test_separate_sensors_share_no_weight():
    network = build_network(KNOWLEDGE, (6,), separate=True)
    logits, used = network(torch.rand(4, 6)), []
    for atom in (0, 2, 3):
        slopes = torch.autograd.grad(logits[0, atom], list(network.parameters()), retain_graph=True)
        used += [index for index, slope in enumerate(slopes) if slope.any()]
    assert sorted(used) == list(range(len(slopes)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"parts": [Part(("lefty",))]}, "did you mean 'left'"),
        ({"parts": [Part(("left",)), Part(("left",))]}, "in two parts"),
        ({"parts": [Part(("left",), (slice(7, 9),))]}, "outside the input"),
        ({"trunk": TRUNKS["resnet18"]}, r"cannot read inputs of shape \[6\]"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(settings, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        build_network(KNOWLEDGE, (6,), **settings)
