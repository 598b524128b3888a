"""Remove a provider's own blocks from a message, so that the provider still accepts the rest.

Such a block is never cut. In a reply they leave together, with the reasoning that led to them and the citations that
point into them. A block stays if its partner is in another message, and so does a compaction block.
"""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.cutting.cuts import Pointer
from lg_compact.core.history.messages import (
    Block,
    block_text,
    blocks_of,
    is_provider_block,
    is_provider_compaction,
    unwrapped,
)
from lg_compact.core.history.partners import detached, needs, offers
from lg_compact.core.history.sealed import unsealed

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call")
# Later messages answer these, or call the tools that they bring.
_NEEDED_LATER = ("mcp_approval_request", "mcp_approval_response", "tool_addition", "tool_removal", "tool_reference")
_CHARS_PER_TOKEN = 4


def provider_block_chars(block: Block) -> int:
    """Return a provider block's size in characters, with its ciphertext. Any other block gives 0."""
    if isinstance(block, str) or not is_provider_block(block):
        return 0
    return len(block_text(block)) + _CHARS_PER_TOKEN * unsealed(block)[1]


def without_provider_blocks(message: BaseMessage, pointer: Pointer, room: int = 0) -> BaseMessage:
    """Replace a message's removable provider blocks with one notice.

    A reply also loses the reasoning and citations that depend on them. In any other message, the first blocks stay as
    long as they fit in `room` characters.
    """
    blocks = blocks_of(message)
    leaving = [at for at in range(len(blocks)) if _is_removable(blocks, at)]
    if not isinstance(message, AIMessage):
        while leaving and provider_block_chars(blocks[leaving[0]]) <= room:
            room -= provider_block_chars(blocks[leaving.pop(0)])
    if not leaving:
        return message
    kinds = dict.fromkeys(str(unwrapped(blocks[at]).get("type"))[:40] for at in leaving)
    notice = pointer.notice(f"{', '.join(list(kinds)[:3])} not shown")
    kept: dict[int, Block] = {at: block for at, block in enumerate(blocks) if at not in leaving}
    if isinstance(message, AIMessage):
        kept = detached(kept, message)
    kept[leaving[0]] = {"type": "text", "text": notice}
    return message.model_copy(update={"content": [kept[at] for at in sorted(kept)]})


def _is_removable(blocks: Sequence[Block], at: int) -> bool:
    """Return whether a block is a provider's own, and can be removed without breaking a pair or a later message.

    A compaction block never can.
    """
    block = unwrapped(blocks[at])
    if not is_provider_block(blocks[at]) or is_provider_compaction(block) or block.get("type") in _NEEDED_LATER:
        return False
    link = _server_call_id(block)
    # An approved call stays, or else OpenAI would take the approval for a new one.
    pair = [other for other in blocks if link and _server_call_id(unwrapped(other)) == link] or [block]
    if not set().union(*map(needs, pair)) <= set().union(*map(offers, blocks)):
        return False
    if not link:
        return True
    others = [unwrapped(other) for other in (*blocks[:at], *blocks[at + 1 :])]
    # Gemini's results do not name their call.
    unnamed = any(other.get("type") == "server_tool_result" and not _server_call_id(other) for other in others)
    return unnamed or link in map(_server_call_id, others)


def _server_call_id(block: dict[str, Any]) -> object:
    """Return the id that a server tool's call shares with its result, or None if the block has no such id."""
    if block.get("type") in _SERVER_CALLS:
        return block.get("id")
    return block.get("tool_use_id") or block.get("tool_call_id") or block.get("call_id")
