import shutil

import pytest

from tests.foreign_checkpoints import save_adapter_steps, save_trl_steps


@pytest.fixture(scope="session")
def _saved_once(tmp_path_factory, model_folder):
    folder = tmp_path_factory.mktemp("trainers")
    save_trl_steps(folder / "trl", [2, 10, 100])
    save_adapter_steps(folder / "lora", model_folder, [1, 2, 3])
    return folder


@pytest.fixture
def trl(_saved_once, tmp_path):
    """Whole models at steps 2, 10 and 100, which the test may damage."""
    return shutil.copytree(_saved_once / "trl", tmp_path / "trl")


@pytest.fixture
def lora(_saved_once, tmp_path):
    """Adapters of `model_folder` at steps 1, 2 and 3."""
    return shutil.copytree(_saved_once / "lora", tmp_path / "lora")
