import pytest

from tests.rl.ranks import group


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A lone rank takes the GPU where there is one."""
    for item in items:
        if "one_rank" in item.fixturenames and "two_ranks" not in item.fixturenames:
            item.add_marker("gpu")


@pytest.fixture(scope="session")
def one_rank():
    with group(1) as run:
        yield run


@pytest.fixture(scope="session")
def two_ranks():
    with group(2) as run:
        yield run
