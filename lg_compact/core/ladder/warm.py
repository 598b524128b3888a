"""Summarize on the warm prefix: ask the agent's model to sum up the prompt that it has just read.

The provider bills that prompt as cached, at about a tenth of the price of reading the same history in a request of its
own. The model also sees the memory and the newest messages, so the state that it writes is up to date.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

from langchain_core.messages import AIMessage

from lg_compact.core.context import Context
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Dependencies, Ledger, Placed
from lg_compact.core.history.messages import calls_of, encodable, provider_call_ids, text_of, without_inline_thinking
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.ladder.writer import SummaryWriter
from lg_compact.core.memory.lines import ends_of
from lg_compact.core.memory.outcomes import call_line
from lg_compact.core.summarizing import NOTHING_NEW, AskOnPrompt, WarmPrompt
from lg_compact.core.view import shown

# Below this share of the prompt, a span is cheaper to read afresh than the whole prompt is to read cached.
_CACHED_PRICE_SHARE = 0.1
# If the user has set `chunk_tokens`, one summary on the warm prefix may cover at most this many chunks.
_MAX_CHUNKS = 2
# The last reply stays in view, so the summarizer needs only its gist.
_MAX_REPLY_CHARS = 1200
_MAX_CALL_CHARS = 300


@dataclass(frozen=True)
class WarmRequest:
    """A summary request on the warm prefix, ready to send."""

    span: range
    ask: AskOnPrompt
    cut_rounds: list[range]
    """The rounds that the model saw shortened. Each is summarized again from its originals."""
    saw: Dependencies
    """The messages that the summary will depend on."""


def is_warm(context: Context, ledger: Ledger, span: range) -> bool:
    """Return whether a span can be summarized on the model's cached prompt, and more cheaply than on its own.

    The model must have just read the span, most of it uncut, as the first messages after memory. If the user set
    `chunk_tokens`, the span may be two chunks at most.
    """
    transcript = context.transcript
    if not context.last_prompt or span.stop > _end_of_seen_messages(transcript):
        return False
    if span.start != max(ledger.hidden(transcript).stop, transcript.provider_start()):
        return False
    size = context.guess(ledger, span)
    if "chunk_tokens" in context.settings.model_fields_set and ceil(size / context.budget.chunk) > _MAX_CHUNKS:
        return False
    cut_rounds = _rounds_shown_shortened(context, ledger, span)
    whole = size - sum(context.guess(ledger, positions) for positions in cut_rounds)
    # Each cut round takes a request of its own, which reads its originals.
    read_again = sum(min(context.guess(Ledger(), positions), context.budget.chunk) for positions in cut_rounds)
    return whole >= max(read_again, _CACHED_PRICE_SHARE * min(context.budget.trigger, context.tokens(ledger)))


def warm_request(writer: SummaryWriter, ledger: Ledger, earlier: Sequence[Placed], span: range) -> WarmRequest | None:
    """Prepare a summary request for this span on the model's cached prompt, or return None if that cannot be used."""
    context, transcript = writer.context, writer.context.transcript
    if not writer.summarizer or not is_warm(context, ledger, span):
        return None
    reply = transcript.last("assistant") or 0
    prompt = _prompt_with_reply(context, ledger, reply, span.stop)
    ask = writer.summarizer.on_prompt(prompt, writer.request(span, earlier))
    if not ask:
        return None
    saw = Dependencies.of_all(transcript, span.stop, reply + 1)
    return WarmRequest(span, ask, _rounds_shown_shortened(context, ledger, span), saw)


def summarize_warm(writer: SummaryWriter, warm: WarmRequest, earlier: Sequence[Placed]) -> Flow[Placed | None]:
    """Send a request on the cached prompt and return the log entry, or None if the model gives no usable answer.

    Each round that the model saw shortened takes a further request, and its lines are added. It emits progress events.
    """
    began, span = time.monotonic(), warm.span
    written = yield from warm.ask()
    if not written or writer.context.sizer.count_text(written.entry) >= writer.size_in_view(span):
        return None
    writer.progress.total += 1 + len(warm.cut_rounds)
    yield from writer.report_progress(written, began)
    lines = written.entry.splitlines()
    for positions in warm.cut_rounds:
        _, in_full = yield from writer.summarize(positions, noted=written.entry)
        lines += [line for line in in_full.text.splitlines() if line not in lines and line != NOTHING_NEW]
    summary = writer.build_entry(span, replace(written, entry="\n".join(lines)), warm.saw, earlier)
    return (span, summary) if summary.text else None


def _prompt_with_reply(context: Context, ledger: Ledger, reply: int, stop: int) -> WarmPrompt:
    """Return the model's last prompt followed by its reply, which is at position `reply`.

    The summary will cover the messages before `stop`. A reply that is not among them is shortened to its text.
    """
    has_memory = bool(ledger.hidden(context.transcript))
    if reply < stop:
        return WarmPrompt([*context.last_prompt, shown(context.transcript, ledger, reply)], None, "", has_memory)
    message = without_inline_thinking(context.memory_source.messages[reply])
    text = ends_of(text_of(message).strip(), _MAX_REPLY_CHARS) or "(tool calls)"
    calls = "\n".join(call_line(call, _MAX_CALL_CHARS) for call in calls_of(message))
    first_kept = context.memory_source.messages[stop]
    return WarmPrompt(
        [*context.last_prompt, AIMessage(encodable(text))], first_kept, ends_of(calls, _MAX_REPLY_CHARS), has_memory
    )


def _end_of_seen_messages(transcript: Transcript) -> int:
    """Return the position after the model's last reply, or the reply's own if it is empty or calls a tool."""
    position = transcript.last("assistant") or 0
    reply = transcript.messages[position]
    is_complete = bool(text_of(reply).strip()) and not calls_of(reply) and not provider_call_ids(reply)
    return position + 1 if is_complete else position


def _rounds_shown_shortened(context: Context, ledger: Ledger, span: range) -> list[range]:
    """Return the rounds that the model saw shortened, which must be summarized from their originals."""
    transcript = context.transcript

    def was_shown_shortened(position: int) -> bool:
        """Return whether a message is masked, or is cut to less than a separate summary request would show."""
        edit = ledger.edit_of(transcript.refs[position])
        # A request of its own would show no more than a chunk of it.
        is_cut = edit.chars is not None and context.guess(ledger, [position]) < context.budget.chunk
        return is_cut or edit.rule == "mask"

    return [
        positions for positions in transcript.rounds(span.start, span.stop) if any(map(was_shown_shortened, positions))
    ]
