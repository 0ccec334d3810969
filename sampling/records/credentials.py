"""Recognising passwords, tokens and signatures, so that they are neither saved nor printed."""

import re
from typing import Any
from urllib.parse import parse_qsl

HIDDEN = "REDACTED"

# `user:password@`, where the password may hold an unescaped / or @, or a token in place of a user's name.
_URL_LOGIN = re.compile(
    r"(?<=://)[^/\s:@\[]*:(?!\d+/)[^\s@]*@(?:[^/\s@]*@)*|(?:(?<=http://)|(?<=https://))[^/\s@]+@",
    re.IGNORECASE,
)
# Punctuation at the end belongs to the sentence that the URL is in.
_URL_QUERY = re.compile(r"(://[^\s?#]*[?#])([^\s'\"]*[^\s'\".,:;)\]])")
_SIGNING_PARAMETER = re.compile(
    r"sig(nature)?$|token$|key$|secret|pass(word|wd)?$|pwd|credential|auth(orization)?$|jwt|hmac",
    re.IGNORECASE,
)
# Any other parameter with a random value this long is taken for a signature too, unless it names a version.
_SIGNATURE_LENGTH = 32
_VERSION_PARAMETER = re.compile(r"version|^re(f|v|vision)$", re.IGNORECASE)
_API_KEY = re.compile(
    r"(?<![\w/.-])(hf_[A-Za-z0-9]{30,}|sk-(?=[\w-]*[^\W_]{16})[\w-]{32,}|A[KS]IA[0-9A-Z]{16}\b)"
)

# What no name or word has: a long run of characters, or a shorter one that mixes letters and digits.
_RANDOM = re.compile(r"[^\W_]{20}|(?=[^\W_]*\d[^\W\d_]+\d)[^\W_]{8}")

# The tables of a recipe that are passed on to a library or a function, whose keys we cannot know.
_PASS_THROUGH_KEY = re.compile(
    r"(.*\.kwargs|model_args|rollout\.vllm|teacher|judge|writer|reviewer|track\.wandb)\..+"
)
_SECRET_NAME = re.compile(
    r"(.*[._-])?((api|access|secret|private)[_-]?keys?|(hf|hub|api|auth|access|bearer|session|refresh)[_-]?token"
    r"|pass(word|wd)|secret|credentials?|auth(orization)?|cookie)",
    re.IGNORECASE,
)
# A token of a model's vocabulary, its id or a count, as in `answer_token` or `num_experts_per_token`.
_MODEL_TOKEN = re.compile(r"<.*>|\W*([^\W\d]{,12}|\d{1,6})\W*")
_PROMPT_KEY = re.compile(r"((eval|guard)\.benchmarks\..+\.)?prompt\..*")


def hide_secrets(text: str) -> str:
    """Replace the logins and signed queries of URLs, and API keys of well-known shapes, with `HIDDEN`."""
    return _API_KEY.sub(HIDDEN, _hide_signatures(_hide_logins(text)))


def secret_in(text: str) -> str | None:
    """Say what kind of secret `hide_secrets` would find in the text, if any."""
    if _hide_logins(text) != text:
        return "credentials in a URL"
    if _hide_signatures(text) != text:
        return "a signed URL"
    return "an API key" if _API_KEY.search(text) else None


def is_secret(key: str, value: object) -> bool:
    """Return whether the value of a dotted recipe key is a secret as a whole.

    The name usually tells. "Token" and "key" have other meanings too, so there the value decides.
    """
    if isinstance(value, bool) or not isinstance(value, str | int) or not _PASS_THROUGH_KEY.fullmatch(key):
        return False
    name, text = key.rpartition(".")[2].lower(), str(value)
    if _SECRET_NAME.fullmatch(name):
        return True
    if name == "token":
        return not re.fullmatch(r"<.*>|\W*", text)
    if name.endswith("token"):
        return not _MODEL_TOKEN.fullmatch(text)
    return name.endswith("key") and bool(_RANDOM.search(text))


def without_secrets(value: Any, key: str = "") -> Any:
    """Copy a recipe, or the value of its dotted `key`, with `HIDDEN` in place of every secret.

    Prompts stay as they are: the model reads them, and so they are in the samples anyway.
    """
    if isinstance(value, dict):
        return {name: without_secrets(item, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(item, key) for item in value]
    if is_secret(key, value):
        return HIDDEN
    return hide_secrets(value) if isinstance(value, str) and not _PROMPT_KEY.fullmatch(key) else value


def was_hidden(key: str, value: object) -> bool:
    """Return whether `without_secrets` has taken something out of this value of a dotted recipe key."""
    if isinstance(value, list):
        return any(was_hidden(key, item) for item in value)
    marked = isinstance(value, str) and re.search(rf"(^|\s|://|[?#]){HIDDEN}($|\s|@)", value)
    return bool(marked) and not _PROMPT_KEY.fullmatch(key)


def _hide_logins(text: str) -> str:
    return _URL_LOGIN.sub(f"{HIDDEN}@", text)


def _hide_signatures(text: str) -> str:
    """Hide the whole query of a signed URL, since its dates and key names change with each signature."""

    def is_signed(query: str) -> bool:
        return any(
            _SIGNING_PARAMETER.search(name)
            or (
                len(value or name) >= _SIGNATURE_LENGTH
                and _RANDOM.search(value or name)
                and not _VERSION_PARAMETER.search(name)
            )
            for name, value in parse_qsl(query, keep_blank_values=True)
        )

    return _URL_QUERY.sub(lambda url: url[1] + HIDDEN if is_signed(url[2]) else url[0], text)
