"""Telling a report's files from a user's by their contents, so that they need no receipt beside them.

The Markdown and the HTML end with an invisible line that holds the digest of the rest. An edit breaks it.
"""

import hashlib
import re
from pathlib import Path

from sampling.records.outputs import Outputs

_SEALS = {".md": b"\n[retainrl-sha256]: #%s\n", ".html": b"\n<!-- retainrl-sha256 %s -->\n"}
_DIGEST_LENGTH = 64
# The layouts of the files with no seal: the JSON, and the other two as release 0.1.0 wrote them.
_UNSEALED = {
    ".json": rb'\{\n "format": \d+,\n "kind": "(?:report|compare)",\n "title": .*\n  "resamples": .*\n\}\n',
    ".md": rb"# .*\n\nRanges are 95% intervals\.\n.*## Method\n\n[^\n]*\n(?:\n(?:- Digest of [^\n]*\n)+)?",
    ".html": rb'\s*<!doctype html>.*<script type="application/json" id="settings">\{"colours".*</html>\s*',
}


def report_outputs(kind: str, folder: Path) -> Outputs:
    """Return the three files that a "report" or a "compare" writes into the folder."""
    paths = [folder / f"{kind}{suffix}" for suffix in _UNSEALED]
    return Outputs(kind, paths, recognises=_is_as_written, keeps_receipt=False)


def sealed(contents: bytes, suffix: str) -> bytes:
    """Return the contents with the seal that a file of this type gets, if any."""
    if suffix not in _SEALS:
        return contents
    return contents + _SEALS[suffix] % hashlib.sha256(contents).hexdigest().encode()


def _is_as_written(path: Path) -> bool:
    contents = path.read_bytes()
    if seal := _SEALS.get(path.suffix):
        body = contents[: -len(seal % bytes(_DIGEST_LENGTH))]
        if sealed(body, path.suffix) == contents:
            return True
    return bool(re.fullmatch(_UNSEALED[path.suffix], contents, re.DOTALL))
