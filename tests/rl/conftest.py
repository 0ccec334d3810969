import pytest

from tests.rl.ranks import group


@pytest.fixture(scope="session")
def one_rank():
    with group(1) as run:
        yield run


@pytest.fixture(scope="session")
def two_ranks():
    with group(2) as run:
        yield run
