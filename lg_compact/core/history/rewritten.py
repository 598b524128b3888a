"""Reading a request that other middleware has changed on its way here.

Such changes are made anew for each call and never stored: old results are cleared, names are redacted, a reminder is
appended. The model must be sent the changed messages. But the ledger must know them as they are stored, or every
change would void a summary, and `recall` would not find their refs.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import role_of
from lg_compact.core.history.transcript import COMMAND_REPLY, Transcript
from lg_compact.core.tokens.estimate import estimate_message


def read_rewritten(
    messages: Sequence[BaseMessage],
    stored: Transcript,
    read: Callable[[Sequence[BaseMessage]], Transcript],
    aside_tokens: int,
) -> Transcript:
    """The messages under their stored names, with what was added for this call set aside.

    An aside is sent whole, so additions of more than `aside_tokens` are taken as ordinary messages, which can be cut.
    """
    added = _added(messages, stored)
    if sum(estimate_message(messages[index]) for index in added) > aside_tokens:
        added = set()
    transcript = read([message for index, message in enumerate(messages) if index not in added])
    asides = defaultdict(list)
    for earlier, index in enumerate(sorted(added)):
        asides[bisect_left(transcript.sources, index - earlier)].append(messages[index])
    return replace(_named_as(transcript, stored), asides=dict(asides))


def _added(messages: Sequence[BaseMessage], stored: Transcript) -> set[int]:
    """The indexes of user and system messages that the thread does not hold."""
    stored_ids = {message.id for message in stored.messages if message.id}
    held = [index for index, message in enumerate(messages) if message.id in stored_ids]
    if not held:
        return set()
    # Where a stored message is missing, one without its id may be its rewritten form.
    if len(held) == len(stored):
        first = next((index for index, message in enumerate(messages) if role_of(message) != "system"), 0)
    elif messages[held[-1]].id == stored.messages[-1].id:
        first = held[-1]
    else:
        return set()
    new = (index for index in range(first, len(messages)) if messages[index].id not in stored_ids)
    return {
        index for index in new if role_of(messages[index]) in ("user", "system") and not _is_command(messages, index)
    }


def _is_command(messages: Sequence[BaseMessage], index: int) -> bool:
    """Whether a slash command's answer follows. Neither has a place in a transcript."""
    return any(COMMAND_REPLY in message.response_metadata for message in messages[index + 1 : index + 2])


def _named_as(transcript: Transcript, stored: Transcript) -> Transcript:
    if transcript.fingerprints == stored.fingerprints:
        return transcript
    stored_at = {message.id: position for position, message in enumerate(stored.messages) if message.id}
    refs, identities = list(transcript.refs), list(transcript.identities)
    as_stored = {}
    for position, message in enumerate(transcript.messages):
        twin = stored_at.pop(message.id or "", None)
        if twin is not None:
            refs[position], identities[position] = stored.refs[twin], stored.fingerprints[twin]
            if transcript.roles[position] == "user" and transcript.fingerprints[position] != identities[position]:
                as_stored[position] = stored.messages[twin]
    transcript = replace(transcript, as_stored=as_stored)
    return transcript.known_as(refs, identities) if len(set(refs)) == len(refs) else transcript
