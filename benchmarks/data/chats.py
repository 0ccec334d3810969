"""Rewriting the chats and tools that data sets hold into the one form that chat templates take."""

import sys
from collections.abc import Mapping
from typing import Any

from benchmarks.data.cells import CellError, is_blank, read_nested

# ShareGPT's speakers, and OpenAI's older and newer names for ours.
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "developer": "system",
    "function": "tool",
    "function_response": "tool",
    "observation": "tool",
}
# What chat templates read besides a message's role, content and calls. Other keys are a data set's labels.
_TEMPLATE_KEYS = ("name", "tool_call_id", "reasoning_content", "thinking")
_PLAIN_KEYS = {"role", "content", "from", "value"}


def standard_chat(value: Any) -> Any:
    """Return a chat with OpenAI's roles, text for content and objects for the arguments of calls.

    A value that is no chat is returned as it is, and so is a message that cannot be understood.
    """
    if not isinstance(value, list) or not value or not all(isinstance(turn, dict) for turn in value):
        return value
    return [standard_message(turn) for turn in value]


def standard_message(turn: dict[str, Any]) -> dict[str, Any]:
    """Return one message in the form of `standard_chat`, or as it is if it names no role."""
    role, content = turn.get("role") or turn.get("from"), turn.get("content", turn.get("value"))
    if not isinstance(role, str):
        return turn
    role = sys.intern(_ROLES.get(role.lower(), role.lower()))  # a large file has the same few, over and over
    calls = turn.get("tool_calls") or turn.get("function_call")
    if role == "function_call":  # ShareGPT's, which holds the call as its text
        role, content, calls = "assistant", None, content
    message = {"role": role, "content": "" if content is None and calls else _joined_parts(content)}
    if calls := read_nested(calls):
        message["tool_calls"] = [
            _standard_call(call) for call in (calls if isinstance(calls, list) else [calls])
        ]
    if turn.keys() <= _PLAIN_KEYS:
        return message
    turn = turn | {"reasoning_content": turn.get("reasoning_content") or turn.get("reasoning")}
    return message | {key: turn[key] for key in _TEMPLATE_KEYS if not is_blank(turn.get(key))}


def with_reasoning(message: Mapping[str, Any]) -> Any:
    """Return an assistant's message as one text, with any reasoning that it keeps apart from its content."""
    reasoning, content = message.get("reasoning_content") or message.get("thinking"), message["content"]
    if not isinstance(reasoning, str) or not isinstance(content, str) or "</think>" in content:
        return content
    return f"<think>\n{reasoning.strip()}\n</think>\n\n{content}"


def read_tools(value: Any) -> tuple[dict[str, Any], ...]:
    """Return a row's tools as OpenAI's function schemas. They may be saved as text, and lack the wrapper."""
    tools = read_nested(value.strip() if isinstance(value, str) else value)
    if is_blank(tools):
        return ()
    schemas = [read_nested(tool) for tool in (tools if isinstance(tools, list) else [tools])]
    if not all(isinstance(schema, dict) for schema in schemas):
        raise CellError(
            f"the tools are {str(value)[:60]}. Write a list of JSON schemas, or set data.columns.tools=null."
        )
    return tuple(
        {"type": "function", "function": schema} if "name" in schema else schema for schema in schemas
    )


def without_nulls(value: Any) -> Any:
    """Return the value without null keys, at any depth.

    Arrow gives every object in a column the keys of all the others.
    """
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [without_nulls(inner) for inner in value] if isinstance(value, list) else value


def _joined_parts(content: Any) -> Any:
    """Join content that comes in parts by line breaks, as vLLM does, if every part is text."""
    if not isinstance(content, list):
        return content
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    return "\n".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else content


def _standard_call(call: Any) -> Any:
    """Return a tool call with OpenAI's wrapper, and with an object for its arguments."""
    if not isinstance(call, dict):
        return call
    wrapper, function = (call, call["function"]) if isinstance(call.get("function"), dict) else ({}, call)
    arguments = read_nested(function.get("arguments")) or {}
    return {"type": "function", **wrapper, "function": {**function, "arguments": arguments}}
