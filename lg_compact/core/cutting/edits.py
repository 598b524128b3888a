"""Apply a ledger's edit to one message.

The result is a copy that differs only where it must: ids, signatures and other provider fields all stay.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from lg_compact.core.cutting.arguments import with_cut_arguments
from lg_compact.core.cutting.cuts import Pointer, share_out
from lg_compact.core.cutting.lines import END_SHARE
from lg_compact.core.cutting.provider_blocks import provider_block_chars, without_provider_blocks
from lg_compact.core.cutting.shortening import distilled, shorten, without_terminal_noise
from lg_compact.core.history.ledger import Edit
from lg_compact.core.history.messages import (
    Block,
    attachment_in,
    block_text,
    blocks_of,
    calls_of,
    is_custom_output,
    is_media,
    is_provider_block,
    is_reasoning,
    is_screenshot,
    is_text,
    text_of,
    to_json,
    unwrapped,
    without_inline_thinking,
)

# A few blocks are separate things, such as a document and a question about it. More are the rows of one list.
_MAX_BLOCKS_CUT_APART = 4
# Someone who pastes a log or a file says what they want before it or after it.
_END_SHARE_OF_SPEECH = 0.35
_BLANK_IMAGE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
)


def edited(message: BaseMessage, edit: Edit, pointer: Pointer) -> BaseMessage:
    """Return the message as the view shows it under this edit."""
    if is_screenshot(message):
        return _blank_screenshot(message) if edit.no_media else message
    if edit.rule in ("mask", "repeat"):
        what = "result hidden" if edit.rule == "mask" else f"the same as the later result {edit.same_as}"
        return _replace_result(message, pointer.notice(what))
    if edit.page:
        message = _with_content(message, edit.page)
    original = message
    if edit.rule:
        rule = distilled if edit.rule == "distil" else without_terminal_noise
        message = _map_text(message, lambda text: rule(text, pointer))
    if edit.no_reasoning:
        message = _without_reasoning(message, pointer)
    if edit.chars is not None:
        # Offsets count characters of the original, so they hold only while nothing else has changed its text.
        message = _cut_message(message, edit.chars, pointer, offsets=text_of(message) == text_of(original))
    if edit.no_media:
        message = _without_media(message, pointer)
    return prefixed(message, edit.recalled) if edit.recalled else message


def prefixed(message: BaseMessage, text: str) -> BaseMessage:
    """Return the message with a paragraph of text before its content."""
    if isinstance(message.content, str):
        return _with_content(message, f"{text}\n\n{message.content}")
    return _with_content(message, [{"type": "text", "text": f"{text}\n\n"}, *message.content])


def _with_content(message: BaseMessage, content: str | list[Block]) -> BaseMessage:
    return message.model_copy(update={"content": content})


def _with_text(block: Block, text: str) -> Block:
    """Return a content block with its text replaced, in whichever field its format keeps text."""
    if isinstance(block, str):
        return text
    if unwrapped(block) is not block:
        return {**block, "value": _with_text(block["value"], text)}
    if is_custom_output(block):
        return {**block, "output": text}
    return {**block, "text": text} if "text" in block else {"type": "text", "text": text}


def _replace_result(result: BaseMessage, text: str) -> BaseMessage:
    """Replace a result's content with a text, inside the wrapper that an OpenAI custom tool needs."""
    wrappers = [_with_text(block, text) for block in blocks_of(result) if is_custom_output(block)]
    return _with_content(result, wrappers[:1] or text)


def _map_text(message: BaseMessage, change: Callable[[str], str]) -> BaseMessage:
    """Return the message with `change` applied to each of its texts."""
    if isinstance(message.content, str):
        return _with_content(message, change(message.content))
    blocks = blocks_of(message)
    for at, block in enumerate(blocks):
        if is_text(block):
            text = block_text(block)
            changed = change(text)
            blocks[at] = block if changed == text else _with_text(block, changed)
    return _with_content(message, blocks)


def _cut_message(message: BaseMessage, chars: int, pointer: Pointer, *, offsets: bool) -> BaseMessage:
    """Cut a message to `chars`, shared among its texts and its calls' arguments.

    A provider's own blocks are kept whole, or removed if they alone exceed `chars`. Except in a reply, many text blocks
    are joined first.
    """
    arguments = [len(to_json(call["args"])) for call in calls_of(message)]
    blocks = blocks_of(message)
    provider_chars = sum(map(provider_block_chars, blocks))
    room = chars - provider_chars if provider_chars <= chars else chars
    # A reply keeps its blocks, since each may be an item with an id or a signature of its own.
    if not isinstance(message, AIMessage) and sum(_text_sizes(blocks)) > room:
        blocks = _join_text_blocks(blocks)
    sizes = _text_sizes(blocks) + arguments
    each = share_out(room, sizes)
    ends = END_SHARE if isinstance(message, ToolMessage) else _END_SHARE_OF_SPEECH
    start = 0
    for at, block in enumerate(blocks):
        text = block_text(block)
        if is_text(block) and len(text) > each:
            shorter = shorten(text, each, replace(pointer, start=start), offsets=offsets, ends=ends)
            blocks[at] = _with_text(block, shorter)
        start += len(text) + 1 if text else 0

    content = block_text(blocks[0]) if isinstance(message.content, str) else blocks
    message = _with_content(message, content)
    if isinstance(message, AIMessage):
        message = with_cut_arguments(message, each, pointer)
    if provider_chars > chars:
        message = without_provider_blocks(message, pointer, chars - sum(sizes))
    return message


def _text_sizes(blocks: list[Block]) -> list[int]:
    """Return the length in characters of each text block, skipping the other blocks."""
    return [len(block_text(block)) for block in blocks if is_text(block)]


def _join_text_blocks(blocks: list[Block]) -> list[Block]:
    """Join each run of text blocks into one, if the message has many."""
    if sum(map(is_text, blocks)) <= _MAX_BLOCKS_CUT_APART:
        return blocks
    joined: list[Block] = []
    for are_text, group in groupby(blocks, is_text):
        run = list(group)
        if are_text:
            # The last is the one that may carry a cache marker.
            run = [_with_text(run[-1], "\n".join(filter(None, map(block_text, run))))]
        joined += run
    return joined


def _without_media(message: BaseMessage, pointer: Pointer) -> BaseMessage:
    """Replace each attachment with a notice.

    If one is a provider's own block, all of the provider's removable blocks leave with it.
    """

    def notice_for_media(block: Block) -> Block:
        """Return a "not shown" notice in place of a media block, and any other block as it is."""
        if isinstance(block, dict) and is_media(block):
            return {"type": "text", "text": pointer.notice(f"{attachment_in(block).label} not shown")}
        return block

    if isinstance(message.content, str):
        return message
    if any(is_media(block) and is_provider_block(block) for block in message.content):
        message = without_provider_blocks(message, pointer)
    return _with_content(message, list(map(notice_for_media, blocks_of(message))))


def _blank_screenshot(result: BaseMessage) -> BaseMessage:
    """Replace a computer-use screenshot with a blank image, since OpenAI accepts no text in its place."""

    def with_blank_image(block: Block) -> Block:
        fields = unwrapped(block)
        if fields.get("type") == "computer_call_output":
            output = {"type": "computer_screenshot", "image_url": _BLANK_IMAGE}
            return {"type": "non_standard", "value": {**fields, "output": output}}
        return {"type": "input_image", "image_url": _BLANK_IMAGE} if is_media(block) else block

    return _with_content(result, list(map(with_blank_image, blocks_of(result))))


def _without_reasoning(message: BaseMessage, pointer: Pointer) -> BaseMessage:
    """Remove a reply's reasoning, except what its provider requires back.

    A reply that would be left empty gets a notice instead.
    """
    provider = str(message.response_metadata.get("model_provider"))

    def is_required_by_provider(block: Block) -> bool:
        """Return whether the provider would refuse the reply without this reasoning block."""
        # OpenAI refuses a message without its reasoning item, and Gemini a call without its thought signature.
        return isinstance(block, dict) and (str(block.get("id")).startswith("rs_") or provider.startswith("google"))

    content: str | list[Block]
    if isinstance(message.content, str):
        content = without_inline_thinking(message).content
    else:
        content = [block for block in message.content if not is_reasoning(block) or is_required_by_provider(block)]
    if message.content and not content and not calls_of(message):
        content = pointer.notice("reasoning hidden")
    fields = message.additional_kwargs
    if "reasoning_content" in fields:
        # Emptied, not removed: DeepSeek wants the key on every turn that calls a tool.
        fields = {**fields, "reasoning_content": ""}
    return message.model_copy(update={"content": content, "additional_kwargs": fields})
