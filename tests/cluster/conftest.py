import pytest

from tests.cluster.jobs import write_job


@pytest.fixture
def job(tmp_path, model_folder):
    """A recipe file, with its data beside it."""
    return write_job(tmp_path, model_folder)
