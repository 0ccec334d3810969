import random
from itertools import zip_longest

import pytest
import torch
from peft import PeftModel

from rl.config import ContinualConfig, LoraSettings
from rl.continual.learner import ContinualLearner
from sampling.demonstrations import example_demonstrations
from sampling.models import ModelSource
from sampling.prompts import PromptStyle
from sampling.records.errors import UsageError
from sampling.records.teaching import Heading, TeachingExample, Topic
from sampling.tokenizer import Tokenizer
from tests.tiny import plain_scores

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
STYLE = PromptStyle(instruction=None)
METHODS = {
    "bank": ContinualConfig(1e-3, LoraSettings(8, 16), 3),
    "lora": ContinualConfig(1e-3, LoraSettings(8, 16)),
    "finetune": ContinualConfig(2e-3),
}
# The first two differ by one word.
SKILLS = {"up": "name the way up", "down": "name the way down", "far": "how far is it to", "near": "so near"}
ROWS = 30


def lesson(name, seed=0, rows=ROWS):
    draw = random.Random(f"{name} {seed}")
    return [TeachingExample(f"{SKILLS[name]}: {draw.randrange(1000)}", name * 2) for _ in range(rows)]


@pytest.fixture
def new_learner(model_folder):
    def make(method="bank", *lessons):
        learner = ContinualLearner(ModelSource(model_folder), METHODS[method], STYLE, DEVICE)
        teach(learner, *lessons)
        return learner

    return make


def teach(learner, *lessons):
    return [learner.learn(example) for examples in lessons for example in examples]


def loss(learner, name):
    return sum(learner.losses(lesson(name, seed=9, rows=4))) / 4


@pytest.mark.parametrize("order", [("up", "down", "far"), ("far", "down", "up")])
def test_a_bank_learns_each_skill_and_leaves_the_earlier_ones_bit_for_bit(new_learner, order):
    learner, ends, sizes = new_learner(), {}, set()
    before = {name: loss(learner, name) for name in SKILLS}
    for name in order:
        teach(learner, lesson(name))
        ends[name] = learner.method.experts()[-1], loss(learner, name)
        sizes.add(learner.method.trainable_parameters)
    assert learner.method.experts() == [expert for expert, _ in ends.values()]
    for name in order:
        assert loss(learner, name) == ends[name][1] < before[name] / 2
    assert learner.method.route(lesson("near")[0].prompt) == learner.base
    assert sizes == {3 * new_learner("lora").method.trainable_parameters}


@pytest.mark.parametrize("method", ["lora", "finetune"])
def test_the_baselines_forget(new_learner, method):
    learner = new_learner(method)
    before, learned = loss(learner, "up"), teach(learner, lesson("up")) and loss(learner, "up")
    teach(learner, lesson("far"))
    assert learned < before / 2
    assert loss(learner, "up") > 2 * learned


def test_a_skill_that_returns_goes_on_with_its_own_adapter(new_learner):
    learner = new_learner("bank", lesson("up"), lesson("far"))
    (up, far), earlier = learner.method.experts(), loss(learner, "up")
    learned = teach(learner, lesson("up", seed=1))
    again, kept = learner.method.experts()
    assert (again.adapter, kept) == (up.adapter, far)
    assert loss(learner, "up") < earlier
    [late] = [place for place, step in enumerate(learned) if step.undone]
    assert learned[late].undone == late
    assert {step.adapter for step in learned[late:]} == {up.adapter}


def test_a_full_bank_is_reported(new_learner):
    learner = new_learner("bank", lesson("up"), lesson("down"), lesson("far"))
    with pytest.raises(UsageError, match="3 adapters"):
        teach(learner, lesson("near"))


@pytest.mark.skipif(DEVICE.type == "cuda", reason="a GPU's sums are not in a fixed order")
@pytest.mark.parametrize(("method", "stop"), [("bank", 32), ("bank", 61), ("lora", 9), ("finetune", 9)])
def test_a_saved_state_resumes_exactly_even_before_a_change_of_task_is_noticed(
    new_learner, tmp_path, method, stop
):
    stream = [*lesson("up"), *lesson("far"), *lesson("up", seed=1, rows=10)][: 70 if method == "bank" else 15]
    whole, resumed = new_learner(method, stream[:stop]), new_learner(method)
    whole.save_state(tmp_path)
    resumed.load_state(tmp_path)
    assert teach(resumed, stream[stop:]) == teach(whole, stream[stop:])
    assert resumed.method.digest() == whole.method.digest()


def test_the_loss_is_that_of_the_reply_and_its_end_under_the_saved_adapter(
    new_learner, model_folder, tmp_path
):
    learner, source = new_learner("bank", lesson("up"), lesson("far")), ModelSource(model_folder)
    learner.method.export(tmp_path)
    examples = [*lesson("up", 5, 2), *lesson("far", 5, 2), *lesson("near", 5, 1)]
    folders = ["adapter-1", "adapter-1", "adapter-2", "adapter-2", None]
    rollouts = example_demonstrations(examples, STYLE, Tokenizer(source))
    for ours, folder, rollout in zip(learner.losses(examples), folders, rollouts, strict=True):
        model = source.load(torch.float32)
        model = PeftModel.from_pretrained(model, tmp_path / "adapters" / folder) if folder else model
        [reply] = rollout.completions
        logprobs, _ = plain_scores(model.eval(), rollout.prompt.token_ids, reply.token_ids)
        assert len(logprobs) == len(reply.text) + 1
        assert ours == pytest.approx(-logprobs.mean().item(), abs=0.1 if DEVICE.type == "cuda" else 1e-4)


def test_a_gradient_that_is_not_finite_moves_nothing(new_learner):
    learner = new_learner("finetune", lesson("up", rows=2))
    digest, parameter = learner.method.digest(), next(learner._policy.parameters())
    with parameter.register_hook(lambda gradient: gradient * float("nan")):
        assert learner.learn(lesson("up")[0]).grad_norm is None
    assert learner.method.digest() == digest


def facts(subject, value, updates=12):
    """Each example with its topic, which only the first has."""
    heading = Heading(f"{subject} | way", (subject,), (subject,), (subject,), ("way",), ())
    examples = [TeachingExample(f"{subject} way {n}", value) for n in range(updates)]
    return list(zip_longest(examples, [Topic(value, updates, (heading,), (), (), ())]))


def test_a_lesson_of_facts_has_a_blank_adapter_to_itself_between_skills_and_resumes_exactly(
    new_learner, tmp_path
):
    def skill(name, seed=0):
        return [(example, None) for example in lesson(name, seed)]

    stream = [*skill("up"), *facts("zed", "a"), *facts("zed", "b"), *skill("up", 1)]
    whole, resumed, alone = new_learner(), new_learner(), new_learner()
    learned = [whole.learn(*item) for item in stream[: ROWS + 5]]
    whole.save_state(tmp_path)
    resumed.load_state(tmp_path)
    learned += [whole.learn(*item) for item in stream[ROWS + 5 :]]
    assert "".join(step.adapter[-1] for step in learned) == "1" * ROWS + "2" * 12 + "3" * 12 + "1" * ROWS
    assert [resumed.learn(*item).adapter for item in stream[ROWS + 5 :]] == [
        step.adapter for step in learned[ROWS + 5 :]
    ]
    for item in facts("zed", "b"):
        alone.learn(*item)
    assert whole.method.lessons() == {"adapter-2": "a", "adapter-3": "b"}
    if DEVICE.type == "cpu":
        assert resumed.method.digest() == whole.method.digest()
        assert whole.method.route("zed way").digest == alone.method.route("zed way").digest


def test_an_adapter_of_facts_is_the_mean_of_its_updates_weighted_by_their_places(new_learner):
    learner, steps = new_learner(), []
    for example, topic in facts("zed", "a"):
        learner.learn(example, topic)
        steps.append(learner.method.state_dict()["working"].clone())
    places = range(1, len(steps) + 1)
    mean = sum(place * step for place, step in zip(places, steps, strict=True)) / sum(places)
    torch.testing.assert_close(learner.method.state_dict()["kept"][0], mean)
