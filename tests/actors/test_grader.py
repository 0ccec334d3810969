from dataclasses import replace

from actors.grader import Grader
from sampling.records.metrics import Outcome
from tests.tiny import rollout


def graded(prompt_text, *texts):
    own = rollout([0], [[1]] * len(texts), [])
    completions = tuple(
        replace(c, text=text, truncated=not text) for c, text in zip(own.completions, texts, strict=True)
    )
    return Grader().grade(
        [replace(own, prompt=replace(own.prompt, text=prompt_text), completions=completions)]
    )


def test_a_box_inside_reasoning_that_the_template_opened_is_no_answer():
    texts = r"\boxed{True}", r"</think>\boxed{True}"
    assert [grade.reward for grade in graded("assistant:", *texts)[0].grades] == [1, 1]
    assert [grade.reward for grade in graded("assistant:<think>\n", *texts)[0].grades] == [0, 1]


def test_the_outcome_covers_every_shard():
    shards = graded("", r"\boxed{True}", r"\boxed{False}"), graded("", "", "no box")
    assert Grader().outcome(*shards) == Outcome(
        reward=0.25, answered=0.5, truncated=0.25, mixed=0.5, ungraded=0
    )
