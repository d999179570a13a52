import pytest
import torch
from torch import nn

from sensecert_export.steps.optimisers import MOMENTUM, Muon, optimisers_for, orthogonalised


@pytest.mark.parametrize("shape", [(32, 200), (200, 32)])
def test_singular_values_are_evened_out_and_directions_kept(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    sizes = torch.cat([torch.logspace(0, -2, 24), torch.zeros(8)])
    found = left.T @ orthogonalised(50 * left * sizes @ right) @ right.T
    assert ((found.diagonal()[:24] - 1).abs() < 0.35).all()
    torch.testing.assert_close(found, (found.diagonal() * (sizes > 0)).diag(), rtol=0, atol=0.01)


def test_a_kernel_moves_as_pytorchs_muon_moves_the_same_matrix():
    start = torch.randn(32, 8, 3, 3)
    kernel = nn.Parameter(start.clone(memory_format=torch.channels_last))
    matrix = nn.Parameter(start.flatten(1).clone())
    ours = Muon([{"params": [kernel], "lr": torch.tensor(0.1)}], weight_decay=0.2)
    theirs = torch.optim.Muon([matrix], 0.1, 0.2, MOMENTUM, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    torch.testing.assert_close(kernel.flatten(1), matrix, rtol=0, atol=0.005)  # theirs rounds to bfloat16


@pytest.mark.parametrize(("kind", "matrices"), [("muon", [(64, 40)]), ("adamw", [])])
def test_each_parameter_has_one_optimiser(kind, matrices):
    network = nn.Sequential(nn.Linear(8, 40), nn.Linear(40, 64), nn.Linear(64, 3))
    adamw, muon = (each.param_groups[0]["params"] for each in optimisers_for(network, kind, 0.0, False))
    assert [tuple(each.shape) for each in muon] == matrices
    assert sorted(map(id, adamw + muon)) == sorted(map(id, network.parameters()))
