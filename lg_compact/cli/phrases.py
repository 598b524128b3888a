"""Follow a phrase through a conversation: when it was in view, what took it out, and whether `recall` finds it.

page/phrases.js does the same for the report's search box. A browser test checks that the two agree.
"""

import json
import re
from dataclasses import dataclass, replace
from typing import Literal

from lg_compact.cli.readable import readable
from lg_compact.cli.terminal import say, show_facts
from lg_compact.cli.timeline import Timeline
from lg_compact.cli.views import Altered, Entry, Frame, Views
from lg_compact.graph.compactor import Compactor
from lg_compact.graph.tools import context_tools

State = Literal["absent", "message", "memory", "out"]
"""Not in the conversation, in view in a message, in view only in the memory, or out of view."""


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps, counted from 1, in which the phrase stayed in one place. `why` describes it."""

    first: int
    last: int
    state: State
    why: str


@dataclass(frozen=True)
class Trace:
    """Where a phrase was at each step, and whether `recall` finds it."""

    phrase: str
    stretches: list[Stretch]
    recall_finds: bool
    """Whether the first page of a search for the phrase holds it."""
    recall: str


def trace(timeline: Timeline, phrase: str) -> Trace:
    """Return where the phrase is over the timeline's steps, in view or out of it, and whether `recall` finds it."""
    pattern = _phrase_pattern(phrase)
    finder = _Finder(timeline.views, pattern)
    stretches: list[Stretch] = []
    start: _Location | None = None  # at the first step of the current stretch
    before: _Location | None = None
    for number, step in enumerate(timeline.steps, 1):
        now = finder.locate(step.frame)
        if start and now.continues(start):
            stretches[-1] = replace(stretches[-1], last=number)
        else:
            was_seen = any(stretch.state in ("message", "memory") for stretch in stretches)
            cause = f"the {'compaction' if step.compacted else 'change'} at step {number:,}"
            why = _describe_location(timeline.views, step.frame, cause, before, now, was_seen)
            stretches.append(Stretch(number, number, now.state, why))
            start = now
        before = now
    return Trace(phrase, stretches, *_ask_recall(timeline, phrase, pattern))


def show(found: Trace, timeline: Timeline) -> None:
    """Print where the phrase was at each step, and whether `recall` finds it."""
    say(f'\n{timeline.label}: "{found.phrase}"', "bold underline")
    rows = [(_step_range_label(stretch), stretch.why) for stretch in found.stretches]
    show_facts([*rows, ("Recall", found.recall)])


def _step_range_label(stretch: Stretch) -> str:
    """Return "Step 3" or "Steps 3 to 7" for a stretch."""
    if stretch.first == stretch.last:
        return f"Step {stretch.first:,}"
    return f"Steps {stretch.first:,} to {stretch.last:,}"


def _phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Compile a pattern for the phrase in any case and spacing, as plain text or escaped as in JSON."""
    words = phrase.split()
    plain = r"\s+".join(map(re.escape, words))
    escaped = r"(?:\s|\\[nrtf])+".join(re.escape(json.dumps(word, ensure_ascii=False)[1:-1]) for word in words)
    return re.compile(f"{plain}|{escaped}", re.IGNORECASE)


@dataclass(frozen=True)
class _Location:
    """Where the phrase is at one step."""

    holders: list[int]
    """The positions of the messages that have it."""
    shown: list[int]
    """Those of them that show it in the view."""
    memory: str
    """What else in the view has it, if anything."""

    @property
    def state(self) -> State:
        """Whether the phrase is in a shown message, only in the memory, out of view, or in no message."""
        if self.shown:
            return "message"
        if self.memory:
            return "memory"
        return "out" if self.holders else "absent"

    def continues(self, start: "_Location") -> bool:
        """Tell whether the phrase is still in the place that was named at `start`."""
        if self.state != start.state:
            return False
        return start.shown[-1] in self.shown if self.shown else self.memory == start.memory


class _Finder:
    """Locates a phrase at any step. Each text is searched once, however many steps show it."""

    def __init__(self, views: Views, pattern: re.Pattern[str]) -> None:
        self._views, self._pattern = views, pattern
        matching = {number for number, original in enumerate(views.originals) if pattern.search(original["text"])}
        self._holders = [[at for at, number in enumerate(run) if number in matching] for run in views.transcripts]
        self._altered_matches: dict[int, bool] = {}
        self._matching_texts = {number for number, text in enumerate(views.texts) if pattern.search(text)}

    def locate(self, frame: Frame) -> _Location:
        """Return where the phrase is in one step's transcript and view."""
        holders = [at for at in self._holders[frame.transcript.run] if at < frame.transcript.length]
        showing, memory = set[int](), ""
        for entry in self._views.entries(frame):
            if isinstance(entry, int):
                showing.add(entry)
            elif self._has_phrase(frame, entry):
                showing.update(at for at, text in entry["shows"] if text in self._matching_texts)
                memory = memory or self._place_in(entry)
        return _Location(holders, [at for at in holders if at in showing], memory)

    def _has_phrase(self, frame: Frame, entry: Altered) -> bool:
        """Tell whether an altered message of the view holds the phrase."""
        if id(entry) not in self._altered_matches:
            self._altered_matches[id(entry)] = bool(self._pattern.search(self._views.text(frame, entry)))
        return self._altered_matches[id(entry)]

    def _place_in(self, entry: Altered) -> str:
        """Name the part of an altered message that holds the phrase: a summary, the memory, or added text."""
        for text, *span in entry["parts"]:
            if span and text in self._matching_texts:
                return f"the summary of messages {span[0] + 1:,} to {span[1]:,}"
        return "the memory" if len(entry["parts"]) > 1 else "text that compaction added"


def _describe_location(
    views: Views, frame: Frame, cause: str, before: _Location | None, now: _Location, was_seen: bool
) -> str:
    """Return a sentence on where the phrase is, or what took it out of view. `cause` names this step's change."""
    is_back = was_seen and before is not None and before.state in ("out", "absent")
    in_view = "Back in view" if is_back else "In view"
    if now.state == "message":
        position = now.shown[-1]
        return f"{in_view}, in message {position + 1:,} ({views.original(frame, position)['by']})."
    if now.state == "memory":
        return f"{in_view}, only in {now.memory}."
    if before and before.state == "memory":
        return f"Out of view: {cause} left it out of {before.memory}."
    if now.state == "absent":
        return "Gone: its message was edited or removed." if before else "Not in the conversation."
    return f"Out of view: {_describe_removal(views.entries(frame), cause, before, now)}."


def _describe_removal(entries: list[Entry], cause: str, before: _Location | None, now: _Location) -> str:
    """Return a clause on how the phrase's message left the view: edited, cut, summarized or left out."""
    last_shown = before.shown[-1] if before and before.shown else None
    if last_shown is not None and last_shown not in now.holders:
        return f"message {last_shown + 1:,} was edited or removed"
    position = now.holders[-1] if last_shown is None else last_shown
    message = f"message {position + 1:,}"
    altered = [entry for entry in entries if not isinstance(entry, int)]
    if any(position in entry["cut"] for entry in altered):
        return f"{message} was cut as it arrived" if last_shown is None else f"{cause} cut {message}"
    if any(position in range(*span) for entry in altered for _, *span in entry["parts"] if span):
        return f"{cause} replaced {message} with a summary"
    return f"{message} was left out"


def _ask_recall(timeline: Timeline, phrase: str, pattern: re.Pattern[str]) -> tuple[bool, str]:
    """Search as the agent would at the end of the conversation. Return whether it succeeds, and a sentence on that."""
    transcript, ledger = timeline.transcript, timeline.ledger
    if not ledger.recall_tool:
        return False, "The agent has no recall tool."
    holder = next((at for at, message in enumerate(transcript.messages) if pattern.search(readable(message))), None)
    if holder is None:
        return False, "No message has it, so recall cannot find it."
    tools = context_tools(recall_tool=ledger.recall_tool, usage_tool=None)
    compactor = Compactor(tools=tools, window=timeline.steps[-1].usage.window)
    finds = bool(pattern.search(compactor.recall(transcript.messages, ledger.dump(), query=phrase)))
    search = "A search for it finds it." if finds else "The first page of a search for it misses it."
    return finds, f"The ref {transcript.refs[holder]} returns it, in message {holder + 1:,}. {search}"
