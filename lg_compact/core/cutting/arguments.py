"""Shorten the arguments of a tool call that the model has already made.

Models imitate their earlier calls, and have written a cut file back to disk, notice and all. So a shortened argument
goes under another name: `content` becomes `content_excerpt`. It no longer passes for the file's text, and a call that
copies it lacks the real argument, which the tool's schema refuses.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from lg_compact.core.cutting.cuts import Pointer, cut_text, excerpt_object
from lg_compact.core.cutting.json_values import cut_json
from lg_compact.core.history.messages import Block, is_call, provider_call_ids, to_json

EXCERPT_SUFFIX = "_excerpt"

_MIN_CHARS_TO_CUT = 80  # shorter arguments take no more room than the notice that would replace them


def with_cut_arguments(message: AIMessage, chars: int, pointer: Pointer) -> AIMessage:
    """Return the reply with each call's arguments cut to `chars`. Calls of a provider's own kinds stay whole."""
    whole = provider_call_ids(message)

    def cut_call(call: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the call with its arguments cut, unless it is of a provider's own kind."""
        return call if call["id"] in whole else {**call, "args": _cut_arguments(call["args"], chars, pointer)}

    calls = list(map(cut_call, message.tool_calls))
    invalid = list(map(cut_call, message.invalid_tool_calls))
    arguments = {call["id"]: call["args"] for call in [*calls, *invalid] if call["id"] not in whole}
    content = message.content
    if not isinstance(content, str):
        content = [_with_arguments(block, arguments) for block in content]
    return message.model_copy(update={"content": content, "tool_calls": calls, "invalid_tool_calls": invalid})


def _cut_arguments(arguments: Any, chars: int, pointer: Pointer) -> Any:
    """Cut one call's arguments to `chars` of JSON. Those of an invalid call are a string, and are cut as text.

    Shortened ones get the excerpt suffix. Arguments that are short, or that a cut would not shrink, stay whole.
    """
    text = to_json(arguments)
    if len(text) <= max(chars, _MIN_CHARS_TO_CUT):
        return arguments
    if isinstance(arguments, str):
        return cut_text(arguments, chars, pointer)
    try:
        shorter = _with_excerpt_names(cut_json(arguments, chars, pointer), arguments)
        excess = len(to_json(shorter)) - chars
        if excess > 0:
            room = max(0, chars - excess - len(EXCERPT_SUFFIX))
            shorter = _with_excerpt_names(cut_json(arguments, room, pointer), arguments)
    except RecursionError:
        return excerpt_object(text, chars, pointer)
    return shorter if len(to_json(shorter)) < len(text) else arguments


def _with_excerpt_names(shorter: dict[str, Any], whole: Mapping[str, Any]) -> dict[str, Any]:
    """Add the excerpt suffix to the name of each argument that was shortened."""
    changed = {name for name, value in shorter.items() if whole.get(name, value) != value}
    return {f"{name}{EXCERPT_SUFFIX}" if name in changed else name: value for name, value in shorter.items()}


def _with_arguments(block: Block, arguments: Mapping[Any, Any]) -> Block:
    """Return a block that repeats a tool call with that call's new `arguments`, which are given by call id.

    Some clients send this copy. Any other block is returned as it is.
    """
    if isinstance(block, str) or not is_call(block):
        return block
    call_id = block.get("call_id", block.get("id"))
    if call_id not in arguments:
        return block
    value = arguments[call_id]
    text = value if isinstance(value, str) else to_json(value)
    forms = {"input": value, "args": value, "arguments": text, "partial_json": text}
    return block | {key: form for key, form in forms.items() if key in block}
