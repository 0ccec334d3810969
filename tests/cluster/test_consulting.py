"""Asking a model at a URL or on Ray, and paying once."""

import asyncio
import re
import shutil
import traceback
from dataclasses import replace

import pytest

from cluster.jobs.model_clients import NoReply, check_model_clients, model_clients
from cluster.recipes.inherited import recipe_from_overrides
from cluster.recipes.model_clients import ModelClientConfig
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.run.caches import ResponseCache
from sampling.types import SamplingParams
from tests.stand_in import fails, in_turn, reasoning_model, says, stand_in

CHAT, SAMPLING = [Message("user", "hi")], SamplingParams(1, 8)


def outcomes(ask, requests):
    async def together():
        return await asyncio.gather(*(ask(*request) for request in requests), return_exceptions=True)

    return asyncio.run(together())


def test_a_reply_is_kept_by_all_that_it_depends_on_but_the_key(tmp_path, monkeypatch):
    changes = {"temperature": 0.5, "top_p": 0.5, "max_new_tokens": 9, "stop": ("a",), "pattern": "a"}
    requests = [(CHAT, replace(SAMPLING, **{key: own}), 0) for key, own in changes.items()]
    requests += [(CHAT, SAMPLING, 1), (CHAT * 2, SAMPLING, 0), (CHAT, SAMPLING, 0), (CHAT, SAMPLING, 0)]
    with stand_in(lambda _: says(f"I saw {server.keys[-1]}")) as server:
        for key, model, sent in (
            ("first-secret", "a", 8),
            ("second-secret", "a", 8),
            ("third-secret", "b", 16),
        ):
            monkeypatch.setenv("KEY", f"{key}\n")
            hosted = ModelClientConfig(model=model, url=server.url, api_key_env="KEY")
            with model_clients([hosted], recipe_from_overrides([]), ResponseCache(tmp_path), 0) as [ask]:
                assert {own.text for own in outcomes(ask, requests)} == {"I saw Bearer [key]"}
            assert len(server.requests) == sent
    assert not any("secret" in file.read_text() for file in tmp_path.rglob("*.json"))


def test_failures_are_not_kept_and_stop_the_job_only_if_nothing_has_worked(tmp_path):
    requests = [(CHAT, SAMPLING, seed) for seed in range(20)]
    with stand_in(in_turn(fails(400, "bad temperature"))) as server:

        def last():
            hosted = ModelClientConfig(model="a", url=server.url, at_once=1)
            with model_clients([hosted], recipe_from_overrides([]), ResponseCache(tmp_path), 0) as [ask]:
                return outcomes(ask, requests)[-1]

        assert re.search("replied to none.*bad temperature", str(last()))
        server.answer = in_turn(fails(400, "This model's maximum context length is 8 tokens."))
        assert isinstance(last(), NoReply)  # these come back first, however few they are
        server.answer = in_turn(says("yes"), fails(400))
        assert isinstance(last(), NoReply)
        assert isinstance(last(), NoReply)
        server.answer = in_turn(says("yes"))
        assert last().text == "yes"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "http://127.0.0.1/v1", "api_key_env": "UNSET_KEY"}, "is not set"),
        ({"url": "http://127.0.0.1/v1", "api_key_env": "KEY"}, "line break"),
        ({"api_key_env": "KEY"}, "Give writer.url"),
        ({}, "no folder"),
    ],
)
def test_mistakes_are_found_before_anything_starts(monkeypatch, keys, message):
    monkeypatch.setenv("KEY", "two\nlines")
    with pytest.raises(UsageError, match=f"In writer: .*{message}"):
        check_model_clients(
            {"writer": ModelClientConfig(model="./nowhere", **keys)}, recipe_from_overrides([])
        )


@pytest.mark.parametrize(
    "override",
    [
        "url=https://me:hunter2@127.0.0.1/v1",
        "url=https://127.0.0.1/v1?key=hunter2",
        "url=me:hunter2@127.0.0.1",
        "url=https://me:hunter2/v1",
        "api_key_env=sk-hunter2",
        "api_key=hunter2",
    ],
)
def test_a_key_in_the_recipe_is_refused_and_not_repeated(override):
    with pytest.raises(UsageError) as raised:
        recipe_from_overrides(["teacher.model=big", f"teacher.{override}"])
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.slow
@pytest.mark.thorough
def test_local_models_share_an_engine_inside_an_open_session(tmp_path, caplog):
    from cluster.launch.session import ray_session
    from tests.tiny import save_byte_model

    caplog.set_level("INFO")
    model = save_byte_model(tmp_path / "model")
    both = [ModelClientConfig(model=str(own)) for own in (model, shutil.copytree(model, tmp_path / "copy"))]
    recipe = recipe_from_overrides(["rollout.engine=transformers"])
    with (
        ray_session(),
        model_clients(both, recipe, ResponseCache(tmp_path / "memo"), 64) as (writer, reviewer),
    ):
        long, whole = [Message("user", "a" * 60)], replace(SAMPLING, max_new_tokens=64)
        *refused, plain, held, hopeless = outcomes(
            writer,
            [
                *((long, SAMPLING, seed) for seed in range(20)),
                (CHAT, SAMPLING, 0),
                (CHAT, replace(SAMPLING, pattern="yes|no"), 0),
                (CHAT, whole, 0),
            ],
        )
        again, other = outcomes(reviewer, [(CHAT, SAMPLING, 0), (CHAT, SAMPLING, 1)])
    assert all(isinstance(own, NoReply) for own in refused)
    assert isinstance(hopeless, UsageError)
    assert held.text in ("yes", "no")
    assert plain.text == again.text != other.text
    assert caplog.text.count("1 model(s) on") == 1


@pytest.mark.parametrize(
    ("limit", "asked", "sent", "text"),
    [(None, 2048, [2048, 27_048], "yes"), (2048, 2048, [2048], ""), (4000, 30, [30, 4000], "yes")],
)
def test_hidden_reasoning_never_takes_more_tokens_than_the_user_allowed(tmp_path, limit, asked, sent, text):
    with stand_in(reasoning_model(lambda _: says("yes"), 3000)) as server:
        keys = ["judge.model=a", f"judge.url={server.url}", *[f"judge.max_new_tokens={limit}"] * bool(limit)]
        recipe = recipe_from_overrides(keys)
        with model_clients([recipe.judge], recipe, ResponseCache(tmp_path), 0) as [ask]:
            assert asyncio.run(ask(CHAT, SamplingParams(1, asked), 0)).text == text
    assert [request["max_completion_tokens"] for request in server.requests if "top_p" not in request] == sent
