"""Choosing which of the user's earlier messages to quote.

Nothing is reworded, and the order is kept. While they fit, all are quoted, a repeated one where it was last said.
Past the budget, those that still bind come first: the summarizer picks them by ref, and cue words do where it has not.
Then come the first message, the last one that said more than "go on", and the newest ones.

Whatever is quoted out of turn brings with it the later words that may lift or change it, or is not quoted at all.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from lg_compact.core.history.messages import text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.cues import Sentence, says_go_on, sentences_in
from lg_compact.core.memory.task import Verdict, asks_a_question, wording_of
from lg_compact.core.quoting import quoted

_GAP = " […] "
# Bounds on the work of one compaction. No budget holds more than these.
_MOST_RULES = 200
_MOST_CHARACTERS_READ = 4_000_000
# Of the later sentences that only share a rule's subject, the newest say how things stand.
_NEWEST_MENTIONS = 2
# "Yes" and "the second one" mean nothing without the question.
_SHORT_ANSWER, _QUESTION_CHARS = 40, 160
# A change that has no cue and no word of its rule is mostly a short statement, such as "It's Robert."
_SHORT_STATEMENT, _NEWEST_STATEMENTS = 80, 3


class Extract(NamedTuple):
    """A message, or one sentence of it."""

    position: int
    sentence: int | None = None
    """Its number, or None for the whole message."""


class UserWords:
    def __init__(self, transcript: Transcript, positions: Sequence[int], verdict: Verdict) -> None:
        """`positions` are those of the hidden user and system messages, in order."""
        self._transcript, self._verdict = transcript, verdict
        newest = {(transcript.roles[at], wording_of(transcript, at)): at for at in positions}
        self.positions = sorted(at for at in newest.values() if text_of(transcript.messages[at]).strip())
        self._amendments: dict[Extract, list[Extract]] = {}

    def choose(self, chars: int, beside: Collection[int] = ()) -> dict[int, str]:
        """`<said>` elements by position, within so many characters. The messages at `beside` are quoted anyway."""
        quotes = _Quotes(self, chars, beside)
        if quotes.add([Extract(at) for at in self.positions]):
            return quotes.elements
        for rule in (rule for at in beside for rule in self._rules_in(at)):
            quotes.add(self._amendments_of(rule))
        for extract in self.binding:
            # The whole message reads better than its rule alone, where that is cheap.
            if not quotes.add_with_amendments(Extract(extract.position), at_most=chars // 4):
                quotes.add_with_amendments(extract)
        for at in (*self.positions[:1], *self._substantial[-1:], *self._statements, *reversed(self.positions)):
            quotes.add_with_amendments(Extract(at))
        return quotes.elements

    @cached_property
    def binding(self) -> list[Extract]:
        """What may still bind, the surest first."""
        transcript, verdict = self._transcript, self._verdict
        picked = [at for at in reversed(self.positions) if transcript.refs[at] in verdict.binding]
        unjudged = [at for at in reversed(self._read) if at >= verdict.judged or transcript.roles[at] == "system"]
        rules = [rule for at in (*picked, *unjudged) for rule in self._rules_in(at)]
        rules.sort(key=self._firmness_of, reverse=True)
        whole = [Extract(at) for at in picked]
        return [*whole, *rules[:_MOST_RULES]]

    def with_amendments(self, extract: Extract) -> list[Extract]:
        subjects: Sequence[Extract] = [extract]
        if extract.sentence is None:
            subjects = self._rules_in(extract.position) or subjects
        return [extract, *(later for subject in subjects for later in self._amendments_of(subject))]

    def element(self, position: int, numbers: Collection[int | None]) -> str:
        """The message, or these of its sentences with a mark for what is left out."""
        transcript = self._transcript
        text = text_of(transcript.messages[position])
        if None not in numbers:
            found = enumerate(self._sentences(position))
            excerpt = _GAP.join(sentence.text for number, sentence in found if number in numbers) + _GAP
            text = min(text, excerpt.rstrip(), key=len)
        return self._question_before(position) + said(transcript, position, text, self._verdict)

    def size(self, position: int) -> int:
        return len(text_of(self._transcript.messages[position]))

    def _question_before(self, position: int) -> str:
        transcript = self._transcript
        if not position or self.size(position) > _SHORT_ANSWER or transcript.roles[position - 1] != "assistant":
            return ""
        if not asks_a_question(transcript.messages[position - 1]):
            return ""
        text = text_of(transcript.messages[position - 1]).strip()
        if len(text) > _QUESTION_CHARS:
            text = "[…] " + text[-_QUESTION_CHARS:].partition(" ")[2]
        return said(transcript, position - 1, text) + "\n"

    @cached_property
    def _read(self) -> list[int]:
        """The messages that are searched for rules: the first, and as many of the newest as time allows."""
        read, room = [], _MOST_CHARACTERS_READ
        for position in reversed(self.positions):
            if room > 0 or position == self.positions[0]:
                read.append(position)
                room -= self.size(position)
        return read[::-1]

    @cached_property
    def _substantial(self) -> list[int]:
        return [at for at in self._read if not self._transcript.derived(at, says_go_on)]

    @cached_property
    def _statements(self) -> list[int]:
        """The newest short statements after a rule that no summarizer has judged. Any of them may have changed it."""
        rules = [at for at, number in self.binding if number is not None and at >= self._verdict.judged]
        first_rule = min(rules, default=len(self._transcript))
        short = [at for at in self._substantial if at > first_rule and self.size(at) <= _SHORT_STATEMENT]
        statements = [at for at in short if not asks_a_question(self._transcript.messages[at])]
        return statements[::-1][:_NEWEST_STATEMENTS]

    def _sentences(self, position: int) -> list[Sentence]:
        return self._transcript.derived(position, sentences_in)

    def _rules_in(self, position: int) -> list[Extract]:
        sentences = enumerate(self._sentences(position))
        return [Extract(position, number) for number, sentence in sentences if sentence.firmness]

    def _firmness_of(self, rule: Extract) -> int:
        if rule.sentence is None:
            return 0
        return self._sentences(rule.position)[rule.sentence].firmness

    def _amendments_of(self, extract: Extract) -> list[Extract]:
        if extract not in self._amendments:
            self._amendments[extract] = list(self._find_amendments(*extract))
        return self._amendments[extract]

    def _find_amendments(self, position: int, number: int | None) -> Iterator[Extract]:
        own = self._sentences(position)
        is_rule = number is not None
        subject = frozenset().union(*(sentence.words for at, sentence in enumerate(own) if number in (at, None)))
        mentions: list[Extract] = []
        # The very next message may change a rule without naming it.
        following = next((at for at in self._read if at > position), None)
        for later in (at for at in self._read if at > position):
            for later_number, sentence in enumerate(self._sentences(later)):
                shared = len(subject & sentence.words)
                is_reply = is_rule and sentence.changes and not sentence.firmness and later == following
                if is_reply or sentence.takes_back or (sentence.changes and shared >= (1 if is_rule else 2)):
                    # The sentences around a change may say what it is.
                    is_short = self.size(later) < 3 * _QUESTION_CHARS
                    yield Extract(later) if is_short else Extract(later, later_number)
                elif is_rule and shared >= min(2, max(1, len(subject) - 1)):
                    mentions.append(Extract(later, later_number))
        yield from mentions[-_NEWEST_MENTIONS:]


class _Quotes:
    """The quotations chosen so far, within a hard budget."""

    def __init__(self, words: UserWords, chars: int, beside: Collection[int]) -> None:
        self.elements: dict[int, str] = {}
        self._words, self._beside = words, beside
        self._room = chars + 1  # the last element needs no line break
        self._numbers: dict[int, frozenset[int | None]] = {}

    def add_with_amendments(self, extract: Extract, at_most: int | None = None) -> bool:
        position, number = extract
        if position in self._beside or None in self._numbers.get(position, ()):
            return True
        # Asked first, because finding amendments reads every later message.
        is_too_long = number is None and self._words.size(position) > min(self._room, at_most or self._room)
        if is_too_long or self._cost(self._grown([extract])) > self._room:
            return False
        return self.add(self._words.with_amendments(extract))

    def add(self, extracts: Sequence[Extract]) -> bool:
        """All of them, or none."""
        grown = self._grown(extracts)
        whole = [at for at, numbers in grown.items() if None in numbers and at not in self.elements]
        if sum(map(self._words.size, whole)) > self._room or self._cost(grown) > self._room:
            return False
        self._room -= self._cost(grown)
        self._numbers |= grown
        self.elements |= {at: self._words.element(at, numbers) for at, numbers in grown.items()}
        return True

    def _grown(self, extracts: Sequence[Extract]) -> dict[int, frozenset[int | None]]:
        grown: dict[int, frozenset[int | None]] = {}
        for position, number in extracts:
            if position not in self._beside:
                grown[position] = grown.get(position, self._numbers.get(position, frozenset())) | {number}
        return grown

    def _cost(self, grown: Mapping[int, Collection[int | None]]) -> int:
        new = sum(len(self._words.element(at, numbers)) + 1 for at, numbers in grown.items())
        return new - sum(len(self.elements[at]) + 1 for at in grown if at in self.elements)


def said(transcript: Transcript, position: int, text: str, verdict: Verdict | None = None) -> str:
    ref = transcript.refs[position]
    status = "finished" if verdict and ref in verdict.finished else ""
    return quoted("said", text, by=transcript.roles[position], ref=ref, status=status)
