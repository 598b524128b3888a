"""Summarize without a model: keep the lines that say the most, word for word and in order.

Only a heading starts at the margin, and only this module writes one. Every line taken from a message
starts with a dash, so no text can pass for another speaker's.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.cutting.cuts import share_out
from lg_compact.core.history.messages import (
    attachments_of,
    calls_of,
    is_user_answer,
    role_of,
    speaker,
    text_of,
    tool_behind,
)
from lg_compact.core.memory.lines import (
    MAX_LINE_CHARS,
    Heading,
    Line,
    choose_lines,
    ends_of,
    one_line,
    score_lines,
    split_lines,
)
from lg_compact.core.memory.outcomes import call_line, json_in, leaves, outcome_of, values_of, workspace_state
from lg_compact.core.memory.secrets import masked_fields, without_secrets

_MAX_MESSAGES = 4000
_MAX_CHARS_READ = 1_000_000
_MAX_RESULTS_SEARCHED = 32  # for each call's own result
_ROLE_WEIGHTS = {"user": 1.5, "system": 1.5, "assistant": 0.9, "tool": 1.0}
_CALL_WORTH = 1.8
_WORKSPACE_WORTH = 5.0
_HEADING = re.compile(r"(#{1,6}) .*|\*\*[^*]+\*\*:?|[^\s*•-].*:")
_BULLET_AND_LABEL = re.compile(r"\s{0,8}(?:[-*•] |\d{1,3}\. )?(?:[^:.]{1,40}: )?")


def digest(messages: Sequence[BaseMessage]) -> Callable[[int], str]:
    """Summarize messages by their most informative lines. Return a function from a size in characters to that text.

    Past 4,000 messages or a million characters it reads the two ends, of the list and of each long message.
    """
    if len(messages) > _MAX_MESSAGES:
        messages = [*messages[: _MAX_MESSAGES // 4], *messages[-_MAX_MESSAGES * 3 // 4 :]]
    texts = list(map(text_of, messages))
    arguments = [values_of([call["args"] for call in calls_of(message)]) for message in messages]
    sizes = [*map(len, texts), *map(len, arguments)]
    allowance = share_out(_MAX_CHARS_READ, sizes) if sum(sizes) > _MAX_CHARS_READ else _MAX_CHARS_READ
    lines: list[Line] = []
    seen: set[tuple[str, str]] = set()
    calls: list[Mapping[str, Any]] = []
    for number, (message, text) in enumerate(zip(messages, texts, strict=True)):
        role = "user" if is_user_answer(message) else role_of(message)
        calls = calls_of(message) or calls  # the latest ones, which name the tool behind a result
        who = one_line(f"tool {tool_behind(message, calls)}" if role == "tool" else speaker(message), 70)
        heading = Heading(number, f"{who}:")
        following = messages[number + 1 : number + 1 + _MAX_RESULTS_SEARCHED]
        found = [*_scored_text_lines(text, allowance), *_scored_action_lines(message, following)]
        if len(arguments[number]) > MAX_LINE_CHARS:
            found += [
                (f"in that call: {line}", 0.7 * worth)
                for line, worth in _scored_text_lines(arguments[number], allowance)
            ]
        for line, worth in found:
            key = (who if role == "user" else "", line)
            if key not in seen:  # a tool's echo must not stand in for the user
                seen.add(key)
                bullet = f"- {without_secrets(line).removeprefix('- ')}"
                lines.append(Line(bullet, worth * _ROLE_WEIGHTS[role], (heading,)))
    return choose_lines(lines)


def condense(text: str) -> Callable[[int], str]:
    """Return a function that shortens a summary to a budget in characters. Kept lines keep their headings."""
    found: dict[tuple[str, str], tuple[Heading, ...]] = {}
    above: dict[int, Heading] = {}  # by depth, outermost first
    newest = text if len(text) <= _MAX_CHARS_READ else text[-_MAX_CHARS_READ:].partition("\n")[2]
    for number, line in enumerate(newest.splitlines()):
        heading = len(line) <= 100 and _HEADING.fullmatch(line.rstrip())
        if heading:
            depth = len(heading[1]) if heading[1] else 7
            above = {level: outer for level, outer in above.items() if level < depth}
            above[depth] = Heading(number, heading[0])
            continue
        headings = tuple(above.values())
        for part in _split_long_line(line):
            key = (headings[-1].text if headings else "", part)
            found.pop(key, None)  # a repeated line counts where it last stood
            found[key] = headings
    parts = [part for _, part in found]
    shortened = choose_lines(list(map(Line, parts, score_lines(parts), found.values())))
    return lambda budget: text if len(text) <= budget else shortened(budget)


def _split_long_line(line: str) -> list[str]:
    """Split a long line into pieces, each led by the line's own bullet and label."""
    if len(line) <= MAX_LINE_CHARS + 2:
        return [line.rstrip()] if line.strip() else []
    match = _BULLET_AND_LABEL.match(line)
    lead = match[0] if match else ""
    return [f"{lead or '- '}{part}" for part in split_lines(line[len(lead) :])]


def _scored_text_lines(text: str, allowance: int) -> Iterator[tuple[str, float]]:
    """Yield the distinct lines of a text with their scores, reading about `allowance` characters of it."""
    data: Any = json_in(text) if len(text) <= 20 * allowance else None
    state = workspace_state(data)
    if state:
        yield from ((line, _WORKSPACE_WORTH) for line in state)
        data = data.get("data")
    parts = split_lines(ends_of(text, allowance)) if data is None and not state else _json_lines(data, allowance)
    lines = list(dict.fromkeys(parts))
    worths = score_lines(lines)
    # Each further line from one message adds less, so that a long result leaves room for the others.
    for rank, number in enumerate(sorted(range(len(lines)), key=lambda number: -worths[number])):
        worths[number] /= (1 + rank) ** 0.15
    yield from zip(lines, worths, strict=True)


def _json_lines(data: object, allowance: int) -> Iterator[str]:
    """Turn JSON into lines. Short fields share a line, record by record, and text gets lines of its own.

    Credential fields are masked, and beyond `allowance` characters only the start and the end are kept.
    """
    lines: list[str] = []
    fields: dict[str, str] = {}
    for key, value in masked_fields(leaves(data)):
        text = str(value)
        is_text = len(text) > 80 or text.count(" ") > 4
        if is_text or key in fields or sum(map(len, fields.values())) > 120:
            lines.append(" ".join(fields.values()))
            fields = {}
        if is_text:
            lines.append(text if "\n" in text or not key else f"{key}={text}")
        elif value is not None:
            fields[key] = f"{key}={text}" if key else text
    return split_lines(ends_of("\n".join([*lines, " ".join(fields.values())]), allowance))


def _scored_action_lines(message: BaseMessage, following: Sequence[BaseMessage]) -> Iterator[tuple[str, float]]:
    """Yield a scored line for each attachment and tool call of a message. The results are among `following`."""
    for attachment in attachments_of(message):
        yield f"[{one_line(attachment.label, 100)}]", _CALL_WORTH
    for call in calls_of(message):
        result = next((other for other in following if getattr(other, "tool_call_id", None) == call["id"]), None)
        ending = outcome_of(result) if result else None
        outcome = f" -> {ending.text}" if ending and (ending.failed or ending.text.startswith("exit ")) else ""
        worth = _CALL_WORTH + 1 if ending and ending.failed else _CALL_WORTH
        yield f"called {call_line(call, 120)}{outcome}", worth
