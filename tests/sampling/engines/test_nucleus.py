import pytest
import torch

from sampling.engines.nucleus import outside_nucleus


def plain_nucleus(row, top_p):
    kept, total = set(), 0.0
    for probability, token in sorted(zip(row.double().softmax(0).tolist(), range(len(row)), strict=True))[
        ::-1
    ]:
        if total < top_p:
            kept.add(token)
        total += probability
    return kept


@pytest.mark.parametrize("spread", [0.1, 1, 3])
def test_each_row_keeps_the_fewest_tokens_that_reach_its_own_top_p(spread):
    top_ps = [1e-9, 0.1, 0.5, 0.95, 0.999]
    logits = spread * torch.randn(len(top_ps), 300, generator=torch.Generator().manual_seed(0))
    dropped = outside_nucleus(logits, torch.tensor(top_ps)[:, None])
    for row, top_p, own in zip(logits, top_ps, dropped, strict=True):
        assert set((~own).nonzero().flatten().tolist()) == plain_nucleus(row, top_p)


def test_ties_stay_together_and_a_top_p_of_one_drops_only_what_is_impossible():
    logits = torch.tensor([[1.0, 0.0, 1.0, -torch.inf]])
    assert outside_nucleus(logits, 0.1).tolist() == [[False, True, False, True]]
    assert outside_nucleus(logits, 1.0).tolist() == [[False, False, False, True]]
