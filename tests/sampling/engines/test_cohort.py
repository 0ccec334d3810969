import pytest
import torch

from sampling.engines.cohort import quantiles


@pytest.mark.parametrize("vocabulary", [64, 1024, 1000, 257])
def test_blocks_find_what_one_running_sum_finds_and_never_a_token_of_no_weight(vocabulary):
    torch.manual_seed(0)
    weights = torch.rand(6, vocabulary) ** 8 * (torch.rand(6, vocabulary) < 0.3)
    weights[0, : vocabulary // 2] = weights[1, vocabulary // 2 :] = 0
    shares = torch.rand(6, 200, dtype=torch.float64)
    shares[:, 0], shares[:, 1] = 0, 1 - 2**-53
    running = weights.double().cumsum(dim=1)

    found = quantiles(weights, shares)
    expected = torch.searchsorted(running, shares * running[:, -1:], right=True)
    assert torch.equal(found[:, 2:], expected[:, 2:])
    assert (weights.gather(1, found) > 0).all()
