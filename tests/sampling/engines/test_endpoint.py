"""The endpoint engine against a stand-in for what goes wrong, and against vLLM's own server."""

import asyncio
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
import traceback
import urllib.request
from contextlib import suppress
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import tenacity

from sampling.engines import endpoint
from sampling.engines.endpoint import Endpoint, retry_after
from sampling.engines.errors import NoReply, Refused, TooLong
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.types import SamplingParams
from tests.stand_in import fails, in_turn, reasoning_model, says, stand_in

KEY = "sk-Zq81/madeUpForTests+Xv07"
CHAT, SAMPLING = [Message("user", "hi")], SamplingParams(1, 8, 0.5)


@pytest.fixture
def waits(monkeypatch):
    """The endpoint's clock moves only when it sleeps, and its sleeps are listed."""
    slept, sleep = [], asyncio.sleep

    async def skip(seconds):
        slept.extend([seconds] * bool(seconds))
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", skip)
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(monotonic=lambda: sum(slept)))
    return slept


def connect(url, key=KEY, model="big", **limits):
    return Endpoint(url, model, key, **{"timeout": 60, "retries": 2, "at_once": 4} | limits)


def ask(client, sampling=SAMPLING, chat=CHAT, seed=0):
    return asyncio.run(client.reply(chat, sampling, seed))


def ask_many(client, count, sampling=SAMPLING):
    async def together():
        asked = (client.reply(CHAT, sampling, seed) for seed in range(count))
        return await asyncio.gather(*asked, return_exceptions=True)

    return asyncio.run(together())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ({"retry-after": formatdate(1090, usegmt=True), "date": formatdate(1000, usegmt=True)}, 90),
        ({"retry-after": formatdate(1090, usegmt=True)}, 0),
        *(({"retry-after": text}, 0) for text in ("soon", "nan", "-3", "")),
    ],
)
def test_retry_after_is_seconds_or_a_date_by_the_servers_clock(headers, seconds):
    assert retry_after(headers) == seconds


@pytest.mark.parametrize(
    ("sampling", "text"),
    [
        (SamplingParams(1, 8, 0), "yes\nQ: more"),
        (SamplingParams(1, 8, 0.6, 0.95, stop=("Q:", "\nQ")), "yes"),
        (SamplingParams(1, 8, 0, pattern="yes|no"), "yes\nQ: more"),
    ],
)
def test_a_reasoning_model_is_asked_without_what_it_refuses(sampling, text):
    with stand_in(reasoning_model(lambda _: says("yes\nQ: more"))) as server:
        client = connect(server.url)
        assert [reply.text for reply in ask_many(client, 3, sampling)] == [text] * 3
        before = len(server.requests)
        assert ask(client, sampling).text == text
    assert len(server.requests) == before + 1


@pytest.mark.parametrize(("reasoning_tokens", "text"), [(3000, "yes"), (30_000, "")])
def test_hidden_reasoning_gets_room_of_its_own(reasoning_tokens, text):
    with stand_in(reasoning_model(lambda _: says("yes"), reasoning_tokens)) as server:
        client = connect(server.url)
        replies = [ask(client), ask(client)]
    assert [(reply.text, reply.truncated) for reply in replies] == [(text, not text)] * 2
    assert [request["max_completion_tokens"] for request in server.requests[-2:]] == [25_008] * 2


def test_a_temperature_out_of_range_is_an_error_and_is_not_dropped():
    with (
        stand_in(
            lambda r: fails(400, "temperature must be in [0, 2]") if "temperature" in r else says("yes")
        ) as server,
        pytest.raises(NoReply, match="must be in"),
    ):
        ask(connect(server.url), SamplingParams(1, 8, 3))


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_longer_than_the_client_would_bear_is_honoured(waits, as_date):
    def after():
        return formatdate(time.time() + 600, usegmt=True) if as_date else "600"

    with stand_in(lambda _: says("yes") if waits else fails(429, Retry_After=after())) as server:
        assert ask(connect(server.url)).text == "yes"
    assert (len(server.requests), sum(waits)) == (2, pytest.approx(600, abs=30 * as_date or 1e-6))


def test_a_wait_holds_back_the_other_requests_too(waits):
    with stand_in(in_turn(fails(429, Retry_After="40"), says("yes"))) as server:
        first, second = ask_many(connect(server.url, retries=0, at_once=1), 2)
    assert (isinstance(first, NoReply), second.text, waits) == (True, "yes", [40])


def test_waits_grow_until_the_retries_are_used_up(waits):
    with stand_in(in_turn(fails(503, "busy"))) as server, pytest.raises(NoReply, match="503: busy"):
        ask(connect(server.url, retries=4))
    assert len(server.requests) == 5
    assert all(0.5 * 2**n <= wait <= 0.5 * 2**n + 0.5 for n, wait in zip(range(4), waits, strict=True))


def test_a_server_that_never_answers_is_given_up_on(waits):
    with (
        stand_in(lambda _: server.over.wait() and None) as server,
        pytest.raises(NoReply, match="no reply in"),
    ):
        ask(connect(server.url, timeout=0.2, retries=1))
    assert len(waits) == 1


@pytest.mark.parametrize(
    "malformed",
    [
        None,
        (200, b"<html>", {"Content-Type": "text/html"}),
        (200, b'{"choices": [{"mess', {}),
        (200, {"choices": []}, {}),
        (200, {"error": "overloaded"}, {}),
        (200, [], {}),
        says(None),
        says(["a"]),
        says("It is", "abort"),
        says("It is", "error"),
    ],
)
def test_a_malformed_reply_is_asked_for_again(waits, malformed):
    with stand_in(in_turn(malformed, says("yes"), malformed)) as server:
        client = connect(server.url, retries=1)
        assert ask(client).text == "yes"
        with pytest.raises(NoReply):
            ask(client)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (says(None, refusal="No."), Refused),
        (says("", "content_filter"), Refused),
        (fails(400), NoReply),
        (fails(400, "max_completion_tokens is too large: the maximum context length is 8"), TooLong),
    ],
)
def test_a_refusal_is_not_asked_for_again(answer, error):
    with stand_in(in_turn(answer)) as server, pytest.raises(error):
        ask(connect(server.url))
    assert len(server.requests) == 1


def test_reasoning_is_kept_apart_even_when_it_takes_all_the_tokens():
    with stand_in(in_turn(says("b\ud83d", reasoning="a"), says(None, "length"))) as server:
        whole, cut = ask(client := connect(server.url)), ask(client)
    assert (whole.text, len(whole.token_ids)) == ("<think>\na\n</think>\n\nb?", 3)
    assert (cut.text, cut.truncated) == ("", True)


def test_a_reply_in_parts_is_its_text():
    parts = [{"type": "thinking", "thinking": "a"}, *({"type": "text", "text": text} for text in "bc")]
    with stand_in(in_turn(says(parts))) as server:
        assert ask(connect(server.url)).text == "bc"


def test_an_api_version_follows_the_whole_path():
    with stand_in(in_turn(says("yes"))) as server:
        ask(connect(f"{server.url}?api-version=2024-10-21"))
    assert server.heads[0].startswith("/v1/chat/completions?api-version=2024-10-21\n")


@pytest.mark.parametrize("key", [KEY, None])
def test_no_key_is_sent_but_the_one_given(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer hunter2\nX-Key: hunter2")
    with stand_in(in_turn(says("yes"))) as server:
        ask(connect(server.url, key))
    assert server.keys == [f"Bearer {key or 'none'}"]
    assert "hunter2" not in server.heads[0]


@pytest.mark.parametrize(
    ("answer", "remedy", "most"),
    [
        (fails(401), "api_key_env", 4),
        (fails(404), "Check its model", 4),
        ((429, {"error": {"code": "insufficient_quota"}}, {}), "credit", 4),
        (fails(429, Retry_After="86400"), "of 24 hours", 4),
        (fails(503, Retry_After="36e300"), "of 1e+298 hours", 4),
        (fails(500), "10 requests in a row", 14 * 3),
    ],
)
def test_a_fault_that_every_request_would_meet_stops_them_all(waits, answer, remedy, most):
    with stand_in(in_turn(answer)) as server:
        last = ask_many(connect(server.url), 100)[-1]
    assert isinstance(last, UsageError)
    assert remedy in str(last)
    assert len(server.requests) <= most


def test_nothing_listening_is_said_without_retries(waits):
    with pytest.raises(UsageError, match="cannot be reached"):
        ask(connect(f"http://127.0.0.1:{free_port()}/v1"))
    assert not waits


@pytest.mark.parametrize(
    "answer",
    [
        fails(401, f"Incorrect key {KEY[:7]}***{KEY[-4:]}"),
        fails(400, f"{'x' * 280} Bearer {KEY}"),
        fails(500, f"key={KEY.replace('/', '%2F')}"),
        (200, KEY.encode(), {}),
        says(f"You sent {KEY}"),
    ],
)
def test_an_echoed_key_goes_no_further(waits, caplog, answer):
    caplog.set_level(logging.DEBUG)
    with stand_in(in_turn(answer)) as server:
        [outcome] = ask_many(connect(server.url), 1)
    shown = "".join(traceback.format_exception(outcome)) if isinstance(outcome, Exception) else outcome.text
    assert server.keys[0] == f"Bearer {KEY}"
    assert not re.search("Zq81|madeUp|Xv07", shown + caplog.text)


@pytest.mark.parametrize(("words", "requests"), [("Unknown field structured_outputs", 4), ("Bad request", 6)])
def test_a_server_that_refuses_patterns_is_asked_without_and_warned_of_once(caplog, words, requests):
    with stand_in(lambda asked: fails(400, words) if "structured_outputs" in asked else says("7")) as server:
        replies = ask_many(connect(server.url, at_once=1), 3, replace(SAMPLING, pattern=r"\d"))
    assert server.requests[0]["structured_outputs"] == {"regex": r"\d"}
    assert ([reply.text for reply in replies], len(server.requests)) == (["7"] * 3, requests)
    assert caplog.text.count("refuses the field") == 1


@pytest.mark.parametrize(
    ("field", "sent"),
    [
        ("max_completion_tokens", {"max_tokens": 8, "top_p": 1, "seed": 1}),
        ("top_p", {"max_completion_tokens": 8, "seed": 1}),
        ("seed", {"max_completion_tokens": 8, "top_p": 1}),
    ],
)
def test_a_field_that_the_server_names_is_done_without(field, sent):
    with stand_in(lambda asked: fails(422, f"No `{field}`") if field in asked else says("7")) as server:
        assert [reply.text for reply in ask_many(connect(server.url, at_once=1), 2)] == ["7", "7"]
    same = {"model": "big", "messages": [{"role": "user", "content": "hi"}], "temperature": 0.5}
    assert server.requests[2:] == [same | sent]


@pytest.mark.parametrize(("field", "requests"), [("top_p", 1), ("max_completion_tokens or max_tokens", 2)])
def test_a_field_that_changes_the_reply_is_never_dropped(field, requests):
    with stand_in(in_turn(fails(400, f"No {field}"))) as server, pytest.raises(NoReply):
        ask(connect(server.url), replace(SAMPLING, top_p=0.5))
    assert len(server.requests) == requests


@pytest.fixture
def vllm_server(tmp_path):
    from sampling.engines.choice import vllm_device
    from tests.tiny import save_byte_model

    if vllm_device() != "cpu":
        pytest.skip("needs vLLM's CPU build")
    port, log = free_port(), tmp_path / "server.log"
    options = (
        f"--host 127.0.0.1 --port {port} --served-model-name big --dtype float32 --enforce-eager "
        "--max-model-len 128 --kv-cache-memory-bytes 16777216 --gpu-memory-utilization 0.02 --block-size 32 "
        "--distributed-executor-backend uni"
    )
    environment = {
        "VLLM_API_KEY": KEY,
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # or its engine imports everything again
        "OMP_NUM_THREADS": "1",
        "TORCHDYNAMO_DISABLE": "1",
    }
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.launchers.api_server.entry",
        "--model",
        save_byte_model(tmp_path / "model"),
    ]
    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, *options.split()],
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OSError),
            stop=tenacity.stop_after_delay(500),
            wait=tenacity.wait_fixed(0.2),
        ):
            with attempt:
                assert server.poll() is None, log.read_text()[-4000:]
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.slow
def test_vllms_server_takes_our_requests_and_its_faults_are_told_apart(vllm_server, caplog):
    client = connect(vllm_server, timeout=300)
    first, again, other = (ask(client, replace(SAMPLING, temperature=1), seed=seed) for seed in (1, 1, 2))
    assert first.text == again.text != other.text
    assert (len(first.token_ids), first.truncated) == (8, True)
    held = ask(client, SamplingParams(1, 30, pattern="<points>[012]</points>"))
    assert re.fullmatch("<points>[012]</points>", held.text)
    assert not held.truncated
    with pytest.raises(TooLong, match="400"):
        ask(client, replace(SAMPLING, pattern="a"), [Message("user", "a" * 200)])
    assert "refuses the field" not in caplog.text
    with pytest.raises(UsageError, match="401"):
        ask(connect(vllm_server, key="wrong"))
    with pytest.raises(UsageError, match=r"404.*small"):
        ask(connect(vllm_server, model="small"))
