"""Play a scenario under one setup, one model call at a time. The recorded replies stay as they were."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda

from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import role_of
from lg_compact.core.history.pairing import paired
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.evals.meter import Meter, shared_length
from lg_compact.evals.scenario import Scenario
from lg_compact.evals.setups import Agent, AnySetup, CompactorThread, Thread
from lg_compact.evals.wording import mentions, text_in
from lg_compact.graph.compactor import Compactor
from lg_compact.providers.backend import Backends

_MIN_LOG_TOKENS = 64
_MARKUP_TOKENS = 24


@dataclass(frozen=True)
class Step:
    """One request of the agent."""

    length: int
    """How many of the scenario's messages came before it."""
    view: Sequence[BaseMessage]
    tokens: int
    fits: bool
    compacted: bool
    """Whether the view is no longer the last one with the new messages added."""


class Playback:
    """A scenario that has been played to its end. Construction plays it.

    Args:
        repeat: Do each compaction a second time, to fill in `repeat_problems`.
        on_step: Called after each request with the number of messages that it added.
    """

    def __init__(
        self,
        scenario: Scenario,
        setup: AnySetup,
        agent: Agent,
        *,
        repeat: bool = False,
        on_step: Callable[[int], None] = lambda added: None,
    ) -> None:
        self.scenario, self.setup, self.agent = scenario, setup, agent
        self.recorded = list(_portable_copies(scenario.messages))
        self.messages = [message.model_copy(deep=True) for message in self.recorded]
        """What the setup is given. It differs from `recorded` only if the setup has changed it."""
        self.steps: list[Step] = []
        self._repeat, self._on_step = repeat, on_step
        self._repeat_problems: list[str] = []
        backends = Backends()
        self.meter = Meter(backends.of(agent.model).prices, backends.of(setup.summarizer or agent.model).prices)
        # Inside a runnable, so that every model which the setup calls inherits the callback.
        playing = RunnableLambda(self._play_to_end, name="play")
        self.end: Thread = playing.invoke(None, {"callbacks": [self.meter]})
        """The thread as the conversation left it."""
        self.compactions = sum(step.compacted for step in self.steps)
        self.compacted = self._advance(self.end, len(self.messages), len(self.messages), force=True)
        """The thread just after one more compaction, which is in neither the cost nor the count."""

    @cached_property
    def lost_constraints(self) -> list[str]:
        """The constraints that are missing from some request after they were said."""
        lost = []
        for words in dict.fromkeys(self.scenario.constraints):
            said = (at for at, message in enumerate(self.recorded) if mentions(text_in([message]), words))
            said_at = next(said, len(self.recorded) - 1)
            later = [step for step in self.steps if step.length > said_at]
            # Between compactions a view only grows.
            changed = [later[0], *(step for step in later if step.compacted)]
            if not all(mentions(text_in(step.view), words) for step in changed):
                lost.append(words)
        return lost

    @cached_property
    def repeat_problems(self) -> list[str]:
        """For each compaction, how doing it again differed, or "" if it did not.

        Unless the playback was made with `repeat`, the first read plays the scenario again, which may call the model.
        """
        played = self if self._repeat else Playback(self.scenario, self.setup, self.agent, repeat=True)
        return played._repeat_problems

    @cached_property
    def consolidated(self) -> Sequence[BaseMessage]:
        """The view after one more turn, in which the log outgrows its budget and is merged.

        The first read may call the summarizer. With no summaries, or under another library, it is the compacted view.
        """
        thread = self.compacted
        if not isinstance(thread, CompactorThread):
            return thread.view
        summaries = Ledger.load_or_empty(thread.ledger).summaries
        if not summaries:
            return thread.view
        log_tokens = sum(estimate_text(summary.text) + _MARKUP_TOKENS for summary in summaries)
        changes = {"summary_budget_tokens": max(_MIN_LOG_TOKENS, log_tokens), "keep_tokens": 0, "keep_messages": 0}
        settings = Settings.of({**changes, "min_messages": 1}, thread.settings)
        compactor = Compactor(self.agent.model, tools=thread.bound, settings=settings)
        turn = [*pause_after(self.messages), HumanMessage("Go on.")]
        return replace(thread, compactor=compactor).extended(turn, force=True).view

    def _play_to_end(self, _: None) -> Thread:
        """Prepare and bill the request before each recorded reply, and return the final thread."""
        thread = self.setup.start(self.agent)
        replies = [at for at, message in enumerate(self.messages) if at and role_of(message) == "assistant"]
        for start, stop in pairwise([0, *replies, len(self.messages)]):
            thread = self._advance(thread, start, stop)
            if stop < len(self.messages):
                self.meter.add_agent_call(thread.view, thread.tools, self.messages[stop])
            self._on_step(stop - start)
        return thread

    def _advance(self, before: Thread, start: int, stop: int, *, force: bool = False) -> Thread:
        """Return the thread with the messages from `start` to `stop` added, and record its next request as a step.

        `force` makes it compact. With `repeat`, a compaction is done again, and any difference recorded.
        """
        added = self.messages[start:stop]
        thread = before.extended(added, force=force)
        compacted = shared_length(before.view, thread.view) < len(before.view)
        self.steps.append(Step(stop, thread.view, thread.tokens, thread.fits, compacted))
        if compacted and self._repeat and isinstance(thread, CompactorThread):
            self._repeat_problems.append(_repeat_problem(lambda: before.extended(added, force=force), thread))
        return thread


def pause_after(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return a filler assistant message if one must come before another user turn, as strict templates demand."""
    return [] if role_of(messages[-1]) == "assistant" else [AIMessage("(paused)")]


def _repeat_problem(redo: Callable[[], Thread], first: CompactorThread) -> str:
    """Repeat a compaction, as a retry would. Return how it differed from the first, or "" if it did not.

    Calling the summarizer again counts as a difference. With estimated counts, two repeats are compared instead.
    """
    # The summarizer's replies have just recalibrated an estimate, so two later attempts are compared.
    view = first.view if first.usage and first.usage.exact else redo().view
    calls = first.compactor.stats.summarizer_calls
    if redo().view != view:
        return "gave another view"
    return "called the summarizer again" if first.compactor.stats.summarizer_calls > calls else ""


def _portable_copies(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Copy the messages in a form that any provider accepts, since the model may not be the one that wrote them.

    Every call gets a result and an id of its own. Recorded usage is dropped, as it describes another request.
    """
    used, new_ids = set[str | None](), dict[Any, str]()
    for position, message in enumerate(paired(messages)):
        changes: dict[str, Any] = {"id": f"played-{position}"}
        if isinstance(message, AIMessage):
            ids = [call["id"] for call in message.tool_calls]
            new_ids = {old: f"{old}_{position}" for old in ids if old in used}
            used.update(ids)
            changes |= {"usage_metadata": None, "tool_calls": _with_new_ids(message.tool_calls, new_ids)}
            if isinstance(message.content, list):
                changes["content"] = _with_new_ids(message.content, new_ids)
        elif isinstance(message, ToolMessage):
            changes["tool_call_id"] = new_ids.get(message.tool_call_id, message.tool_call_id)
        yield message.model_copy(update=changes)


def _with_new_ids(items: Sequence[Any], new_ids: Mapping[Any, str]) -> list[Any]:
    """Replace the ids of tool calls, or of the content blocks that repeat them."""
    return [
        {**item, "id": new_ids[item["id"]]} if isinstance(item, dict) and item.get("id", "") in new_ids else item
        for item in items
    ]
