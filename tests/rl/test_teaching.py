import random
from itertools import zip_longest

import pytest
import torch
from peft import PeftModel

from rl.config import ContinualConfig, LoraSettings
from rl.continual.pupil import ContinualLearner
from sampling.demonstrations import worked
from sampling.models import ModelSource
from sampling.prompts import PromptStyle
from sampling.records.errors import UsageError
from sampling.run.example import Example
from sampling.run.topic import Heading, Topic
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
    return [Example(f"{SKILLS[name]}: {draw.randrange(1000)}", name * 2) for _ in range(rows)]


@pytest.fixture
def pupil(model_folder):
    def make(method="bank", *lessons):
        own = ContinualLearner(ModelSource(model_folder), METHODS[method], STYLE, DEVICE)
        teach(own, *lessons)
        return own

    return make


def teach(pupil, *lessons):
    return [pupil.learn(example) for own in lessons for example in own]


def loss(pupil, name):
    return sum(pupil.losses(lesson(name, seed=9, rows=4))) / 4


@pytest.mark.parametrize("order", [("up", "down", "far"), ("far", "down", "up")])
def test_a_bank_learns_each_skill_and_leaves_the_earlier_ones_bit_for_bit(pupil, order):
    own, ends, sizes = pupil(), {}, set()
    before = {name: loss(own, name) for name in SKILLS}
    for name in order:
        teach(own, lesson(name))
        ends[name] = own.method.experts()[-1], loss(own, name)
        sizes.add(own.method.trainable)
    assert own.method.experts() == [expert for expert, _ in ends.values()]
    for name in order:
        assert loss(own, name) == ends[name][1] < before[name] / 2
    assert own.method.expert(lesson("near")[0].prompt) == own.base
    assert sizes == {3 * pupil("lora").method.trainable}


@pytest.mark.parametrize("method", ["lora", "finetune"])
def test_the_baselines_forget(pupil, method):
    own = pupil(method)
    before, learned = loss(own, "up"), teach(own, lesson("up")) and loss(own, "up")
    teach(own, lesson("far"))
    assert learned < before / 2
    assert loss(own, "up") > 2 * learned


def test_a_skill_that_returns_goes_on_with_its_own_adapter(pupil):
    own = pupil("bank", lesson("up"), lesson("far"))
    (up, far), earlier = own.method.experts(), loss(own, "up")
    learned = teach(own, lesson("up", seed=1))
    again, kept = own.method.experts()
    assert (again.adapter, kept) == (up.adapter, far)
    assert loss(own, "up") < earlier
    [late] = [place for place, step in enumerate(learned) if step.undone]
    assert learned[late].undone == late
    assert {step.adapter for step in learned[late:]} == {up.adapter}


def test_a_full_bank_is_reported(pupil):
    own = pupil("bank", lesson("up"), lesson("down"), lesson("far"))
    with pytest.raises(UsageError, match="All 3 adapters are in use"):
        teach(own, lesson("near"))


@pytest.mark.skipif(DEVICE.type == "cuda", reason="a GPU's sums are not in a fixed order")
@pytest.mark.parametrize(("method", "stop"), [("bank", 32), ("bank", 61), ("lora", 9), ("finetune", 9)])
def test_a_saved_state_resumes_exactly_even_before_a_turn_is_noticed(pupil, tmp_path, method, stop):
    stream = [*lesson("up"), *lesson("far"), *lesson("up", seed=1, rows=10)][: 70 if method == "bank" else 15]
    whole, resumed = pupil(method, stream[:stop]), pupil(method)
    whole.save_state(tmp_path)
    resumed.load_state(tmp_path)
    assert teach(resumed, stream[stop:]) == teach(whole, stream[stop:])
    assert resumed.method.digest() == whole.method.digest()


def test_the_loss_is_that_of_the_reply_and_its_end_under_the_saved_adapter(pupil, model_folder, tmp_path):
    own, source = pupil("bank", lesson("up"), lesson("far")), ModelSource(model_folder)
    own.method.export(tmp_path)
    examples = [*lesson("up", 5, 2), *lesson("far", 5, 2), *lesson("near", 5, 1)]
    folders = ["adapter-1", "adapter-1", "adapter-2", "adapter-2", None]
    rollouts = worked(examples, STYLE, Tokenizer(source))
    for ours, folder, rollout in zip(own.losses(examples), folders, rollouts, strict=True):
        model = source.load(torch.float32)
        model = PeftModel.from_pretrained(model, tmp_path / "adapters" / folder) if folder else model
        [reply] = rollout.completions
        logprobs, _ = plain_scores(model.eval(), rollout.prompt.token_ids, reply.token_ids)
        assert len(logprobs) == len(reply.text) + 1
        assert ours == pytest.approx(-logprobs.mean().item(), abs=0.1 if DEVICE.type == "cuda" else 1e-4)


def test_a_gradient_that_is_not_finite_moves_nothing(pupil):
    own = pupil("finetune", lesson("up", rows=2))
    digest, parameter = own.method.digest(), next(own._policy.parameters())
    with parameter.register_hook(lambda gradient: gradient * float("nan")):
        assert own.learn(lesson("up")[0]).grad_norm is None
    assert own.method.digest() == digest


def facts(subject, value, updates=12):
    """Each example with its topic, which only the first has."""
    heading = Heading(f"{subject} | way", (subject,), (subject,), (subject,), ("way",), ())
    examples = [Example(f"{subject} way {n}", value) for n in range(updates)]
    return list(zip_longest(examples, [Topic(value, updates, (heading,), (), (), ())]))


def test_a_lesson_of_facts_has_a_blank_adapter_to_itself_between_skills_and_resumes_exactly(pupil, tmp_path):
    def skill(name, seed=0):
        return [(own, None) for own in lesson(name, seed)]

    stream = [*skill("up"), *facts("zed", "a"), *facts("zed", "b"), *skill("up", 1)]
    whole, resumed, alone = pupil(), pupil(), pupil()
    learned = [whole.learn(*own) for own in stream[: ROWS + 5]]
    whole.save_state(tmp_path)
    resumed.load_state(tmp_path)
    learned += [whole.learn(*own) for own in stream[ROWS + 5 :]]
    assert "".join(own.adapter[-1] for own in learned) == "1" * ROWS + "2" * 12 + "3" * 12 + "1" * ROWS
    assert [resumed.learn(*own).adapter for own in stream[ROWS + 5 :]] == [
        own.adapter for own in learned[ROWS + 5 :]
    ]
    for own in facts("zed", "b"):
        alone.learn(*own)
    assert whole.method.lessons() == {"adapter-2": "a", "adapter-3": "b"}
    if DEVICE.type == "cpu":
        assert resumed.method.digest() == whole.method.digest()
        assert whole.method.expert("zed way").digest == alone.method.expert("zed way").digest


def test_an_adapter_of_facts_is_the_mean_of_its_updates_weighted_by_their_places(pupil):
    own, steps = pupil(), []
    for example, topic in facts("zed", "a"):
        own.learn(example, topic)
        steps.append(own.method.state()["working"].clone())
    places = range(1, len(steps) + 1)
    mean = sum(place * step for place, step in zip(places, steps, strict=True)) / sum(places)
    torch.testing.assert_close(own.method.state()["kept"][0], mean)
