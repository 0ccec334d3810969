"""An engine is added as the manual says, with one file and one line, to a copy of the source."""

import json
import os
import shutil
import sys

import pytest

from sampling.run.directory import RunDirectory
from tests.cluster.jobs import CHECKOUT, retainrl, write_job

ENGINE_FILE = '''\
from dataclasses import replace

from sampling.engines.transformers_engine import TransformersEngine


class SignedEngine(TransformersEngine):
    """Ends the text of every completion with a signature."""

    def step(self):
        finished = super().step()
        return {id_: replace(done, text=done.text + " [signed]") for id_, done in finished.items()}
'''
ENGINE_LINE = '    "signed": EngineEntry("sampling.engines.signed_engine:SignedEngine"),\n'

SAMPLE_ONCE = """
import sys
from pathlib import Path

from cluster.recipes.files import load_recipe

recipe = load_recipe(Path("tiny.yaml"), ["rollout.engine=signed"])
assert "torch" not in sys.modules

import numpy as np
import pytest

from sampling.engines.choice import EngineSpec, check_tensor_parallel, choose_engine
from sampling.engines.scheduler import POLICY, EngineScheduler
from sampling.models import ModelSource
from sampling.records.errors import UsageError
from sampling.types import GenerationRequest, SamplingParams

model = ModelSource(recipe.model)
name, _ = choose_engine(recipe.rollout.engine, "cpu", model.config())
with pytest.raises(UsageError, match="signed"):
    check_tensor_parallel(name, model.config(), 2)
request = GenerationRequest(0, np.array([0, 9], np.int32), 0, 0, SamplingParams(1, 4))
scheduler = EngineScheduler(EngineSpec(name, model, "cpu", 16).start())
print(scheduler.advance([(POLICY, request)], [], [], float("inf")).finished[0].text)
"""


@pytest.fixture
def python(tmp_path, model_folder):
    """Runs Python beside a tiny job, with the extended source in place of the checkout's."""
    for package in ("actors", "benchmarks", "cluster", "rewards", "rl", "sampling"):
        shutil.copytree(CHECKOUT / package, tmp_path / "extended" / package)
    engines = tmp_path / "extended/sampling/engines"
    (engines / "signed_engine.py").write_text(ENGINE_FILE)
    registry = engines / "registry.py"
    registry.write_text(registry.read_text().replace("ENGINES = {\n", "ENGINES = {\n" + ENGINE_LINE))
    write_job(tmp_path, model_folder)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "extended")}
    return lambda *arguments: retainrl(*arguments, program=[sys.executable], cwd=tmp_path, env=environment)


def test_a_recipe_names_the_new_engine_without_importing_torch_and_it_samples(python):
    assert python("-c", SAMPLE_ONCE).stdout.endswith(" [signed]\n")


@pytest.mark.slow
@pytest.mark.thorough
def test_training_and_evaluation_sample_with_the_new_engine(python, tmp_path):
    python("-m", "cluster", "train", "tiny.yaml", "out=run", "train.steps=2", "rollout.engine=signed")
    assert json.loads((tmp_path / "run/run.json").read_text())["engine"] == "signed"
    python("-m", "cluster", "eval", "run", "--data", "train.jsonl", "--out", "eval", "rollout.engine=signed")
    for folder in ("run", "eval"):
        completions = RunDirectory(tmp_path / folder).samples()["completion"].to_pylist()
        assert {completion[-8:] for completion in completions} == {"[signed]"}
