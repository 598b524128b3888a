"""Gives every tool call one result and every result a call, as providers insist, even where the transcript does not.

- A late result moves up to its call.
- Several results for one call become one.
- A call with no result, and a result whose call is nowhere in view, get a placeholder for what is missing.
- A provider's own block leaves with the message that it depends on. See `partners`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from lg_compact.core.history.messages import (
    Block,
    blocks_of,
    calls_of,
    is_custom_output,
    is_screenshot,
    provider_call_ids,
)
from lg_compact.core.history.partners import without_orphans


def paired(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """Return the messages with each tool call followed by exactly one result.

    Late results move up, placeholders stand in for missing calls and results, and orphaned provider blocks are removed.
    """
    kept = list(without_orphans(messages))
    # Nearly every view is sound, and checking that is far cheaper than building it again.
    return kept if _are_paired(kept) else list(_repair_pairs(kept))


def _are_paired(messages: Sequence[BaseMessage]) -> bool:
    """Tell whether every tool call is directly followed by exactly one result, and every result has its call."""
    waiting: list[str] = []
    for message in messages:
        if not waiting:
            if isinstance(message, ToolMessage):
                return False
            waiting = _call_ids(message)
        elif isinstance(message, ToolMessage) and message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
        else:
            return False
    return not waiting


def _call_ids(message: BaseMessage) -> list[str]:
    """Return the ids of the message's calls that need a result."""
    ids = [call["id"] for call in calls_of(message) if call["id"] is not None]
    for call_id in provider_call_ids(message):
        if call_id not in ids:
            ids.append(call_id)
    return ids


def _repair_pairs(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Yield the messages with each result after its call, and with placeholders for missing calls and results.

    Results of one call are joined. A late result that follows a plain reply leaves a user's notice where it arrived.
    """
    exchanges: list[_Exchange] = []
    # Some models use the same ids in every reply, so a result belongs to the newest call with its id.
    callers: dict[str, _Exchange] = {}

    def begin(message: BaseMessage) -> None:
        """Start a new exchange with this message, and record it as the owner of its calls' ids."""
        exchanges.append(_Exchange(message))
        callers.update(dict.fromkeys(exchanges[-1].waiting, exchanges[-1]))

    for message in messages:
        if not isinstance(message, ToolMessage):
            begin(message)
            continue
        if message.tool_call_id not in callers:
            begin(_placeholder_call(message))
        caller, newest = callers[message.tool_call_id], exchanges[-1]
        caller.answer(message)
        if newest is not caller and newest.ends_with_assistant:
            # A request that ends with the assistant's words asks the model to go on with them, or is refused.
            begin(_late_result_notice(message))
    for exchange in exchanges:
        yield from exchange.messages()


class _Exchange:
    """A message, and the results of its calls."""

    def __init__(self, message: BaseMessage) -> None:
        self._message = message
        self._calls = [call for call in calls_of(message) if call["id"] is not None]
        self._results: list[ToolMessage] = []
        self.waiting = _call_ids(message)

    @property
    def ends_with_assistant(self) -> bool:
        """Whether this is an assistant message with no tool calls and no results."""
        return isinstance(self._message, AIMessage) and not self._calls and not self._results

    def answer(self, result: ToolMessage) -> None:
        """Add a result. A second one for the same call is joined to the first."""
        if result.tool_call_id in self.waiting:
            self.waiting.remove(result.tool_call_id)
            self._results.append(result)
            return
        earlier = max(at for at, known in enumerate(self._results) if known.tool_call_id == result.tool_call_id)
        self._results[earlier] = _join_results(self._results[earlier], result)

    def messages(self) -> Iterator[BaseMessage]:
        """Yield the message, its results, and a placeholder for each result that is missing."""
        yield self._message
        yield from self._results
        unanswered = self.waiting.copy()
        for call in self._calls:
            if call["id"] in unanswered:
                unanswered.remove(call["id"])
                yield _placeholder_result(call)


def _join_results(earlier: ToolMessage, later: ToolMessage) -> ToolMessage:
    """Join two results of one call. A provider's own kind of result has room for only the later."""
    if earlier.content == later.content or not later.content:
        return earlier
    if not earlier.content or is_screenshot(later) or any(map(is_custom_output, blocks_of(later))):
        return later
    between = "[a later result of the same call]"
    if isinstance(earlier.content, str) and isinstance(later.content, str):
        return later.model_copy(update={"content": f"{earlier.content}\n{between}\n{later.content}"})
    blocks: list[Block] = [*blocks_of(earlier), between, *blocks_of(later)]
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return later.model_copy(update={"content": content})


def _placeholder_result(call: Mapping[str, Any]) -> ToolMessage:
    """Return a result that says none was recorded, for a call that has none."""
    return ToolMessage(
        "[no result was recorded]", tool_call_id=call["id"], name=call["name"], id=f"lg_compact-result-{call['id']}"
    )


def _placeholder_call(result: ToolMessage) -> AIMessage:
    """Return an assistant message with the call that a result answers, for a result whose call is missing."""
    call = {"name": result.name or "unknown", "args": {}, "id": result.tool_call_id}
    return AIMessage("", tool_calls=[call], id=f"lg_compact-call-{result.tool_call_id}")


def _late_result_notice(result: ToolMessage) -> HumanMessage:
    """Return the note that marks where a late result arrived."""
    return HumanMessage(
        "[A tool's result arrived at this point. It is shown above, after its call.]",
        id=f"lg_compact-late-{result.tool_call_id}",
    )
