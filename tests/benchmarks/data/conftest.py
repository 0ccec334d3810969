import json

import pytest

from benchmarks.data import read_problems


@pytest.fixture
def save(tmp_path):
    """Writes rows as JSON lines, or text or bytes as they are."""

    def save(content, name="p.jsonl"):
        if isinstance(content, list):
            content = "\n".join(map(json.dumps, content))
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def read(save):
    return lambda content, name="p.jsonl", **options: read_problems(save(content, name), **options)
