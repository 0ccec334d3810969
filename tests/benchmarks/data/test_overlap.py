from benchmarks.data.overlap import shared_prompts
from sampling.records.problem import Message, Problem


def problems(*prompts):
    return [Problem(str(n), prompt, "1", "math", str(n)) for n, prompt in enumerate(prompts)]


def test_a_prompt_is_shared_whatever_its_whitespace_or_system_message():
    train = problems("What is\n 2 + 2? ", (Message("system", "Be brief."), Message("user", "Halve 8.")))
    benchmark = problems("What is 2 + 3?", "What is 2 + 2?", "Halve 8.", "Halve")
    assert shared_prompts(train, benchmark) == benchmark[1:3]
