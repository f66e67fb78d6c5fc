import pytest
import torch
from torch import nn

from onbrief.services import int8

pytestmark = pytest.mark.skipif(not int8.is_fast_here(), reason="this CPU has no VNNI")


@torch.no_grad()
def test_a_quantised_network_is_near_the_original_whatever_shares_its_batch():
    torch.manual_seed(0)
    network, inputs = (
        nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 8)),
        torch.randn(5, 64),
    )
    exact = network(inputs)
    int8.quantize(network)
    assert not any(isinstance(layer, nn.Linear) for layer in network)
    assert torch.allclose(network(inputs), exact, atol=0.02)
    assert torch.allclose(
        network(torch.cat([inputs, 100 * inputs]))[:5], network(inputs), atol=1e-6
    )
