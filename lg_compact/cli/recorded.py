"""Rebuild from a thread's checkpoints what its model was really sent.

A view follows from a transcript and a ledger, and a ledger's `last_call` names the newest message of its request. So
the first checkpoint that holds the reply to that call holds all that went into its view. A later one will not do, as
its ledger or its messages may have changed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Any

from lg_compact.cli.terminal import counted
from lg_compact.cli.threads import ThreadState
from lg_compact.cli.timeline import Step, Timeline
from lg_compact.cli.views import Estimates, numbered
from lg_compact.core.history.ledger import VERSION, LastCall, Ledger
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.bill import Bill
from lg_compact.core.view import view

_MIN_GROWTH = 50  # estimated tokens; a smaller step says little about the model's tokenizer


@dataclass
class Recorded(Timeline):
    """The steps that a stored thread really took."""

    label = "As sent"
    fixed_label = "System prompt and tool schemas"
    caveat = (
        "Rebuilt from the checkpoints' own messages and ledger. They do not hold the system prompt, the tools, "
        "other middleware's changes to a request, or calls that failed."
    )

    @property
    def bill(self) -> Bill:
        """The bill that the provider reported, or an estimate for a thread whose ledger has none."""
        return self.ledger.bill if self.ledger.bill.agent.prompt_tokens else super().bill

    def as_json(self) -> dict[str, Any]:
        """Return the steps, the bill and the warnings, for `--json`."""
        steps = [
            {**size, "compacted": step.compacted, "doubtful": step.doubtful}
            for size, step in zip(self.sizes(), self.steps, strict=True)
        ]
        return {"steps": steps, "bill": self.bill.as_json(), "warnings": self.warnings}


@dataclass(frozen=True)
class _Request:
    thread: ThreadState
    """The thread just after the reply."""
    call: LastCall
    length: int
    """How many messages came before the reply."""


def rebuild(thread: ThreadState, history: Iterable[ThreadState]) -> Recorded:
    """Return a timeline with a step for each request that was answered, and any warnings.

    `thread` is the latest state, and `history` is the thread at each of its checkpoints, oldest first.
    """
    recorded = Recorded(thread.transcript, thread.ledger)
    transcript, ledger = Transcript(), Ledger()
    replies, versions = set[str](), set[int | None]()
    for request in _answered_requests(history):
        compacted = _was_compacted(transcript, ledger, request.thread.ledger)
        transcript = _numbered_prefix(request.thread.transcript, request.length, transcript)
        ledger = request.thread.ledger
        messages, usage = view(transcript, ledger), request.call.usage
        frame = recorded.views.add(transcript, ledger, messages)
        step = Step(
            frame=frame,
            usage=usage,
            uncompacted=usage.tokens,  # corrected below, from all the steps
            fixed=_fixed_tokens(request.call) or (recorded.steps[-1].fixed if recorded.steps else 0),
            compacted=compacted,
            doubtful=not _matches_record(request.call, transcript, ledger, len(messages)),
        )
        recorded.steps.append(step)
        replies.add(request.thread.transcript.refs[request.length])
        versions.add(request.thread.version)
    estimates = [recorded.views.estimates(step.frame) for step in recorded.steps]
    recorded.steps = list(_with_uncompacted_sizes(recorded.steps, estimates))
    recorded.warnings = list(_warnings(recorded, replies, versions))
    return recorded


def _fixed_tokens(call: LastCall) -> int:
    """Return the size of the call's system prompt and tools, or 0 if its record is too old to tell."""
    return max(0, call.usage.tokens + call.tokens_left_out - call.usage.transcript_tokens)


def _with_uncompacted_sizes(steps: list[Step], estimates: list[Estimates]) -> Iterator[Step]:
    """Estimate each step's uncompacted size, by adding up what the transcript gained at every step."""
    ratio = _tokens_per_estimate(steps, estimates)
    whole = 0.0
    for index, (step, now) in enumerate(zip(steps, estimates, strict=True)):
        tokens, left_out = step.usage.tokens, now.transcript - now.view
        previous, before = steps[index - 1], estimates[index - 1]
        if index == 0 or left_out <= 0:
            whole = tokens + ratio * left_out
        elif step.frame.view.run == previous.frame.view.run:
            newly_cut = left_out - (before.transcript - before.view)
            whole += tokens - previous.usage.tokens + ratio * newly_cut
        else:  # the view was rebuilt, so its size says nothing of what the transcript gained
            whole += ratio * (now.transcript - before.transcript)
        whole = max(whole, tokens)
        yield replace(step, uncompacted=round(whole))


def _tokens_per_estimate(steps: list[Step], estimates: list[Estimates]) -> float:
    """Return the model's tokens for each estimated one, judged by how requests grew between compactions.

    Return 1 if none grew enough to tell.
    """
    ratios = [
        (step.usage.tokens - previous.usage.tokens) / (now.view - before.view)
        for (previous, before), (step, now) in pairwise(zip(steps, estimates, strict=True))
        if step.frame.view.run == previous.frame.view.run and now.view - before.view >= _MIN_GROWTH
    ]
    return median([ratio for ratio in ratios if ratio > 0] or [1])


def _answered_requests(history: Iterable[ThreadState]) -> Iterator[_Request]:
    """Yield each model call of the history once, at the first checkpoint that holds its reply.

    Calls that were never answered, or whose record cannot reproduce their view, are skipped.
    """
    last: LastCall | None = None
    unanswered = False
    for thread in history:
        call = thread.ledger.last_call
        if not (call and call.reproducible):
            continue
        # A reply that is taken back and asked for again leaves the same `last_call` twice.
        unanswered = unanswered or call != last or thread.transcript.refs[-1:] == [call.after]
        last = call
        reply = _reply_position(call, thread.transcript)
        if unanswered and reply:
            unanswered = False
            yield _Request(thread, call, reply)


def _reply_position(call: LastCall, transcript: Transcript) -> int | None:
    """Return the position of the reply to a call, or None if the transcript does not hold it.

    If the call's last message is not in the transcript, the newest assistant message is taken as the reply.
    """
    if call.after not in transcript.positions:  # other middleware ended the request with a message of its own
        return transcript.last("assistant")
    position = transcript.positions[call.after] + 1
    return position if transcript.roles[position : position + 1] == ["assistant"] else None


def _numbered_prefix(stored: Transcript, length: int, earlier: Transcript) -> Transcript:
    """Return the first `length` messages of `stored`, with their positions as ids.

    Those that `earlier` already holds are reused, so that each is hashed once.
    """
    kept = earlier.messages if stored.fingerprints[:length][: len(earlier)] == earlier.fingerprints else []
    added = numbered(stored.messages[len(kept) : length], len(kept))
    return earlier.continued([*kept, *added], unchanged=len(kept))


def _was_compacted(transcript: Transcript, before: Ledger, after: Ledger) -> bool:
    """Tell whether the ledger changed how any message of the previous request is shown."""
    if before.summaries != after.summaries:
        return True
    in_view = transcript.refs[before.hidden(transcript).stop :]
    return any(before.edits.get(ref) != after.edits.get(ref) for ref in in_view)


def _matches_record(call: LastCall, transcript: Transcript, ledger: Ledger, view_length: int) -> bool:
    """Tell whether the stored messages match what the ledger recorded about the call."""
    return (
        transcript.refs[-1] == call.after
        and len(transcript) == call.usage.transcript_messages
        and view_length == call.usage.view_messages
        and ledger.matches(transcript)
    )


def _warnings(recorded: Recorded, replies: set[str], versions: set[int | None]) -> Iterator[str]:
    """Yield a warning for each way in which the rebuilt steps may differ from the real requests."""
    transcript = recorded.transcript
    all_replies = {ref for ref, role in zip(transcript.refs, transcript.roles, strict=True) if role == "assistant"}
    missing = all_replies - replies
    if missing:
        yield (
            f"No step is shown for {len(missing):,} of {counted(len(all_replies), 'assistant message')}. Those were "
            'imported, edited or made without compaction, or their checkpoints were not kept (durability="exit").'
        )
    doubtful = [number for number, step in enumerate(recorded.steps, 1) if step.doubtful]
    if doubtful:
        yield (
            f"At {counted(len(doubtful), 'step')}, from step {doubtful[0]:,}, the stored messages are not those that "
            "were compacted, as when other middleware changes them first. The real request differed."
        )
    if versions - {VERSION}:
        yield (
            "An earlier release made some of these calls. The messages and summaries are those that it sent, "
            "but the wording around them, and what a cut keeps, follow this release."
        )
