"""Models that a job asks for text and does not train: a teacher, a judge, a writer or a reviewer."""

import re
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator

from cluster.recipes.fields import Amount, Count, Section, Share, Text, Whole

# A mistake in one of these may be a key in the wrong place, so no message repeats it.
SENSITIVE = ("url", "api_key_env")


def _address(url: str) -> str:
    """A recipe is saved and shown, so credentials are kept out of it and not just out of messages."""
    if not re.match(r"https?://[^/]", url):
        raise ValueError("it should begin with https://")
    if "@" in url or any(name != "api-version" for name, _ in parse_qsl(url.partition("?")[2], True)):
        raise ValueError("it should hold no credentials and no query; give api_key_env for a key")
    try:
        usable = urlsplit(url).hostname and urlsplit(url).port != 0 and not re.search(r"\s", url)
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("it should have a host, and a port only as a number, as in https://host:8000/v1")
    return url


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("it should be the name of an environment variable, and not the key itself")
    return name


class ModelClient(Section):
    model: Text
    """A [SOURCE](sources.md), whose last checkpoint is run here, or a name at `url`."""
    url: Annotated[Text, AfterValidator(_address)] | None = None
    """An [OpenAI-compatible API](brokenarxiv.md#endpoints), such as `https://host/v1`."""
    api_key_env: Annotated[Text, AfterValidator(_variable)] | None = None
    """The environment variable that holds its key."""
    timeout: Count = 3600
    """Seconds to wait for one reply from `url`."""
    retries: Whole = 5
    """Further tries of a request to `url` that fails."""
    at_once: Count = 32
    """The most requests that `url` has at a time."""


class Judge(ModelClient):
    prompt: Text | None = None
    """A file with the [judge's prompt](brokenarxiv.md#the-judge). With ours, results are unofficial."""
    max_new_tokens: Count = 2048
    """For the judge's reply. One that shows its reasoning first needs more."""
    temperature: Amount = 0
    """Of the first try. A reply with no points in it is drawn again at 0.6 or more."""
    top_p: Share = 1
    """Nucleus sampling."""
