"""Play a finished conversation through the compactor, one model call at a time. The replies stay as they were."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import Status, counted, err, say, show_facts, show_table, show_warnings
from lg_compact.cli.timeline import Step, Timeline
from lg_compact.cli.transcripts import Conversation
from lg_compact.cli.views import numbered
from lg_compact.core.errors import ContextFitError
from lg_compact.core.events import Event, FinishedEvent
from lg_compact.core.history.ledger import Ledger, StoredLedger
from lg_compact.core.history.memo import per_message
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.graph.compactor import CompactionResult, Compactor
from lg_compact.graph.tools import context_tools
from lg_compact.providers.backend import Backends

VERSION = 1

_MAX_ROWS = 20
_compaction_figures = itemgetter("tokens_before", "tokens_after", "messages_before", "messages_after", "chunks")
_message_tokens = per_message(estimate_message)


@dataclass
class Replay(Timeline):
    """The steps that compaction would have made of a saved conversation."""

    label = "Replay"
    fixed_label = "Tool schemas"
    caveat = (
        "What compaction would do with these settings, not what a model was sent. The replies stay as they were, "
        "and the cost assumes a prefix cache."
    )

    compactions: list[tuple[int, FinishedEvent]] = field(default_factory=list)
    """Each with the number of its step."""
    tools_left_out: int = 0

    def as_json(self) -> dict[str, Any]:
        """Return the output of `replay --json`."""
        last = self.steps[-1].usage
        return {
            "version": VERSION,
            "window": last.window,
            "limit": self.steps[-1].limit,
            "counter": last.counter,
            "exact": last.exact,
            "summarizer": last.summarizer,
            "messages": len(self.transcript),
            "tools_left_out": self.tools_left_out,
            "largest_prompt": max(step.usage.tokens for step in self.steps),
            "first_overflow_step": self.first_overflow,
            "steps": self.sizes(),
            "compactions": [{"step": step, **event} for step, event in self.compactions],
            "bill": self.bill.as_json(),
            "warnings": self.warnings,
        }


def play(conversation: Conversation, model: BaseChatModel | None, settings: Mapping[str, Any]) -> Replay:
    """Compact the conversation before each reply. `model` summarizes; without it, digests are used.

    Shows a progress bar, and ignores the `hooks` setting. Raise `CommandError` with neither a model nor a window.
    """
    if not (model or settings.get("window")):
        raise CommandError("A replay needs a window. Give its size in tokens, as in --window 32768.")
    # Recorded usage would mislead the counter.
    originals = Transcript.of(conversation.messages).messages
    messages = numbered([message.model_copy(update={"usage_metadata": None}) for message in originals])
    transcript = Transcript.of(messages)
    replay, events = Replay(transcript), list[Event]()
    tools, fixed = _tools_that_fit(replay, conversation, model, settings)
    compactor = Compactor(model, tools=tools, **{**settings, "hooks": [events.append]})
    request, whole = Transcript.of(messages[: transcript.start]), fixed
    tool_tokens = fixed - _empty_request_tokens(transcript, model, [], settings)
    ledger: StoredLedger | None = None
    with Status(err) as status:
        for length in _request_lengths(transcript):
            status.progress("Replaying", length, len(messages), f"message {length:,} of {len(messages):,}")
            result = compactor.maybe_compact(messages[:length], ledger)
            ledger, usage = result.ledger, result.usage
            # What is out of view was never counted, so its estimate is corrected by the count of what is in view.
            ratio = max(0, usage.tokens - fixed) / max(1, sum(map(_message_tokens, result.view[transcript.start :])))
            whole += round(ratio * sum(map(_message_tokens, messages[len(request) : length])))
            request = request.continued(messages[:length], unchanged=len(request))
            whole = usage.tokens if result.view == messages[:length] else max(whole, usage.tokens)
            _add_step(replay, request, result, whole, tool_tokens, events)
            events.clear()
    replay.warnings += replay.size_warnings()
    replay.prices = Backends().of(model).prices
    replay.summarizer = compactor.stats.bill.summarizer
    return replay


def _add_step(
    replay: Replay, request: Transcript, result: CompactionResult, whole: int, tool_tokens: int, events: list[Event]
) -> None:
    """Add a request to the replay, with its compaction and warnings. `whole` is its size without compaction."""
    replay.ledger = Ledger.load(result.ledger)
    frame = replay.views.add(request, replay.ledger, result.view)
    finished = next((event for event in events if event["type"] == "lg_compact.finished"), None)
    tokens_before = finished["tokens_before"] if finished else None
    replay.steps.append(
        Step(frame, result.usage, whole, tool_tokens, compacted=bool(finished), tokens_before=tokens_before)
    )
    if finished:
        replay.compactions.append((len(replay.steps), finished))
    for event in events:
        if event["type"] == "lg_compact.warning" and event["message"] not in replay.warnings:
            replay.warnings.append(event["message"])


def show(replay: Replay) -> None:
    """Print a replay's figures, its compactions and its warnings."""
    show_facts(replay.facts())
    rows = [(step, *_compaction_figures(event)) for step, event in replay.compactions]
    if rows:
        say()
        show_table(("Step", "Tokens before", "after", "Messages before", "after", "Chunks"), rows[:_MAX_ROWS])
        if len(rows) > _MAX_ROWS:
            say(f"{len(rows) - _MAX_ROWS:,} more are in --json and --html.", "dim")
    show_warnings(replay.warnings)


def _tools_that_fit(
    replay: Replay, conversation: Conversation, model: BaseChatModel | None, settings: Mapping[str, Any]
) -> tuple[list[Any], int]:
    """Return the tools to replay with, and the size of a request that holds only them and the system prompt.

    If the conversation's tools do not fit, leave them all out, and record that and a warning in `replay`.
    """
    ours = _middleware_tools(conversation, settings)
    tools = [*conversation.tools, *ours]
    try:
        return tools, _empty_request_tokens(replay.transcript, model, tools, settings)
    except ContextFitError:
        replay.tools_left_out = len(conversation.tools)
        replay.warnings.append(
            "This agent could not start in this window, which its system prompt and "
            f"{counted(len(conversation.tools), 'tool schema')} would fill. The replay leaves the schemas out."
        )
    return ours, _empty_request_tokens(replay.transcript, model, ours, settings)


def _empty_request_tokens(
    transcript: Transcript, model: BaseChatModel | None, tools: list[Any], settings: Mapping[str, Any]
) -> int:
    """Count a request that holds only the system prompt, these tools and an empty user message.

    Raise `ContextFitError` if they leave no room in the window.
    """
    empty = [*transcript.messages[: transcript.start], HumanMessage("")]
    return Compactor(model, tools=tools, **settings).maybe_compact(empty).usage.tokens


def _request_lengths(transcript: Transcript) -> Iterator[int]:
    """Yield the number of messages before each reply, and at the end if a reply is still due."""
    lengths = [at for at, role in enumerate(transcript.roles) if role == "assistant" and at]
    yield from lengths
    if not lengths or transcript.roles[-1] != "assistant":
        yield len(transcript)


def _middleware_tools(conversation: Conversation, settings: Mapping[str, Any]) -> list[Any]:
    """Return the tools that the middleware would add, unless the conversation already has them."""
    given, taken = Settings.of(settings), {tool["function"]["name"] for tool in conversation.tools}
    tools = context_tools(recall_tool=given.recall_tool, usage_tool=given.usage_tool)
    return [tool for tool in tools if tool.name not in taken]
