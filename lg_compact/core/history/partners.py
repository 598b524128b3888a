"""Removes from the view the blocks that depend on an earlier message which has left it.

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
    """Yield the messages without the blocks and citations that refer to something no longer in view."""
    earlier = _BlocksInView()
    for message in messages:
        earlier.has_gap = earlier.has_gap or _is_memory(message)
        yield message if isinstance(message.content, str) else earlier.drop_orphans(message)


def _is_memory(message: BaseMessage) -> bool:
    """Tell whether a message is the user turn that carries our `<memory>` block."""
    return isinstance(message, HumanMessage) and "".join(map(block_text, blocks_of(message)[:1])).startswith("<memory>")


def needs(block: Block) -> set[str]:
    """Return the ids of the earlier blocks that this one refers to, such as the call that a result answers."""
    fields = _with_extras(unwrapped(block))
    ids = [fields.get(key) for key in ("tool_use_id", "tool_call_id", "approval_request_id")]
    if str(fields.get("type")).endswith("_output"):
        ids.append(fields.get("call_id"))
    ids.append(_calling_program_id(block))
    return {each for each in ids if each and isinstance(each, str)}


def offers(block: Block) -> set[str]:
    """Return a block's own `id` and `call_id`, by which later blocks may refer to it."""
    fields = unwrapped(block)
    return {fields[key] for key in ("id", "call_id") if isinstance(fields.get(key), str)}


def exchange_start(messages: Sequence[BaseMessage], earliest: int, start: int) -> int:
    """Move `start` back to include the blocks that the messages from there on refer to, and return it.

    Such a block may be a server tool's call or an approval request. None before `earliest` is looked for.
    """
    blocks = [block for message in messages[start:] if message.type != "tool" for block in blocks_of(message)]
    missing = set().union(*map(needs, blocks)) - set().union(*map(offers, blocks))
    for position in reversed(range(earliest, start if missing else earliest)):
        found = missing & set().union(*map(offers, blocks_of(messages[position])))
        if found:
            start, missing = position, missing - found
    return start


def program_calls(message: BaseMessage) -> set[str]:
    """Return the ids of the calls that a program on the provider's server made.

    Only that program reads their results.
    """
    if isinstance(message.content, str) or message.type != "ai":
        return set()
    calls = [block for block in message.content if isinstance(block, dict) and _calling_program_id(block)]
    return set().union(*map(offers, calls))


def without_program_results(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """Return the messages without the results that only a program on the provider's server reads."""
    calls = set().union(*[program_calls(message) for message in messages if not isinstance(message.content, str)])
    if not calls:
        return messages
    return [message for message in messages if not (isinstance(message, ToolMessage) and message.tool_call_id in calls)]


def _calling_program_id(block: Block) -> object:
    """Return the id of the server-side program that made this call, in Anthropic's field or OpenAI's, or None."""
    caller = _with_extras(unwrapped(block)).get("caller")
    return (caller.get("tool_id") or caller.get("caller_id")) if isinstance(caller, dict) else None


def _with_extras(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a block's fields with its `extras`, where standard content keeps the provider's own."""
    extras = fields.get("extras")
    return {**extras, **fields} if isinstance(extras, dict) else fields


@dataclass
class _BlocksInView:
    """The ids and citable sources of the view's messages so far, which later blocks may refer to."""

    has_gap: bool = False
    """Whether memory has replaced any message. Until then, a missing block is one that the provider holds."""
    ids: set[str] = field(default_factory=set)
    urls: set[str] = field(default_factory=set)
    documents: int = 0
    search_results: int = 0

    def drop_orphans(self, message: BaseMessage) -> BaseMessage:
        """Return the message without its orphaned blocks and citations, and record what it offers to later ones.

        A reply gets one notice in their place. In other messages they become plain text.
        """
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
            self._record_sources(block)
        if orphans and isinstance(message, AIMessage):
            kept = detached(kept, message)
            kept[min(orphans)] = {"type": "text", "text": _ORPHAN_NOTICE}
        else:
            # The model may not have seen this answer yet.
            kept |= {at: {"type": "text", "text": block_text(block)} for at, block in orphans.items()}
        content = [kept[at] for at in sorted(kept)]
        return message if content == blocks else message.model_copy(update={"content": content})

    def _record_sources(self, value: object) -> None:
        """Record the documents and search results that can be cited, also inside a result such as a fetched page."""
        if isinstance(value, list):
            for item in value:
                self._record_sources(item)
        if not isinstance(value, dict):
            return
        fields = unwrapped(value)
        kind = fields.get("type")
        self.documents += kind in _DOCUMENT_TYPES or "document" in fields
        self.search_results += kind == "search_result"
        if kind == "web_search_result":
            self.urls.add(str(fields.get("url")))
        self._record_sources(fields.get("content") or fields.get("output"))

    def _with_live_citations(self, block: Block) -> Block:
        """Return the block without the citations whose source is not in view."""
        if isinstance(block, str) or not is_text(block):
            return block
        key = "citations" if "citations" in block else "annotations"
        citations = block.get(key)
        if not isinstance(citations, list) or all(map(self._has_source, citations)):
            return block
        live = list(filter(self._has_source, citations))
        return {**block, key: live} if live else {name: value for name, value in block.items() if name != key}

    def _has_source(self, citation: object) -> bool:
        """Tell whether a citation's source is in view. Only Anthropic's citations are checked."""
        fields = _with_extras(citation) if isinstance(citation, dict) else {}
        if "encrypted_index" in fields:
            return not self.has_gap or fields.get("url") in self.urls
        for key, in_view in (("document_index", self.documents), ("search_result_index", self.search_results)):
            if isinstance(fields.get(key), int):
                return bool(fields[key] < in_view)
        return True


def _as_direct_call(block: Block) -> Block:
    """Return a call without its `caller`, as if the model had made it and not a server's program."""
    fields = {key: value for key, value in unwrapped(block).items() if key != "caller"}
    if "extras" in fields:
        fields["extras"] = {key: value for key, value in fields["extras"].items() if key != "caller"}
    return fields


def detached(blocks: dict[int, Block], reply: AIMessage) -> dict[int, Block]:
    """Return a reply's remaining blocks without the ids, citations and reasoning that tie them to removed ones.

    Reasoning that a remaining provider's block needs is kept. Google's blocks are returned as they are.
    """
    if str(reply.response_metadata.get("model_provider")).startswith("google"):
        return blocks  # its reasoning holds the signatures that its calls need
    # OpenAI's own calls need their id, and with it the reasoning before them.
    thoughts = [at for at, block in blocks.items() if is_reasoning(block)]
    needed = {
        start
        for start, stop in pairwise([*thoughts, max(blocks, default=0) + 1])
        if any(is_provider_block(blocks.get(at, "")) for at in range(start, stop))
    }
    return {at: _without_id_and_citations(block) for at, block in blocks.items() if at in needed or at not in thoughts}


def _without_id_and_citations(block: Block) -> Block:
    """Return a block without its id and citations.

    OpenAI refuses an item whose reasoning is missing, unless it has no id. Anthropic checks each citation.
    """
    if isinstance(block, str):
        return block
    if is_text(block):
        return {key: value for key, value in block.items() if key not in ("id", "citations", "annotations")}
    if block.get("type") == "function_call":
        return {key: value for key, value in block.items() if key != "id"}
    if block.get("type") == "tool_call" and "extras" in block:
        return {**block, "extras": {key: value for key, value in block["extras"].items() if key != "item_id"}}
    return block
