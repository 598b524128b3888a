"""Blocks that depend on an earlier message, and what becomes of them when that message has left the view.

A server tool's result can come replies after its call, an approval answers a request, and a citation points into a
document or a search. A provider refuses each of them alone, on this call and on every later one, so they leave too.
An exchange that the newest messages go on with stays, or the provider would never finish it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from lg_compact.core.history.messages import (
    Block,
    block_text,
    blocks_of,
    is_call,
    is_provider_block,
    is_reasoning,
    is_text,
    unwrapped,
)

_DOCUMENT_TYPES = ("document", "file", "text-plain")
_ORPHAN_NOTICE = "[… a server tool's block is not shown, because what it answers has left the view …]"


def without_orphans(messages: Iterable[BaseMessage]) -> Iterator[BaseMessage]:
    earlier = _Earlier()
    for message in messages:
        earlier.has_gap = earlier.has_gap or _is_memory(message)
        yield message if isinstance(message.content, str) else earlier.read(message)


def _is_memory(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) and "".join(map(block_text, blocks_of(message)[:1])).startswith("<memory>")


def needs(block: Block) -> set[str]:
    """The ids of the blocks that must come before this one."""
    fields = _with_extras(unwrapped(block))
    ids = [fields.get(key) for key in ("tool_use_id", "tool_call_id", "approval_request_id")]
    if str(fields.get("type")).endswith("_output"):
        ids.append(fields.get("call_id"))
    ids.append(_program_behind(block))
    return {each for each in ids if each and isinstance(each, str)}


def offers(block: Block) -> set[str]:
    """The ids by which later blocks know this one."""
    fields = unwrapped(block)
    return {fields[key] for key in ("id", "call_id") if isinstance(fields.get(key), str)}


def exchange_start(messages: Sequence[BaseMessage], earliest: int, start: int) -> int:
    """The first position, from `earliest` on, that the messages from `start` on cannot do without."""
    blocks = [block for message in messages[start:] if message.type != "tool" for block in blocks_of(message)]
    missing = set().union(*map(needs, blocks)) - set().union(*map(offers, blocks))
    for position in reversed(range(earliest, start if missing else earliest)):
        found = missing & set().union(*map(offers, blocks_of(messages[position])))
        if found:
            start, missing = position, missing - found
    return start


def program_calls(message: BaseMessage) -> set[str]:
    """The ids of the calls that a program on the provider's server made. Only that program reads their results."""
    if isinstance(message.content, str) or message.type != "ai":
        return set()
    calls = [block for block in message.content if isinstance(block, dict) and _program_behind(block)]
    return set().union(*map(offers, calls))


def without_program_results(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    calls = set().union(*[program_calls(message) for message in messages if not isinstance(message.content, str)])
    if not calls:
        return messages
    return [message for message in messages if not (isinstance(message, ToolMessage) and message.tool_call_id in calls)]


def _program_behind(block: Block) -> object:
    """Its id, in Anthropic's field or OpenAI's."""
    caller = _with_extras(unwrapped(block)).get("caller")
    return (caller.get("tool_id") or caller.get("caller_id")) if isinstance(caller, dict) else None


def _with_extras(fields: dict[str, Any]) -> dict[str, Any]:
    """Standard content keeps a provider's own fields one level down."""
    extras = fields.get("extras")
    return {**extras, **fields} if isinstance(extras, dict) else fields


@dataclass
class _Earlier:
    """What the view has held so far."""

    has_gap: bool = False
    """Until memory stands for something, a partner that is missing is one that the provider holds."""
    ids: set[str] = field(default_factory=set)
    urls: set[str] = field(default_factory=set)
    documents: int = 0
    search_results: int = 0

    def read(self, message: BaseMessage) -> BaseMessage:
        """The message without what has lost its partner."""
        blocks = blocks_of(message)
        kept: dict[int, Block] = {}
        orphans: dict[int, Block] = {}
        for at, block in enumerate(blocks):
            is_alone = self.has_gap and not isinstance(message, ToolMessage) and not needs(block) <= self.ids
            if is_alone and is_provider_block(block):
                orphans[at] = block
                continue
            kept[at] = _as_direct_call(block) if is_alone and is_call(block) else self._with_live_citations(block)
            self.ids |= offers(block)
            self._note_sources(block)
        if orphans and isinstance(message, AIMessage):
            kept = detached(kept, message)
            kept[min(orphans)] = {"type": "text", "text": _ORPHAN_NOTICE}
        else:
            # The model may not have seen this answer yet.
            kept |= {at: {"type": "text", "text": block_text(block)} for at, block in orphans.items()}
        content = [kept[at] for at in sorted(kept)]
        return message if content == blocks else message.model_copy(update={"content": content})

    def _note_sources(self, value: object) -> None:
        """They may lie inside a result, as a fetched page does."""
        if isinstance(value, list):
            for item in value:
                self._note_sources(item)
        if not isinstance(value, dict):
            return
        fields = unwrapped(value)
        kind = fields.get("type")
        self.documents += kind in _DOCUMENT_TYPES or "document" in fields
        self.search_results += kind == "search_result"
        if kind == "web_search_result":
            self.urls.add(str(fields.get("url")))
        self._note_sources(fields.get("content") or fields.get("output"))

    def _with_live_citations(self, block: Block) -> Block:
        if isinstance(block, str) or not is_text(block):
            return block
        key = "citations" if "citations" in block else "annotations"
        citations = block.get(key)
        if not isinstance(citations, list) or all(map(self._has_source, citations)):
            return block
        live = list(filter(self._has_source, citations))
        return {**block, key: live} if live else {name: value for name, value in block.items() if name != key}

    def _has_source(self, citation: object) -> bool:
        """Only Anthropic's citations are checked, and only they have these fields."""
        fields = _with_extras(citation) if isinstance(citation, dict) else {}
        if "encrypted_index" in fields:
            return not self.has_gap or fields.get("url") in self.urls
        for key, in_view in (("document_index", self.documents), ("search_result_index", self.search_results)):
            if isinstance(fields.get(key), int):
                return bool(fields[key] < in_view)
        return True


def _as_direct_call(block: Block) -> Block:
    """A call that a server's program made, as if the model had made it."""
    fields = {key: value for key, value in unwrapped(block).items() if key != "caller"}
    if "extras" in fields:
        fields["extras"] = {key: value for key, value in fields["extras"].items() if key != "caller"}
    return fields


def detached(blocks: dict[int, Block], reply: AIMessage) -> dict[int, Block]:
    """What is left of a reply, with nothing that refers to the blocks that have gone."""
    if str(reply.response_metadata.get("model_provider")).startswith("google"):
        return blocks  # its reasoning holds the signatures that its calls need
    # OpenAI's own calls need their id, and with it the reasoning before them.
    thoughts = [at for at, block in blocks.items() if is_reasoning(block)]
    needed = {
        start
        for start, stop in pairwise([*thoughts, max(blocks, default=0) + 1])
        if any(is_provider_block(blocks.get(at, "")) for at in range(start, stop))
    }
    return {at: _anonymous(block) for at, block in blocks.items() if at in needed or at not in thoughts}


def _anonymous(block: Block) -> Block:
    """OpenAI refuses an item whose reasoning is missing, unless it has no id. Anthropic checks each citation."""
    if isinstance(block, str):
        return block
    if is_text(block):
        return {key: value for key, value in block.items() if key not in ("id", "citations", "annotations")}
    if block.get("type") == "function_call":
        return {key: value for key, value in block.items() if key != "id"}
    if block.get("type") == "tool_call" and "extras" in block:
        return {**block, "extras": {key: value for key, value in block["extras"].items() if key != "item_id"}}
    return block
