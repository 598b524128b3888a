"""Find the context to show beside a hit: a tool call's result, or a question's reply."""

from collections.abc import Iterator
from typing import NamedTuple

from lg_compact.recall.excerpts import around_match, last_lines
from lg_compact.recall.hits import Hit
from lg_compact.recall.originals import Originals
from lg_compact.recall.passages import Passage

# Of a long neighbour, only this much is looked through at each end.
_MAX_CHARS_SCANNED = 20_000
# A question that is waiting for its answer stands near the end of its message.
_QUESTION_CHARS = 200
_MAX_RESULTS = 2


class Piece(NamedTuple):
    """Some characters of the original at a position."""

    position: int
    part: range


def excerpt_of(hit: Hit, originals: Originals, width: int) -> Piece:
    """Choose at most `width` characters around a hit."""
    position = hit.passage.position
    return Piece(position, around_match(originals[position], hit.passage, hit.query, width))


def neighbours_of(excerpt: Piece, query: str, originals: Originals, width: int) -> Iterator[Piece]:
    """Yield pieces of the messages that give an excerpt its context, at most `width` characters of each."""
    for position, part in _related_messages(excerpt, originals, width):
        if len(part) <= width:
            yield Piece(position, part)
            continue
        # The end of an output says how it came out, whether or not it has the query's words.
        text = originals[position]
        head, tail = part[:_MAX_CHARS_SCANNED], part[-_MAX_CHARS_SCANNED:]
        best = around_match(text[head.start : head.stop], Passage(position, 0, len(head)), query, width // 2)
        yield Piece(position, head[best.start : best.stop])
        for ending in last_lines(text[tail.start : tail.stop], width // 2):
            yield Piece(position, tail[ending.start : ending.stop])


def _related_messages(excerpt: Piece, originals: Originals, width: int) -> Iterator[Piece]:
    """Yield the call behind a result, the results of a call, or else the question or reply next to a turn."""
    position, roles = excerpt.position, originals.transcript.roles
    if roles[position] == "tool":
        caller, call = originals.call_of(position)
        if call:
            # The words before a call say why it was made, and are worth having where they are few.
            yield Piece(caller, range(call.stop) if call.stop <= width else call)
        return

    results = originals.results_of(position, excerpt.part)[:_MAX_RESULTS]
    for other in results or _adjacent_turns(position, originals):
        yield Piece(other, range(len(originals[other])))


def _adjacent_turns(position: int, originals: Originals) -> list[int]:
    """Return the positions of the turn that this one answers and of the turn that answers it, where they exist.

    An assistant's turn counts as answered only if it has a question near its end.
    """
    roles = originals.transcript.roles

    def expects_reply(turn: int) -> bool:
        """Return whether a turn is the user's or ends in a question, and the other party speaks next."""
        if turn < 0 or {*roles[turn : turn + 2]} != {"user", "assistant"}:
            return False
        ending = originals[turn][-_QUESTION_CHARS:]
        return roles[turn] == "user" or "?" in ending or "？" in ending

    turns = []
    if expects_reply(position - 1):
        turns.append(position - 1)
    if expects_reply(position):
        turns.append(position + 1)
    return turns
