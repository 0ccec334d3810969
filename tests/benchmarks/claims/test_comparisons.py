import hashlib
import json
import re

import pytest

from benchmarks.generated import as_row, generate
from cluster.recipes.files import load_recipe
from sampling.records.problem import by_group


@pytest.mark.parametrize(("name", "rows"), [("comparisons", 6000), ("comparisons-heldout", 1000)])
def test_each_pair_is_a_true_claim_and_a_false_one_of_the_same_words(name, rows):
    claims = generate(name, rows, seed=1)
    assert len({claim.id for claim in claims}) == len({claim.prompt for claim in claims}) == rows
    for claim in claims:
        first, second = map(int, re.fullmatch(r"(\d+) is greater than (\d+)\.", claim.prompt).groups())
        assert claim.gold == str(first > second)
    for one, other in by_group(claims):
        assert ({one.gold, other.gold}, one.pair) == ({"True", "False"}, other.pair)
        assert sorted(one.prompt) == sorted(other.prompt)


def test_no_seed_or_size_puts_a_held_out_claim_in_training():
    held_out = {claim.prompt for claim in generate("comparisons-heldout", 1000, seed=5)}
    assert not held_out & {claim.prompt for seed in range(3) for claim in generate("comparisons", 6000, seed)}


def test_the_seed_decides_the_claims():
    assert (
        generate("comparisons", 20, seed=1)
        == generate("comparisons", 20, seed=1)
        != generate("comparisons", 20, seed=2)
    )


def test_the_demo_is_evaluated_on_a_hundred_pairs_that_not_even_its_examples_show():
    recipe = load_recipe("demo")
    held_out = generate(recipe.eval.benchmarks["heldout"].data)
    seen = [*generate(*recipe.data.train), *recipe.prompt.examples]
    assert len({claim.pair for claim in held_out}) == 100
    assert not {claim.prompt for claim in held_out} & {claim.prompt for claim in seen}


@pytest.mark.parametrize(
    ("name", "digest"), [("comparisons", "dc22bc5bc83705e8"), ("comparisons-heldout", "6a4e9001075e2aec")]
)
def test_the_rows_that_the_demo_was_measured_on_never_change(name, digest):
    rows = json.dumps([as_row(claim) for claim in generate(name)])
    assert hashlib.sha256(rows.encode()).hexdigest().startswith(digest)
