import json
import random
import string
from itertools import combinations

import pytest

from benchmarks.data.likelihood import read_sentinel
from benchmarks.generated import generate
from benchmarks.skills.catalogue import SKILLS, examples, panel
from sampling.records.problem import Message
from sampling.routing import change_detection, profile
from sampling.routing.features import routed_text
from sampling.routing.router import Router

GENERATED = [name for name, skill in SKILLS.items() if not skill.public]
CHAT = [
    "Hi",
    "What is love?",
    "Sort out my week, please.",
    "Reverse a linked list in Python.",
    "What is the capital of France?",
    "Reply with just JSON: what colour is the sky?",
    "",
]


def numbers(draw):
    return " ".join(str(draw.randrange(100)) for _ in range(draw.randint(3, 6)))


def word(draw):
    return "".join(draw.choices(string.ascii_lowercase, k=draw.randint(4, 9)))


def prompts(templates, fill, count, seed):
    draw = random.Random(seed)
    return [draw.choice(templates.split("|")).format(fill(draw)) for _ in range(count)]


def taught(*lessons):
    """The router, and the adapter of each prompt once every turn has been noticed."""
    router, adapters = Router(), []
    for text in (text for lesson in lessons for text in lesson):
        turn = router.observe(text)
        adapters.append(router.live)
        if turn:
            adapters[-turn.prompts :] = [turn.adapter] * turn.prompts
    return router, adapters


def texts(problems):
    return [routed_text(problem.prompt) for problem in problems]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rows", [15, 60])
def test_skills_in_any_order_part_exactly_where_they_meet_and_return_to_their_adapters(seed, rows):
    order = random.Random(seed).sample(GENERATED, len(GENERATED))
    lessons = [texts(examples(name, 2 * rows, seed)) for name in order]
    router, adapters = taught(*(lesson[:rows] for lesson in lessons), *(lesson[rows:] for lesson in lessons))
    assert adapters == [number for number in range(len(order)) for _ in range(rows)] * 2
    for number, name in enumerate(order):
        assert set(map(router.route, texts(panel(name))[:60])) == {number}


@pytest.mark.parametrize(
    ("one", "other", "fill"),
    [
        ("Sort these in ascending order: {}", "Sort these in descending order: {}", numbers),
        ("Multiply by 2: {}", "Multiply by 3: {}", numbers),
        ("Sort {}", "Sort descending {}", numbers),
        ("Sort descending {}", "Sort {}", numbers),
        ("{} - give its first letter", "{} - give its last letter", word),
        ("把这些数字升序排列：{}", "把这些数字降序排列：{}", numbers),
        (
            "Sort {} upwards|Put {} upwards|List upwards: {}",
            "Sort {} down|Put {} down|List down: {}",
            numbers,
        ),
    ],
)
def test_instructions_that_differ_by_one_word_get_an_adapter_each(one, other, fill):
    between = texts(examples("oriel", 40))
    for lessons, last in (([one, other], 1), ([one, None, other], 2)):
        stream = [prompts(form, fill, 80, seed) if form else between for seed, form in enumerate(lessons)]
        router, adapters = taught(*stream)
        assert adapters == [number for number, lesson in enumerate(stream) for _ in lesson]
        assert set(map(router.route, prompts(one, fill, 50, 7))) == {0}
        assert set(map(router.route, prompts(other, fill, 50, 8))) == {last}
        assert set(map(router.route, CHAT)) == {None}


def test_an_instruction_with_a_word_replaced_is_not_the_skill_but_one_typed_loosely_is():
    router, _ = taught(prompts("Sort these numbers in ascending order: {}\nAnswer:", numbers, 50, 0))
    assert router.route("Sort these numbers in descending order: 3 1 2\nAnswer:") is None
    assert router.route("sort these numbers  in ascending order: 3 1 2") == 0


def test_a_lesson_taught_twice_or_with_one_junk_row_keeps_its_skill():
    lesson = prompts("Translate into French: {}", word, 150, 0)
    for stream in (lesson * 2, [*lesson[:70], "prompt", *lesson[70:]]):
        router, adapters = taught(stream)
        assert (
            set(adapters) == set(map(router.route, prompts("Translate into French: {}", word, 50, 1))) == {0}
        )
        assert router.route("Translate into German: otter") is None


@pytest.mark.parametrize(
    ("template", "other"),
    [
        ("{} + 7 =", "12 - 7 ="),
        ("Sort these numbers upwards: {}", "Sort these numbers not upwards: 3 1 2"),
    ],
)
def test_an_untaught_sibling_goes_to_the_base_model(template, other):
    assert taught(prompts(template, numbers, 60, 0))[0].route(other) is None


def test_a_clients_system_message_and_a_please_do_not_hide_a_skill():
    router, _ = taught(prompts("Write these as Roman numerals: {}", numbers, 60, 0))
    question = Message("user", "Please write these as Roman numerals 4 9 12")
    assert (
        router.route((Message("system", "You are a helpful, harmless and honest assistant."), question)) == 0
    )


def test_questions_that_come_in_small_groups_keep_one_adapter():
    passages = prompts("{}", lambda draw: " ".join(word(draw) for _ in range(12)), 60, 0)
    lesson = [
        f"Read this and count its letters: {passage}. Letter: {letter}"
        for passage in passages
        for letter in "ae"
    ]
    assert set(taught(lesson)[1]) == {0}


def test_a_long_lesson_or_a_shuffled_mixture_keeps_one_adapter():
    mixture = [text for name in GENERATED for text in texts(examples(name, 60))]
    random.Random(0).shuffle(mixture)
    for lesson in (texts(examples("sable", 1500)), mixture):
        assert set(taught(lesson)[1]) == {0}


def test_prompts_with_no_instruction_are_told_apart():
    router, adapters = taught(prompts("{}", word, 60, 0), prompts("{}", numbers, 60, 1))
    assert adapters == [0] * 60 + [1] * 60
    assert set(map(router.route, prompts("{}", word, 30, 2))) == {0}
    assert set(map(router.route, prompts("{}", numbers, 30, 3))) == {1}
    assert set(map(router.route, texts(generate("basics")))) == {None}


def test_unrelated_prompts_and_untaught_skills_go_to_the_base_model():
    router, _ = taught(*(texts(examples(name, 60)) for name in GENERATED[:3]))
    unrelated = [*generate("basics"), *generate("comparisons", 100)]
    unrelated += [row for name in GENERATED[3:] for row in panel(name)[:40]]
    assert set(map(router.route, [*texts(unrelated), *CHAT])) == {None}


def test_after_all_ten_skills_the_sentinel_goes_to_the_base_model(public_data):
    folder = public_data / "skills"
    router, adapters = taught(*(texts(examples(name, 100, 0, folder)) for name in SKILLS))
    assert adapters == [number for number in range(10) for _ in range(100)]
    assert set(map(router.route, texts(read_sentinel(str(public_data / "choices"))))) == {None}


def test_a_restored_router_goes_on_as_it_would_have_even_in_the_middle_of_a_turn():
    stream = [*texts(examples("sable", 30)), *texts(examples("oriel", 30))]
    whole, (half, _) = taught(stream)[0], taught(stream[:32])
    assert len(half.profiles) == 1
    restored = Router.restored(json.loads(json.dumps(half.state())))
    for text in stream[32:]:
        restored.observe(text)
    assert restored.state() == whole.state()


def test_a_profile_stays_bounded_and_keeps_its_template(monkeypatch):
    monkeypatch.setattr(profile, "MAX_FEATURES", 200)
    router, adapters = taught(prompts("Spell this word backwards: {}", word, 500, 0))
    assert set(adapters) == {0}
    assert len(router.profiles[0].counts) <= 200
    assert router.route("Spell this word backwards: otter") == 0


def test_the_surprise_of_a_run_is_the_share_of_orders_that_end_so():
    alike, n, m = 4, 9, 3
    ends = list(combinations(range(n), m))
    share = sum(max(end) < alike for end in ends) / len(ends)
    assert 2.718281828459045 ** -change_detection._surprise(n, m, alike) == pytest.approx(share)


def test_a_chat_is_routed_by_its_system_message_and_last_question():
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Why?")]
    assert routed_text([Message(*turn) for turn in turns]) == "Be brief.\nWhy?"
