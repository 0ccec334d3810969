"""The types that recipe keys are made of."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


def _plain_text(text: str) -> str:
    if re.search(r"[\x08\x0c]|\t(ext\w*\{|imes\b|heta\b)|\n(eq|abla)\b|\right\b", text):
        raise ValueError(r"in double quotes, the \b of \boxed and the like are escapes; use single quotes")
    return text


def _not_a_null(text: str) -> str:
    if text.lower() in ("none", "off"):
        raise ValueError("that would be taken as text; write null for none")
    return text


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _with_switches(value: Any) -> Any:
    """Tables that pass through to a library have no types to tell us that `no` means false."""
    if isinstance(value, dict):
        return {key: _with_switches(inner) for key, inner in value.items()}
    switches = {"yes": True, "on": True, "no": False, "off": False}
    return switches.get(value.lower(), value) if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1), AfterValidator(_plain_text)]
OptionalText = Annotated[Text, AfterValidator(_not_a_null)] | None
Table = Annotated[dict[str, Any], AfterValidator(_with_switches)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_not_a_switch)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_switch)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_not_a_switch)]
Share = Annotated[Amount, Field(gt=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,  # a traceback would show a misplaced key
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
