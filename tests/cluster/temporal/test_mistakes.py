"""What eval, infer and serve refuse before Ray starts."""

import socket

import pytest

from cluster import cli
from cluster.launch import session as runtime
from tests.cluster.jobs import FORMAT_1
from tests.foreign_checkpoints import save_adapter, save_trl_steps
from tests.tiny import save_tiny_model

INFER = "infer trl --data heldout.jsonl --out out.jsonl"
EVAL = "--data heldout.jsonl --out out"


@pytest.fixture
def refusal(job, monkeypatch, capsys):
    monkeypatch.chdir(job.parent)
    monkeypatch.setattr(runtime, "_connected", lambda: pytest.fail("Ray was started"))
    save_trl_steps("trl", [20, 100])

    def run(command):
        monkeypatch.setattr("sys.argv", ["retainrl", *command.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert stop.value.code == 2
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (f"{INFER} -t 3", "-t 3 is larger than the pool: trl has 2 checkpoint(s), step-20, step-100."),
        (f"{INFER} -k 0", "k of at least 1"),
        (f"{INFER} -k 99999", "limit of 4096"),
        (f"{INFER} --select best", "--scorer"),
        (f"{INFER} --select best --scorer logprob --early-stop", "Only a majority"),
        (f"{INFER} -t 2 --weights 1,2,3", "3 weights for t = 2"),
        (f"{INFER} eval.temprature=1", "Did you mean eval.temperature?"),
        (f"{INFER} eval.max_new_tokens=5000", "Lower eval.max_new_tokens"),
        ("infer trl --data heldout.jsonl --out heldout.jsonl", "Choose another --out"),
        ("infer trl --data missing.jsonl --out out.jsonl", "missing.jsonl"),
        (f"{INFER} --fit nowhere", "nowhere"),
        (f"{INFER} --fit {FORMAT_1}", "none from step-100, step-20"),
        (f"{INFER} data.grader=sums", "Error: data.grader cannot be 'sums'"),
        ("score heldout.jsonl --scorer none/such --out train.jsonl/out.csv", "Cannot write"),
        ("eval trl --data heldout.jsonl other/heldout.csv --out out", "both be called heldout"),
        ("eval trl --out out", "--data"),
        ("eval trl --data heldout.jsonl --out s4://bucket/out", "Cannot open s4://bucket/out"),
        ("infer trl --data heldout.jsonl --out memory://out.jsonl", "only a bucket"),
        (f"eval trl {EVAL} -n 0", "eval.samples"),
        (f"eval trl {EVAL} cluster.tensor_parallel=3", "cannot be split that way"),
        (f"{INFER} cluster.tensor_parallel=2 rollout.engine=transformers", "cannot split a model"),
        (f"eval ./nowhere {EVAL}", "no folder"),
        (f"eval trl --data heldout.jsonl --out {FORMAT_1}", "written by `retainrl train`"),
        ("serve trl --host 0.0.0.0", "needs an API key"),
        ("serve trl --max-context 5000", "holds 1024"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(refusal, command, said):
    assert said in refusal(command)


def test_a_half_written_checkpoint_is_named(refusal, tmp_path):
    weights = tmp_path / "trl/checkpoint-100/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    assert "checkpoint-100" in refusal(INFER)
    assert "checkpoint-100" in refusal(f"eval trl {EVAL}")


def test_an_adapter_for_another_base_model_is_named(refusal, model_folder, tmp_path):
    save_adapter("lora", save_tiny_model(tmp_path / "wide", hidden_size=96))
    assert "another base model" in refusal(f"eval lora {EVAL} --base {model_folder}")


def test_a_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Change --host or --port" in refusal(f"serve trl --port {taken.getsockname()[1]}")
