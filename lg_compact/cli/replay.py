"""Playing a finished conversation through the compactor, one model call at a time. The replies stay as they were."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import Status, counted, err, how_counted, say, show_facts, show_table
from lg_compact.cli.transcripts import Conversation
from lg_compact.cli.views import Views
from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import Event, FinishedEvent
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.memo import per_message
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.core.usage import Usage
from lg_compact.graph.compactor import Compactor
from lg_compact.graph.tools import context_tools

VERSION = 1

_MOST_ROWS = 20
_FIGURES = itemgetter("tokens_before", "tokens_after", "messages_before", "messages_after", "chunks")
_size = per_message(estimate_message)


@dataclass(frozen=True)
class Call:
    """The request that the model would have been sent."""

    messages: int
    """How much of the transcript existed by then."""
    usage: Usage
    uncompacted: int
    """The estimated size of the same request with the whole transcript in it."""
    compaction: FinishedEvent | None
    view: tuple[int, int]
    """Where `Views` keeps it."""


@dataclass
class Replay:
    transcript: Transcript
    views: Views
    calls: list[Call] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tools_left_out: int = 0

    @property
    def compactions(self) -> list[tuple[int, FinishedEvent]]:
        return [(step, call.compaction) for step, call in enumerate(self.calls, 1) if call.compaction]

    @property
    def first_overflow(self) -> int | None:
        """The step at which the whole transcript would no longer have left room for the reply."""
        return next((step for step, call in enumerate(self.calls, 1) if call.uncompacted > call.usage.limit), None)

    def as_json(self) -> dict[str, Any]:
        last = self.calls[-1].usage
        return {
            "version": VERSION,
            "window": last.window,
            "limit": last.limit,
            "counter": last.counter,
            "exact": last.exact,
            "summarizer": last.summarizer,
            "messages": len(self.transcript),
            "tools_left_out": self.tools_left_out,
            "largest_prompt": max(call.usage.tokens for call in self.calls),
            "first_overflow_step": self.first_overflow,
            "steps": [
                {"messages": call.messages, "tokens": call.usage.tokens, "uncompacted_tokens": call.uncompacted}
                for call in self.calls
            ],
            "compactions": [{"step": step, **event} for step, event in self.compactions],
            "warnings": self.warnings,
        }


def play(conversation: Conversation, model: BaseChatModel | None, settings: Mapping[str, Any]) -> Replay:
    if not (model or settings.get("window")):
        raise CommandError("A replay needs a window. Give its size in tokens, as in --window 32768.")
    # Ids tell which original a message of a view stands for. Recorded usage would mislead the counter.
    messages = [
        message.model_copy(update={"id": str(position), "usage_metadata": None})
        for position, message in enumerate(Transcript.of(conversation.messages).messages)
    ]
    transcript = Transcript.of(messages)
    replay, events = Replay(transcript, Views(transcript)), list[Event]()
    tools, fixed = _tools_that_fit(replay, conversation, model, settings)
    compactor = Compactor(model, tools=tools, **{**settings, "hooks": [events.append]})
    played, whole = transcript.start, fixed
    ledger: StoredLedger | None = None
    with Status(err) as status:
        for length in _request_lengths(transcript):
            status.progress("Replaying", length, len(messages), f"message {length:,} of {len(messages):,}")
            result = compactor.maybe_compact(messages[:length], ledger)
            ledger, usage = result.ledger, result.usage
            # What is out of view was never counted, so its estimate is corrected by the count of what is in view.
            ratio = max(0, usage.tokens - fixed) / max(1, sum(map(_size, result.view[transcript.start :])))
            whole += round(ratio * sum(map(_size, messages[played:length])))
            played, whole = length, usage.tokens if result.view == messages[:length] else max(whole, usage.tokens)
            finished = next((event for event in events if event["type"] == "lg_compact.finished"), None)
            replay.calls.append(Call(length, usage, whole, finished, replay.views.add(result.view, ledger)))
            warnings = (event["message"] for event in events if event["type"] == "lg_compact.warning")
            replay.warnings = list(dict.fromkeys([*replay.warnings, *warnings]))
            events.clear()
    return replay


def facts_of(replay: Replay) -> list[tuple[str, str]]:
    last, sizes = replay.calls[-1].usage, [call.usage.tokens for call in replay.calls]
    whole = [call.uncompacted for call in replay.calls]
    without = f"overflows at step {step:,}" if (step := replay.first_overflow) else "fits throughout"
    return [
        ("Transcript", f"{counted(len(replay.transcript), 'message')}, {counted(len(sizes), 'model call')}"),
        ("Window", f"{last.window:,} tokens, with {last.limit:,} for the prompt"),
        ("Compactions", f"{len(replay.compactions):,}; uncompacted, it {without}"),
        ("Largest prompt", f"{max(sizes):,} tokens; uncompacted, {max(whole):,}"),
        ("All prompts", f"{sum(sizes):,} tokens; uncompacted, {sum(whole):,}"),
        ("Summarizer", last.summarizer),
        ("Counts", how_counted(last.exact, last.counter)),
    ]


def show(replay: Replay) -> None:
    show_facts(facts_of(replay))
    if rows := [(step, *_FIGURES(event)) for step, event in replay.compactions]:
        say()
        show_table(("Step", "Tokens before", "after", "Messages before", "after", "Chunks"), rows[:_MOST_ROWS])
        if len(rows) > _MOST_ROWS:
            say(f"{len(rows) - _MOST_ROWS:,} more are in --json and --html.", "dim")
    for warning in replay.warnings:
        say(f"Warning: {warning}", "yellow")


def _tools_that_fit(
    replay: Replay, conversation: Conversation, model: BaseChatModel | None, settings: Mapping[str, Any]
) -> tuple[list[Any], int]:
    """The tools to replay with, and the size of a request that holds only them and the system prompt."""
    empty = [*replay.transcript.messages[: replay.transcript.start], HumanMessage("")]

    def sized(tools: list[Any]) -> tuple[list[Any], int]:
        return tools, Compactor(model, tools=tools, **settings).maybe_compact(empty).usage.tokens

    ours = _our_tools(conversation, settings)
    try:
        return sized([*conversation.tools, *ours])
    except ContextFitError:
        replay.tools_left_out = len(conversation.tools)
        replay.warnings.append(
            "This agent could not start in this window, which its system prompt and "
            f"{counted(len(conversation.tools), 'tool schema')} would fill. The replay leaves the schemas out."
        )
    return sized(ours)


def _request_lengths(transcript: Transcript) -> Iterator[int]:
    """Before each reply, and at the end if a reply is still due."""
    lengths = [at for at, role in enumerate(transcript.roles) if role == "assistant" and at]
    yield from lengths
    if not lengths or transcript.roles[-1] != "assistant":
        yield len(transcript)


def _our_tools(conversation: Conversation, settings: Mapping[str, Any]) -> list[Any]:
    """Those that the middleware would add, unless the conversation already had them."""
    given, taken = Settings.of(settings), {tool["function"]["name"] for tool in conversation.tools}
    tools = context_tools(recall_tool=given.recall_tool, usage_tool=given.usage_tool)
    return [tool for tool in tools if tool.name not in taken]
