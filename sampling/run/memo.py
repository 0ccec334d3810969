"""Results that are costly to get again, such as a model's replies, kept by all that they depend on."""

import hashlib
import json
from pathlib import Path
from typing import Any

from sampling.run.files import write_whole


class ResponseCache:
    """A JSON file for each result, whole or absent, so a job that is killed keeps what it had finished."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: object) -> Any:
        """None where there is no result. A key is anything that JSON can hold, and is kept only as a hash."""
        try:
            return json.loads(self._file(key).read_bytes())
        except (FileNotFoundError, ValueError):  # a damaged result is got again
            return None

    def put(self, key: object, result: object) -> None:
        write_whole(self._file(key), json.dumps(result).encode())

    def _file(self, key: object) -> Path:
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return self._folder / digest[:2] / f"{digest[2:32]}.json"
