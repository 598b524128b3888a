"""Answers the model's own tools, in any framework.

`recall` may return only what the model is given. A tool sees the stored messages, so it answers by itself only where
the last call was given exactly those. Otherwise it stores `PAGE_FOLLOWS`, and the next call puts the page in the view.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from lg_compact.core.history.ledger import Edit, Ledger, StoredLedger
from lg_compact.core.history.messages import calls_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.pictures import pictures_in
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.engine.call import Call
from lg_compact.providers.schemas import name_of
from lg_compact.recall.arguments import Arguments, read_arguments
from lg_compact.recall.search import Searcher
from lg_compact.recall.tool import messages_to_read, recall

# Every request carries these, so each word counts in a small window.
RECALL_DESCRIPTION = (
    "Get the original of earlier messages, results or pictures that were cut or summarized. "
    "query finds keywords or an exact string, or several with a | b. "
    "grep lists the lines that match a regex. by limits a search to one tool or speaker. "
    "ref reads a message, ref+N reads N from there; offset pages on."
)
# Written out, since a schema derived at each call costs time and its nullable types cost tokens.
RECALL_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "query": {"type": "string"},
        "grep": {"type": "string"},
        "by": {"type": "string"},
        "ref": {"type": "string"},
        "offset": {"type": "integer"},
    },
}
USAGE_DESCRIPTION = "See how full your context window is."
COMPACT_DESCRIPTION = (
    "Summarize the earlier conversation to free your context. Call it when you have finished a part of your work. "
    "In keep, say what the summary must hold."
)
PAGE_FOLLOWS = "[The model is shown this page, which is made from the messages that it is given.]"
METER = "lg_compact_meter"
"""The `response_metadata` key under which the last call reaches a tool, where the state has no key for a ledger."""

_USAGE_UNKNOWN = "Usage is unknown: no request has been measured."
_KINDS = {RECALL_DESCRIPTION: "recall", USAGE_DESCRIPTION: "usage", COMPACT_DESCRIPTION: "compact"}
# Before any request has been measured the window is unknown, and this fits a small one.
_DEFAULT_PAGE_TOKENS = 1000
_MAX_PICTURE_MESSAGES = 4


def kind_of(tool: ToolSchema) -> str | None:
    """Return `recall`, `usage` or `compact` for one of our tools, known by its description, or else None."""
    return _KINDS.get(tool.get("function", tool).get("description"))


def name_of_kind(tools: Iterable[ToolSchema], kind: str) -> str:
    """Return the name of our tool of this kind, or "" if it is not among them."""
    return next((name_of(tool) for tool in tools if kind_of(tool) == kind), "")


def recall_page(
    searcher: Searcher,
    messages: Sequence[BaseMessage],
    ledger: Mapping[str, Any] | None,
    tool_name: str,
    arguments: Mapping[str, object],
) -> str:
    """Answer a call of `recall` from these messages, in a page that the cap on tool results will not cut again."""
    loaded = Ledger.load_or_empty(ledger)
    tokens = loaded.last_call.page_tokens if loaded.last_call else _DEFAULT_PAGE_TOKENS
    return _run_recall(searcher, searcher.transcripts.read(messages), loaded, tool_name, arguments, tokens)


def with_recall_answered(call: Call, searcher: Searcher) -> Ledger:
    """Return the call's ledger with the pages and pictures of its `recall` calls filled in.

    They are made from the messages that the model is given, so they show nothing that the app has redacted. If earlier
    messages have changed, the pages are made again and the passages of `auto_recall` are dropped.
    """
    transcript, ledger = call.transcript, call.ledger
    has_changed = not call.seen and call.previous.last_call is not None
    if has_changed:
        ledger = ledger.with_edits({ref: edit.replace(recalled="") for ref, edit in ledger.edits.items()})
    may_quote_removed_text = has_changed or (not call.seen and transcript.is_redacted)
    # Where summaries are void too, the compaction that follows takes the older pages out of view.
    start = max(call.seen, ledger.hidden(transcript).stop) if ledger.matches(transcript) else len(transcript) - 1
    for position in transcript.results_of(call.context.recall_tool, transcript.round_start(start)):
        ref, arguments = transcript.refs[position], _call_arguments(transcript, position)
        pictures = _pictures_to_show(call, ledger, read_arguments(arguments)) if position >= call.seen else ()
        if pictures:
            ledger = ledger.with_edits({ref: ledger.edit_of(ref).replace(pictures=pictures)})
        awaits_page = transcript.messages[position].content == PAGE_FOLLOWS and not ledger.edit_of(ref).page
        if awaits_page or may_quote_removed_text:
            page = _recall_as_of(transcript.round_start(position), call, searcher, ledger, arguments)
            ledger = ledger.with_edits({ref: ledger.edit_of(ref).replace(page=page)})
    return ledger


def with_usage_answered(call: Call) -> Ledger:
    """Return the call's ledger with the figures filled in for a usage tool that had no graph state to read."""
    transcript, ledger, last = call.transcript, call.ledger, call.previous.last_call
    if not (last and call.seen):
        return ledger
    results = transcript.results_of(name_of_kind(call.request.tools, "usage"), call.seen)
    refs = [transcript.refs[at] for at in results if transcript.messages[at].content == _USAGE_UNKNOWN]
    return ledger.with_edits({ref: ledger.edit_of(ref).replace(page=last.usage.figures) for ref in refs})


def meter_of(ledger: Ledger) -> StoredLedger:
    """Return the part of a ledger that our tools need, which is its record of the last call."""
    return ledger.changes_from(ledger.replace(last_call=None))


def attach_meter(reply: BaseMessage, call: Call) -> None:
    """Add the last call's record to the metadata of a reply that calls one of our tools, for that tool to read."""
    ours = {name_of(tool) for tool in call.request.tools if kind_of(tool)}
    if any(made["name"] in ours for made in calls_of(reply)):
        reply.response_metadata = {**reply.response_metadata, METER: meter_of(call.ledger)}


def usage_report(ledger: Mapping[str, Any] | None) -> str:
    """Return the usage tool's answer: the size of the request that the model is answering."""
    last = Ledger.load_or_empty(ledger).last_call
    return last.usage.figures if last else _USAGE_UNKNOWN


def _run_recall(
    searcher: Searcher, transcript: Transcript, ledger: Ledger, name: str, arguments: Mapping[str, object], tokens: int
) -> str:
    """Run `recall` with these arguments, and return a page of at most `tokens`."""
    in_view = _whole_in_view(ledger, transcript)
    return recall(searcher, transcript, arguments, tokens=tokens, tool_name=name, in_view=in_view)


def _recall_as_of(asked: int, call: Call, searcher: Searcher, ledger: Ledger, arguments: Mapping[str, object]) -> str:
    """Run `recall` on the given messages before position `asked`, where the model called it."""
    transcript = call.transcript
    earlier = searcher.transcripts.read(call.context.memory_source.messages[:asked], "for recall")
    earlier = earlier.known_as(transcript.refs[:asked], transcript.identities[:asked])
    return _run_recall(searcher, earlier, ledger, call.context.recall_tool, arguments, call.page_tokens)


def _call_arguments(transcript: Transcript, result: int) -> Mapping[str, object]:
    """Return the arguments of the call that a result answers, or {} if it is missing or they are unparsable."""
    call_id = vars(transcript.messages[result])["tool_call_id"]
    calls = calls_of(transcript.messages[transcript.round_start(result)])
    return next((each["args"] for each in calls if each["id"] == call_id and isinstance(each["args"], dict)), {})


def _pictures_to_show(call: Call, ledger: Ledger, arguments: Arguments) -> tuple[str, ...]:
    """Return the refs of the messages whose pictures a `recall` call should bring back into view, as many as fit.

    There are none for a page after the first, or where the model cannot be sent pictures.
    """
    if call.request.model is None or not call.context.can_show_pictures or arguments.offset:
        return ()
    transcript, hidden = call.transcript, ledger.hidden(call.transcript)
    refs, room = [], call.context.budget.room // 2
    for position in messages_to_read(transcript, arguments):
        ref, pictures = transcript.refs[position], pictures_in(transcript.messages[position])
        edit = ledger.edit_of(ref)
        if pictures and (position in hidden or edit.no_media or edit.rule == "mask"):
            room -= call.context.sizer.estimate(HumanMessage(pictures))
            if room >= 0:
                refs.append(ref)
    return tuple(refs[:_MAX_PICTURE_MESSAGES])


def _whole_in_view(ledger: Ledger, transcript: Transcript) -> Callable[[int], bool]:
    """Return a test of whether the message at a position is in the view unshortened."""
    hidden = ledger.hidden(transcript)

    def is_whole(position: int) -> bool:
        """Tell whether the message at this position is in view and unshortened."""
        edit = ledger.edit_of(transcript.refs[position])
        return position not in hidden and edit.replace(recalled="") == Edit()

    return is_whole
