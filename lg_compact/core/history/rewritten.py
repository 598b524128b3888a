"""Reads the messages of a call that the app has changed on their way from the state to the model.

Such changes are made anew for each call and never stored. Two kinds hide nothing, and must not void a summary:

- What was added, as a message or around one, is sent but never remembered.
- A result that was cleared for room keeps the name under which the ledger knows it.

Any other change is taken for a redaction. The changed message is a new one, so memory of the old one is not shown.
"""

import operator
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import Block, block_text, blocks_of, calls_of, is_text, role_of, text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.estimate import estimate_message

# Additions are sent whole. Past these shares of the window they are read as ordinary text, which can be cut.
_MAX_FOR_ASIDES, _MAX_AROUND_A_MESSAGE = 0.25, 0.1
# How LangChain's `ContextEditingMiddleware` marks what it has cleared.
_CLEARED = "context_editing"

Read = Callable[[Sequence[BaseMessage], str], Transcript]
"""Reads a list of messages. The second argument keeps different readings of one thread apart in a cache."""


def are_the_same(these: Sequence[object], those: Sequence[object]) -> bool:
    """Tell whether two lists hold the very same objects."""
    return these is those or (len(these) == len(those) and all(map(operator.is_, these, those)))


def without_leading_system(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    start = next((index for index, message in enumerate(messages) if role_of(message) != "system"), len(messages))
    return messages[start:] if start else messages


def read_given(
    given: Sequence[BaseMessage], stored: Sequence[BaseMessage], read: Read, window: int, renamed: Mapping[str, str]
) -> Transcript:
    """Return the transcript of the messages that a model is `given`, with the app's additions set aside.

    `stored` is the state's messages, to compare with. `renamed`, the ledger's table, identifies a result that was
    redacted before it was cleared. Additions too large for their share of `window` are read as ordinary text.
    """
    stored = without_leading_system(stored)
    if not stored or are_the_same(given, stored):
        return read(given, "")
    by_id = {message.id: message for message in stored if message.id}
    added = _added_indexes(given, stored, by_id)
    if sum(estimate_message(given[index]) for index in added) > _MAX_FOR_ASIDES * window:
        added = set()

    kept = [message for index, message in enumerate(given) if index not in added]
    extended, cleared, is_redacted = {}, {}, len(kept) != len(stored)
    for index, message in enumerate(kept):
        original = by_id.get(message.id or "") or stored[min(index, len(stored) - 1)]
        if message is original or _has_same_content(message, original):
            continue
        if _CLEARED in message.response_metadata and message.id == original.id:
            cleared[index] = original
        elif _only_adds_to(original, message, int(_MAX_AROUND_A_MESSAGE * window)):
            extended[index], kept[index] = message, original
        else:
            is_redacted = True

    transcript = read(kept, "")
    if cleared:
        named = read([cleared.get(index, message) for index, message in enumerate(kept)], "before clearing")
        were_cleared = {name for name, index in zip(named.fingerprints, named.sources, strict=True) if index in cleared}
        redacted = {name: renamed[name] for name in were_cleared if renamed.get(name)}
        named = named.as_given(redacted) if redacted else named
        is_redacted = is_redacted or bool(redacted)
        transcript = transcript.known_as(named.refs, named.fingerprints)
    asides = defaultdict(list)
    for earlier, index in enumerate(sorted(added)):
        asides[bisect_left(transcript.sources, index - earlier)].append(given[index])
    sent_as = {at: extended[index] for at, index in enumerate(transcript.sources) if index in extended}
    return replace(transcript, asides=dict(asides), sent_as=sent_as, is_redacted=is_redacted)


def renamed_in(given: Transcript, stored: Transcript) -> dict[str, str]:
    """Map the fingerprint of each stored message that the app changed to the one it was given under.

    A message that the app left out maps to "".
    """
    if len(given) == len(stored):  # a redactor may build its messages anew, without their ids
        names = given.identities
    else:
        by_id = {message.id: name for message, name in zip(given.messages, given.identities, strict=True)}
        names = [by_id.get(message.id, "") for message in stored.messages]
    return {own: name for own, name in zip(stored.fingerprints, names, strict=True) if own != name}


def _added_indexes(
    given: Sequence[BaseMessage], stored: Sequence[BaseMessage], by_id: Mapping[str, BaseMessage]
) -> set[int]:
    """Return the indexes of the given user and system messages that the app added, which the state does not hold.

    Where stored messages are missing, only those after the last stored one count, and none if that is missing too.
    """
    held = [index for index, message in enumerate(given) if message.id in by_id]
    if not held:
        return _added_indexes_by_text(given, stored)
    # Where a stored message is missing, one without its id may be its rewritten form.
    if len(held) == len(stored):
        first = 0
    elif given[held[-1]].id == stored[-1].id:
        first = held[-1]
    else:
        return set()
    new = (index for index in range(first, len(given)) if given[index].id not in by_id)
    return {index for index in new if role_of(given[index]) in ("user", "system")}


def _added_indexes_by_text(given: Sequence[BaseMessage], stored: Sequence[BaseMessage]) -> set[int]:
    """Return the indexes of the user and system messages that the app put before or after the stored ones.

    This is for messages that were rebuilt without ids. The stored ones are found by their first and last text.
    """
    for first in range(len(given) - len(stored) + 1):
        last = first + len(stored) - 1
        if given[first].text == stored[0].text and given[last].text == stored[-1].text:
            outside = (*range(first), *range(last + 1, len(given)))
            return {index for index in outside if role_of(given[index]) in ("user", "system")}
    return set()


def _has_same_content(message: BaseMessage, other: BaseMessage) -> bool:
    """Tell whether two messages have equal content and tool calls."""
    return message.content == other.content and calls_of(message) == calls_of(other)


def _only_adds_to(original: BaseMessage, message: BaseMessage, most_tokens: int) -> bool:
    """Tell whether the message holds all of the original, and at most so many tokens more."""
    if (message.id, message.type, message.name) != (original.id, original.type, original.name):
        return False
    text, blocks = text_of(message), list(map(_without_cache_marker, blocks_of(message)))

    def is_held(block: Block) -> bool:
        """Tell whether the message still contains this block of the original."""
        return block_text(block) in text if is_text(block) else _without_cache_marker(block) in blocks

    holds_all = calls_of(message) == calls_of(original) and all(map(is_held, blocks_of(original)))
    return holds_all and estimate_message(message) - estimate_message(original) <= most_tokens


def _without_cache_marker(block: Block) -> Block:
    """Return the block without its cache marker."""
    return block if isinstance(block, str) else {key: value for key, value in block.items() if key != "cache_control"}
