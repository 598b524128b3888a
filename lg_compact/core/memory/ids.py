"""Find the ids that tools returned, such as orders and bookings, and rank them by how likely they are to be reused."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import calls_of, plain, text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.actions import Step
from lg_compact.core.memory.lines import ends_of, one_line
from lg_compact.core.memory.outcomes import json_in, leaves
from lg_compact.core.memory.secrets import MASK, masked_fields, without_secrets

_MAX_STEPS = 200
_MAX_CHARS_READ = 60_000
_MAX_PER_RESULT = 200
_MAX_SHORT_RESULT_CHARS = 200
_CHARS_SURELY_SHOWN = 4000  # a longer message may be cut in the view
_ARGUMENT_WEIGHT = 3
_POSSIBLE_ID = re.compile(r"#?\w[\w@.-]{2,62}\w", re.ASCII)
_NOT_AN_ID = re.compile(r"\D*|\d{1,4}|\d+[a-z][A-Za-z]{0,2}|\d+\.\d+\w*|\d{4}-\d\d-\d\d.+|.*\.[a-z]{1,4}")
_ID_KEY = re.compile(r"(?:^|[_ -]|(?<=[a-z])(?=I))(?:id|Id|ID)s?$")
_LABELLED_ID = re.compile(r"\b(\w{0,30}(?:_id|Id|ID)|id)[\"']?[:=] ?[\"']?(#?[\w-]{3,64})|\b([A-Z]{2,10}-\d{3,12})\b")


class Id(NamedTuple):
    """An id that a tool returned."""

    value: str
    key: str
    """The field that held it, if any."""
    tool: str


def ranked_ids(transcript: Transcript, steps: Sequence[Step], in_view: Sequence[int]) -> list[Id]:
    """Return the ids in the results of the first 200 `steps`, which come newest first, ranked by likely reuse.

    Shell, file and workspace calls are skipped, and so are ids in the short messages at `in_view`. An agent reuses what
    it has used before, what it saw last, and what keeps coming up.
    """
    need: dict[str, float] = defaultdict(float)
    found: dict[str, Id] = {}
    for age, step in enumerate(steps[:_MAX_STEPS]):
        action = step.action
        if action.is_shell or action.reads or action.touches or step.outcome.state or step.result_at is None:
            continue
        recency = (1 + age / 2) ** -0.4
        returned = transcript.derived(step.result_at, _ids_in_result)
        for value, key in returned.items():
            need[value] += recency / (1 + len(returned) / 10)  # one among hundreds matters less than one among few
            found[value] = Id(value, key, action.tool)
        for value in transcript.derived(step.position, _ids_in_arguments):
            need[value] += _ARGUMENT_WEIGHT * recency
    shown = {token for position in in_view for token in transcript.derived(position, _words_surely_shown)}
    return sorted((each for each in found.values() if each.value not in shown), key=lambda each: -need[each.value])


def _ids_in_result(result: BaseMessage) -> dict[str, str]:
    """Return the first 200 ids in a result, each with its field's name or "". Secrets are left out."""
    text = text_of(result)
    data = json_in(text)
    pairs = _ids_in_text(without_secrets(ends_of(text, _MAX_CHARS_READ))) if data is None else _ids_in_data(data)
    ids: dict[str, str] = {}
    for key, value in pairs:
        if len(ids) == _MAX_PER_RESULT:
            break
        ids.setdefault(value, one_line(key, 30))
    return ids


def _ids_in_data(data: object) -> Iterator[tuple[str, str]]:
    """Yield the key and value of each field in nested data that looks like an id and is no secret."""
    for key, value in masked_fields(leaves(data)):
        if not isinstance(value, str | int) or isinstance(value, bool) or value == MASK:
            continue
        text = str(value)
        looks_like_id = isinstance(value, str) and not _NOT_AN_ID.fullmatch(text[:100])
        is_code = len(text) >= 5 and text.isupper() and text.isalnum()
        if (
            _POSSIBLE_ID.fullmatch(text)
            and (looks_like_id or is_code or _ID_KEY.search(key))
            and without_secrets(text) == text
        ):
            yield key, text


def _ids_in_text(text: str) -> Iterator[tuple[str, str]]:
    """Yield the label, or "", and the value of each id in plain text. A short text's ids need no label."""
    for key, labelled, ticket in _LABELLED_ID.findall(text):
        yield key, labelled or ticket
    if len(text) <= _MAX_SHORT_RESULT_CHARS:
        yield from (("", token) for token in _POSSIBLE_ID.findall(text) if not _NOT_AN_ID.fullmatch(token))


def _ids_in_arguments(message: BaseMessage) -> set[str]:
    """Return the ids that a message's tool calls pass as arguments."""
    return {value for _, value in _ids_in_data([call["args"] for call in calls_of(message)])}


def _words_surely_shown(message: BaseMessage) -> set[str]:
    """Return a message's words that could be ids. A long message gives none, since the view may cut it."""
    text = plain(message)
    return set(_POSSIBLE_ID.findall(text)) if len(text) <= _CHARS_SURELY_SHOWN else set()
