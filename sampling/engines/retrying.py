"""Reading an API's failures: how long it asks us to wait, and what of its words may be repeated."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

_HIDDEN = "[key]"
# Of a key: enough not to turn up by chance.
_TELLING = 8


def retry_after(headers: Mapping[str, str]) -> float:
    """Seconds, from a number or an HTTP date. 0 where the server gives neither."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit) and seconds >= 0:
                return seconds
    then, now = (_moment(headers.get(name, "")) for name in ("retry-after", "date"))
    # By the server's own clock, which may not agree with ours.
    return max(0, then - (now or time.time())) if then else 0


def error_without(key: str, message: str) -> str:
    """Without the words that hold a part of the key, since servers shorten and escape what they echo."""
    if not key:
        return message
    parts = {key[start : start + _TELLING] for start in range(max(1, len(key) - _TELLING + 1))}
    words = re.findall(r"\S+", message.replace(key, _HIDDEN))
    return " ".join(_HIDDEN if any(part in word for part in parts) else word for word in words)


def reply_without(key: str, text: str) -> str:
    """A short key, such as a local server's `EMPTY`, is no secret and may be a word of the reply."""
    return text.replace(key, _HIDDEN) if len(key) >= _TELLING else text


def _moment(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed)
    return None
