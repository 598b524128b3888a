"""Check a request, apart from the engine, for what a provider would refuse or an agent would miss."""

from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage, ToolMessage

from lg_compact.core.history.messages import calls_of, role_of, text_of
from lg_compact.evals.wording import text_in

# A request that is too large is cut, so only its opening must be there.
_OPENING_CHARS = 40


def structural_flaws(view: Sequence[BaseMessage], transcript: Sequence[BaseMessage]) -> Iterator[str]:
    """Name each thing that is wrong with a view of this transcript."""
    if _first_role(transcript) == "user" and _first_role(view) != "user":
        yield "it does not open with a user turn"
    if any(role_of(message) == "system" and message not in view for message in transcript[:1]):
        yield "the system prompt is missing"
    request = next((text_of(message) for message in reversed(transcript) if role_of(message) == "user"), "")
    if request.strip()[:_OPENING_CHARS] not in text_in(view):
        yield "the user's request is missing"
    yield from _pairing_flaws(view)


def _first_role(messages: Sequence[BaseMessage]) -> str | None:
    """Return the role of the first message that is not a system message, if there is one."""
    return next((role for role in map(role_of, messages) if role != "system"), None)


def _pairing_flaws(view: Sequence[BaseMessage]) -> Iterator[str]:
    """Yield a complaint for each tool result without a call, and each reply with an unanswered call."""
    waiting: list[str] = []
    for message in [*view, None]:
        if not isinstance(message, ToolMessage):
            if waiting:
                yield "a tool call has no result"
            waiting = [call["id"] for call in calls_of(message) if call["id"] is not None] if message else []
        elif message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
        else:
            yield "a tool result has no call"
