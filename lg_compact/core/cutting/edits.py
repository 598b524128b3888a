"""Showing one message as its ledger entry says.

The result is a copy that differs only where it must: ids, signatures and other provider fields all stay.
"""

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.cutting.cuts import Pointer, cut_json, cut_text, dumps, share_out, wrapped
from lg_compact.core.cutting.shortening import cleaned, distilled, shorten
from lg_compact.core.history.ledger import Edit
from lg_compact.core.history.messages import (
    Block,
    attachment_in,
    block_text,
    blocks_of,
    calls_of,
    is_call,
    is_media,
    is_reasoning,
    without_inline_thinking,
)


def edited(message: BaseMessage, edit: Edit, pointer: Pointer) -> BaseMessage:
    if edit.rule in ("mask", "repeat"):
        what = "result hidden" if edit.rule == "mask" else f"the same as the later result {edit.same_as}"
        return _with_content(message, pointer.notice(what))
    if edit.rule:
        rule = distilled if edit.rule == "distil" else cleaned
        message = _map_text(message, lambda text: rule(text, pointer))
    if edit.no_reasoning:
        message = _without_reasoning(message, pointer)
    if edit.no_media and not isinstance(message.content, str):
        message = _with_content(message, [_without_media(block, pointer) for block in message.content])
    if edit.chars is not None:
        message = _cut(message, edit.chars, pointer, offsets=edit.rule is None and isinstance(message.content, str))
    return prefixed(message, edit.recalled) if edit.recalled else message


def prefixed(message: BaseMessage, text: str) -> BaseMessage:
    if isinstance(message.content, str):
        return _with_content(message, f"{text}\n\n{message.content}")
    return _with_content(message, [{"type": "text", "text": f"{text}\n\n"}, *message.content])


def _with_content(message: BaseMessage, content: str | list[Block]) -> BaseMessage:
    return message.model_copy(update={"content": content})


def _map_text(message: BaseMessage, change: Callable[[str], str]) -> BaseMessage:
    def changed(block: Block) -> Block:
        text = block_text(block)
        if not text or (new := change(text)) == text:
            return block
        if isinstance(block, str):
            return new
        return {**block, "text": new} if "text" in block else {"type": "text", "text": new}

    content = message.content
    return _with_content(message, change(content) if isinstance(content, str) else [changed(b) for b in content])


def _cut(message: BaseMessage, chars: int, pointer: Pointer, *, offsets: bool) -> BaseMessage:
    sizes = [len(block_text(block)) for block in blocks_of(message)]
    each = share_out(chars, sizes + [len(dumps(call["args"])) for call in calls_of(message)])
    message = _map_text(message, lambda text: shorten(text, each, pointer, offsets=offsets))
    return _with_cut_arguments(message, each, pointer) if isinstance(message, AIMessage) else message


def _with_cut_arguments(message: AIMessage, chars: int, pointer: Pointer) -> AIMessage:
    def cut(arguments: Any) -> Any:
        if len(text := dumps(arguments)) <= chars:
            return arguments
        if isinstance(arguments, str):
            return cut_text(arguments, chars, pointer)
        try:
            return min(arguments, cut_json(arguments, chars, pointer), key=lambda value: len(dumps(value)))
        except RecursionError:
            return wrapped(text, chars, pointer)

    calls = [{**call, "args": cut(call["args"])} for call in message.tool_calls]
    invalid = [{**call, "args": cut(call["args"])} for call in message.invalid_tool_calls]
    arguments = {call["id"]: call["args"] for call in [*calls, *invalid]}
    content = message.content if isinstance(message.content, str) else [_in_step(b, arguments) for b in message.content]
    return message.model_copy(update={"content": content, "tool_calls": calls, "invalid_tool_calls": invalid})


def _in_step(block: Block, arguments: Mapping[Any, Any]) -> Block:
    """A content block that repeats a tool call, with that call's arguments. Some clients send this copy."""
    if (
        isinstance(block, str)
        or not is_call(block)
        or (call_id := block.get("call_id", block.get("id"))) not in arguments
    ):
        return block
    value = arguments[call_id]
    text = value if isinstance(value, str) else dumps(value)
    forms = {"input": value, "args": value, "arguments": text, "partial_json": text}
    return block | {key: form for key, form in forms.items() if key in block}


def _without_media(block: Block, pointer: Pointer) -> Block:
    if isinstance(block, dict) and is_media(block):
        return {"type": "text", "text": pointer.notice(f"{attachment_in(block).label} too large to show")}
    return block


def _without_reasoning(message: BaseMessage, pointer: Pointer) -> BaseMessage:
    provider = str(message.response_metadata.get("model_provider"))

    def required(block: Block) -> bool:
        # OpenAI refuses a message without its reasoning item, and Gemini a call without its thought signature.
        return isinstance(block, dict) and (str(block.get("id")).startswith("rs_") or provider.startswith("google"))

    content: str | list[Block]
    if isinstance(message.content, str):
        content = without_inline_thinking(message).content
    else:
        content = [block for block in message.content if not is_reasoning(block) or required(block)]
    if message.content and not content and not calls_of(message):
        content = pointer.notice("reasoning hidden")
    fields = message.additional_kwargs
    # Emptied, not removed: DeepSeek wants the key on every turn that calls a tool.
    fields = {**fields, "reasoning_content": ""} if "reasoning_content" in fields else fields
    return message.model_copy(update={"content": content, "additional_kwargs": fields})
