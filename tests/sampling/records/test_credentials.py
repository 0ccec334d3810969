import pytest

from sampling.records.credentials import hide_secrets, was_hidden, without_secrets


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("https://me:hunter2@host/a.jsonl", "https://REDACTED@host/a.jsonl"),
        ("https://hunter2@host/a.jsonl", "https://REDACTED@host/a.jsonl"),
        ("ftp://me:hun@ter2@host:21/a@b.csv", "ftp://REDACTED@host:21/a@b.csv"),
        ("s3://KEY:hun/ter2@bucket/a", "s3://REDACTED@bucket/a"),
        ("redis://:hunter2@host", "redis://REDACTED@host"),
        ("simplecache::https://me:hunter2@host/a", "simplecache::https://REDACTED@host/a"),
        ("https://host/a.csv?X-Amz-Date=1&X-Amz-Signature=hunter2", "https://host/a.csv?REDACTED"),
        ("https://host/a.csv?sv=2020&sig=hunter2%3D.", "https://host/a.csv?REDACTED."),
        (f"https://host/a.csv?s={'f' * 40}, row 3", "https://host/a.csv?REDACTED, row 3"),
        ("404, url='http://host/a?token=hunter2'", "404, url='http://host/a?REDACTED'"),
        ("https://host/a.csv#access_token=hunter2", "https://host/a.csv#REDACTED"),
        ("https://host/a.csv?s=3f2b8c1e-7a4d-4e9b-b6c2-91d0e5a7f3c8", "https://host/a.csv?REDACTED"),
        (f"Bearer hf_{'a' * 34}", "Bearer REDACTED"),
    ],
)
def test_only_the_secret_is_taken_out_of_a_text(text, hidden):
    assert hide_secrets(text) == hide_secrets(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "hf://datasets/owner/name@main/a.parquet",
        "http://host:8000/model@v2",
        "s3://bucket/runs/first:step-40 of me@example.org",
        "abfs://container@account.dfs.core.windows.net/a.csv",
        "https://host/a.csv?download=true",
        f"https://host/a.csv?ref={'a' * 40}",
        "https://host/get?file=grade_school_math_train_split_2024.jsonl",
        "https://host/rows?dataset=some-owner%2FQwen2.5-Math-7B-Instruct-samples&split=train",
        "https://host/page.html#results",
        "sk-learn-baseline-with-a-long-run-name-2027",
        "https://host/v1?api-version=2024-06-01",
    ],
)
def test_a_url_without_secrets_stays_as_it_is(text):
    assert hide_secrets(text) == text


def test_a_recipe_loses_its_secrets_and_keeps_its_prompts_and_special_tokens():
    kept = {"eos_token": "end", "answer_token": "</answer>", "max_tokens": 5, "token": True}
    secret = {"api_key": "hunter2", "headers": {"Authorization": "Basic hunter2"}, "judge_token": "hunter2"}
    prompt = {"system": "Is https://me:pw@host safe? REDACTED"}
    assert without_secrets({"prompt": prompt, "rewards": {"mine": {"kwargs": kept | secret}}}) == {
        "prompt": prompt,
        "rewards": {
            "mine": {
                "kwargs": kept
                | {"api_key": "REDACTED", "headers": {"Authorization": "REDACTED"}, "judge_token": "REDACTED"}
            }
        },
    }
    assert not was_hidden("prompt.system", prompt["system"])
    assert not was_hidden("data.train", ["/data/REDACTED.jsonl"])


@pytest.mark.parametrize(
    ("name", "value", "is_hidden"),
    [
        *(("answer_token", token, False) for token in ("ANSWER", " Yes", "[SEP]", "<|end_2|>", 151643)),
        *(
            ("num_experts_per_token", 2, False),
            ("key", "answer", False),
            ("gold_key", "extra_info.answer_v2", False),
        ),
        *(("token", "letters", True), ("accessToken", "letters", True), ("hf_token", 1234, True)),
        *(
            ("openai_key", "9f8a7b6c5d4e", True),
            ("judge_token", 123456789012, True),
            ("password", 1234, True),
        ),
    ],
)
def test_a_token_or_key_of_another_kind_is_no_secret(name, value, is_hidden):
    assert without_secrets(value, f"rewards.functions.mine.kwargs.{name}") == (
        "REDACTED" if is_hidden else value
    )
