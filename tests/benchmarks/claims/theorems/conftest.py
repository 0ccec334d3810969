import pytest

from benchmarks.claims.theorems.extraction import theorems_in
from benchmarks.claims.theorems.sources import TheoremSource, read_sources
from benchmarks.claims.theorems.types import SkippedSource


@pytest.fixture
def write(tmp_path):
    """Writes files, given by their paths, and returns the folder that they are in."""

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write


@pytest.fixture
def read():
    """The theorems in these paths, and the sources that were skipped."""

    def read(*paths, column=None):
        sources = read_sources([str(path) for path in paths], column)
        results = [theorems_in(source) if isinstance(source, TheoremSource) else source for source in sources]
        skipped = [result for result in results if isinstance(result, SkippedSource)]
        return [theorem for r in results if r not in skipped for theorem in r.theorems], skipped

    return read
