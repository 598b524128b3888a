"""Store every step's transcript and view compactly.

A transcript extends the one before until a message is edited or removed, and a view does until a compaction. So a run
of them is kept once, and a step is a length into it. A message shown whole is just its position, and any other text is
kept once however often it appears.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from langchain_core.messages import BaseMessage

from lg_compact.cli.readable import readable
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import role_of, speaker
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.quoting import quoted
from lg_compact.core.tokens.estimate import estimate_message

_QUOTATION = re.compile(r'<(\w+) [^<>]*\bref="([\w+]+)"[^<>]*>\n(.*?)\n</\1>', re.DOTALL)
_DESCRIPTIONS = ("record", "attachment")
"""The tags in memory that name a message but do not quote its text."""


class Original(TypedDict):
    """One version of a message of the transcript."""

    by: str
    ref: str
    tokens: int
    text: str


class Altered(TypedDict):
    """A message of a view that differs from the transcript's: a cut message, the memory, or an added one."""

    by: str
    tokens: int
    of: list[int]
    """The positions that it stands for: several for a request of several messages, and none if it was added."""
    shows: list[tuple[int, int]]
    """Those positions and the ones that its memory quotes, each with the number of the text that is shown of it."""
    cut: list[int]
    """The positions that it shows only in part."""
    parts: list[list[int]]
    """Its text in pieces. Each is the number of a text, and for a summary the start and stop of its originals."""


Entry = int | Altered


class Prefix(NamedTuple):
    """The first `length` items of one run of transcripts or views."""

    run: int
    length: int


class Estimates(NamedTuple):
    """The estimated tokens of a step's messages, without the system prompt and tools that its request adds."""

    transcript: int
    view: int


@dataclass(frozen=True)
class Frame:
    """Where `Views` keeps one transcript and its view."""

    transcript: Prefix
    view: Prefix


def numbered(messages: Sequence[BaseMessage], start: int = 0) -> list[BaseMessage]:
    """Return copies whose ids are their positions, so that a message in a view can be traced to its original."""
    return [message.model_copy(update={"id": str(position)}) for position, message in enumerate(messages, start)]


class Views:
    """The transcripts and views of all steps. Messages must come from `numbered`."""

    def __init__(self) -> None:
        self.originals: list[Original] = []
        self.transcripts: list[list[int]] = []
        """Runs of indexes into `originals`."""
        self.runs: list[list[Entry]] = []
        self.texts: list[str] = []
        self._original_numbers: dict[tuple[str, str], int] = {}
        self._text_numbers: dict[str, int] = {}
        self._last_fingerprints: list[str] = []
        self._last_view: Sequence[BaseMessage] = []

    def add(self, transcript: Transcript, ledger: Ledger, view: Sequence[BaseMessage]) -> Frame:
        """Store one step's transcript and view, and return the frame that finds them again."""
        edited = not self.transcripts or not _starts_with(transcript.fingerprints, self._last_fingerprints)
        if edited:
            self.transcripts.append([])
        if edited or not _starts_with(view, self._last_view):
            self.runs.append([])
        self._last_fingerprints, self._last_view = transcript.fingerprints, view
        numbers, entries = self.transcripts[-1], self.runs[-1]
        numbers += [self._original_number(transcript, at) for at in range(len(numbers), len(transcript))]
        entries += [self._entry_for(message, transcript, ledger) for message in view[len(entries) :]]
        return Frame(Prefix(len(self.transcripts) - 1, len(transcript)), Prefix(len(self.runs) - 1, len(view)))

    def original(self, frame: Frame, position: int) -> Original:
        """Return the message at this position of a step's transcript."""
        return self.originals[self.transcripts[frame.transcript.run][position]]

    def entries(self, frame: Frame) -> list[Entry]:
        """Return a step's view: a position for each message that is shown whole, and an `Altered` for any other."""
        return self.runs[frame.view.run][: frame.view.length]

    def text(self, frame: Frame, entry: Entry) -> str:
        """Return the text of one entry of a step's view."""
        if isinstance(entry, int):
            return self.original(frame, entry)["text"]
        return "".join(self.texts[part[0]] for part in entry["parts"])

    def estimates(self, frame: Frame) -> Estimates:
        """Estimate the tokens of a step's transcript and of its view."""
        numbers = self.transcripts[frame.transcript.run][: frame.transcript.length]
        sizes = [self.originals[number]["tokens"] for number in numbers]
        shown = (sizes[entry] if isinstance(entry, int) else entry["tokens"] for entry in self.entries(frame))
        return Estimates(transcript=sum(sizes), view=sum(shown))

    def _entry_for(self, message: BaseMessage, transcript: Transcript, ledger: Ledger) -> Entry:
        """Return a message's position if the view shows it unchanged, or else a record of how it differs.

        The record's texts are added to `texts`.
        """
        text, positions = readable(message), _positions_of(message, transcript, ledger)
        if len(positions) == 1 and self._original_text(positions[0]) == text:
            return positions[0]
        first_of_user = next((shown for shown in self._last_view if role_of(shown) == "user"), None)
        is_memory = message is first_of_user and len(ledger.hidden(transcript)) > 0
        memory, _, own_text = text.partition("</memory>") if is_memory else ("", "", text)
        shown = _quotations(memory, transcript) | dict.fromkeys(positions, own_text)
        return {
            "by": speaker(message),
            "tokens": estimate_message(message),
            "of": list(positions),
            "shows": [(at, self._text_number(part)) for at, part in shown.items()],
            "cut": [at for at, part in shown.items() if not _shows_whole(part, self._original_text(at))],
            "parts": self._memory_parts(text, transcript, ledger) if is_memory else [[self._text_number(text)]],
        }

    def _memory_parts(self, text: str, transcript: Transcript, ledger: Ledger) -> list[list[int]]:
        """Split the memory's text around its summaries, and return the pieces as `Altered.parts`.

        Each is its text's number, followed for a summary by the start and stop of the messages that it covers. A
        summary that the text lacks gets an empty piece, to link from.
        """
        parts = []
        for span, summary in ledger.placed(transcript):
            words = _as_quoted(summary.text)
            before = ""
            if words and words in text:
                before, _, text = text.partition(words)
            else:
                words = ""
            parts += [[self._text_number(before)], [self._text_number(words), span.start, span.stop]]
        return [*parts, [self._text_number(text)]]

    def _original_text(self, position: int) -> str:
        """Return the text of the message at this position of the newest transcript."""
        return self.originals[self.transcripts[-1][position]]["text"]

    def _original_number(self, transcript: Transcript, position: int) -> int:
        """Return a message's index in `originals`, and add it if it is new."""
        message, ref = transcript.messages[position], transcript.refs[position]
        key = (ref, transcript.fingerprints[position])
        if key not in self._original_numbers:
            self._original_numbers[key] = len(self.originals)
            tokens = estimate_message(message)
            self.originals.append({"by": speaker(message), "ref": ref, "tokens": tokens, "text": readable(message)})
        return self._original_numbers[key]

    def _text_number(self, text: str) -> int:
        """Return a text's index in `texts`, and add it if it is new."""
        if text not in self._text_numbers:
            self._text_numbers[text] = len(self.texts)
            self.texts.append(text)
        return self._text_numbers[text]


def _starts_with(items: Sequence[object], start: Sequence[object]) -> bool:
    return items[: len(start)] == start


def _positions_of(message: BaseMessage, transcript: Transcript, ledger: Ledger) -> range:
    """Return the positions in the transcript that a message of the view stands for. An added one has none."""
    if not (message.id and message.id.isdecimal()):
        return range(0)
    position = int(message.id)
    # A hidden request that stays in view has the id of its last message.
    if transcript.roles[position] == "user" and position in ledger.hidden(transcript):
        return transcript.request(position + 1)
    return range(position, position + 1)


def _quotations(memory: str, transcript: Transcript) -> dict[int, str]:
    """Return what the memory quotes of hidden messages, by position."""
    quotations = _QUOTATION.findall(memory)
    positions = transcript.positions
    return {positions[ref]: text for tag, ref, text in quotations if ref in positions and tag not in _DESCRIPTIONS}


def _shows_whole(shown: str, original: str) -> bool:
    """Tell whether the shown text holds all of the original, as it is or as a quotation escapes it."""
    return original.strip() in shown or _as_quoted(original).strip() in shown


def _as_quoted(text: str) -> str:
    """Return the text as it is escaped inside a quotation."""
    return "\n".join(quoted("record", text).split("\n")[1:-1])
