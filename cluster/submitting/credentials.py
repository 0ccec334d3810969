"""Refusing secrets, since Ray keeps a job's command and files and shows the command to all of its clients."""

import os
import re

from sampling.records.errors import UsageError

_KEY = re.compile(
    r"--api[-_]key|(.*\.kwargs|model_args|rollout\.vllm|teacher|track\.wandb)\.(.*\.)?"
    r"((hf_|access_|auth_|use_auth_|session_)?token|(.*[_-])?(api[_-]?key|password|secret(_access)?(_key)?))",
    re.IGNORECASE,
)
_SHAPES = {
    "credentials in a URL": re.compile(r"://[^/\s@]*:[^/\s@]*@|https?://[^/\s@]+@"),
    "a signed URL": re.compile(r"://\S*[?&]([\w-]*(signature|token)|sig|(api[_-]?)?key)=", re.IGNORECASE),
    "an API key": re.compile(r"(?<![\w/.-])(hf_[A-Za-z0-9]{30,}|sk-[\w-]{32,}|A[KS]IA[0-9A-Z]{16}\b)"),
}
_VARIABLE = re.compile(r".*(TOKEN|API_KEY|ACCESS_KEY|SECRET|PASSWORD)")
_SHORTEST_VALUE = 12  # shorter ones would turn up by chance


def refuse_secret(place: str, text: str) -> None:
    """`place` is an option or a recipe key, and `text` its value, which the message never repeats."""
    found = ["a secret"] if _KEY.fullmatch(place) else []
    found += [name for name, shape in _SHAPES.items() if shape.search(text)]
    found += [
        f"the value of {name}"
        for name, value in os.environ.items()
        if _VARIABLE.fullmatch(name) and len(value) >= _SHORTEST_VALUE and value in text
    ]
    if found:
        raise UsageError(
            f"{place} holds {found[0]}, which Ray would keep and show to its other users. Leave it out, and "
            "set it in the nodes' environment, as HF_TOKEN, RETAINRL_API_KEY or AWS_SECRET_ACCESS_KEY are."
        )
