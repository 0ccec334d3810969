"""Refusing secrets, since Ray keeps a job's command and files and shows the command to all of its clients."""

import os
import re

from sampling.records.credentials import is_secret, secret_in
from sampling.records.errors import UsageError

_VARIABLE = re.compile(r".*(TOKEN|API_KEY|ACCESS_KEY|SECRET|PASSWORD)")
_SHORTEST_VALUE = 12  # shorter ones would turn up by chance


def refuse_secret(place: str, value: object) -> None:
    """`place` is an option or a recipe key. The message never repeats its value."""
    text = str(value)
    found = ["a secret"] if place in ("--api-key", "--api_key") or is_secret(place, value) else []
    found += filter(None, [secret_in(text)])
    found += [
        f"the value of {name}"
        for name, secret in os.environ.items()
        if _VARIABLE.fullmatch(name) and len(secret) >= _SHORTEST_VALUE and secret in text
    ]
    if found:
        raise UsageError(
            f"{place} holds {found[0]}, which Ray would keep and show to its other users. Leave it out, and "
            "set it in the nodes' environment, as HF_TOKEN, RETAINRL_API_KEY or AWS_SECRET_ACCESS_KEY are."
        )
