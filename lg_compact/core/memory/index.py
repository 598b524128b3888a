"""Write the index: a record of what the hidden tool calls did, and the ids that they returned.

Each line starts with a label that is written here. A file is listed as `changed` or `deleted` only when the result
confirms it. Any other call is listed as `ran` or `called`, with its outcome, and the reader can judge.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.actions import Step, steps_in
from lg_compact.core.memory.ids import Id, ranked_ids
from lg_compact.core.quoting import quoted

# Ranks, in the order in which lines get room. Ids get theirs before `_OTHER`.
_STATE, _FILE, _CHANGE, _OTHER = range(4)
_MAX_LINES = {_STATE: 12, _FILE: 2000, _CHANGE: 2000, _OTHER: 8}
_MAX_SHARE_FOR_IDS = 0.6
_TAG_CHARS = len(quoted("index", " ")) - 1
_LEFT_OUT_NOTICE = "({} earlier changes are not listed)"


@dataclass(frozen=True)
class _Line:
    """One line of the index."""

    text: str
    rank: int
    subject: str
    """Of the lines with one subject, only the newest is kept."""


def index(transcript: Transcript, hidden: range, quoted_at: Collection[int] = ()) -> Callable[[int], str]:
    """Return the `<index>` element for the hidden positions, as a function of its budget in characters.

    The messages at `quoted_at` are hidden but quoted in memory, so their ids need no place in the index.
    """
    steps = list(steps_in(transcript, hidden))
    lines = _newest_lines(transcript, steps)
    ids = ranked_ids(transcript, steps, [*quoted_at, *range(hidden.stop, len(transcript))])
    ranked = sorted(lines, key=lambda line: line.rank)
    changes = [line for line in ranked if line.rank < _OTHER]
    all_ids = sum(map(_line_chars, _id_lines(ids)))

    def render(budget: int) -> str:
        """Write the index within `budget` characters. Changes get room first, then ids, then other calls."""
        room = budget - _TAG_CHARS + 1
        for_changes = room - min(all_ids, int(_MAX_SHARE_FOR_IDS * room))
        chosen, notice = _fitting_lines(changes, for_changes), []
        if len(chosen) < len(changes):
            chosen = _fitting_lines(changes, for_changes - _line_chars(_LEFT_OUT_NOTICE.format(len(changes))))
            notice = [_LEFT_OUT_NOTICE.format(len(changes) - len(chosen))] if chosen else []
        room -= sum(map(_line_chars, [*notice, *(line.text for line in chosen)]))
        id_lines = _id_lines(_fitting_ids(ids, room))
        chosen |= _fitting_lines(ranked[len(changes) :], room - sum(map(_line_chars, id_lines)))
        text = "\n".join([*id_lines, *notice, *(line.text for line in reversed(lines) if line in chosen)])
        return quoted("index", text) if text else ""

    return render


def _newest_lines(transcript: Transcript, steps: Sequence[Step]) -> list[_Line]:
    """Return the index lines for these tool calls, newest first, with only the newest for each file or subject.

    Each rank has a limit on its lines. Scratch files, and edits that a later call made moot, are left out.
    """
    lines: dict[str, _Line] = {}
    per_rank: Counter[int] = Counter()
    per_subject: Counter[str] = Counter()
    deleted: set[str] = set()
    for step in steps:
        touched = step.action.touches
        # An edit is of no interest once its file is gone, nor a failed one once a later edit has worked.
        if touched and all(path in (lines if step.outcome.failed else deleted) for path in touched):
            continue
        for line in _lines_for_step(step, transcript.refs[step.position]):
            per_subject[line.subject] += 1
            if line.subject not in lines and per_rank[line.rank] < _MAX_LINES[line.rank]:
                lines[line.subject] = line
                per_rank[line.rank] += 1
                if line.subject in step.action.removes:
                    deleted.add(line.subject)

    def with_repeat_count(line: _Line) -> _Line:
        """Append "(last of N)" to the line of a change that was made N times."""
        times = per_subject[line.subject]
        is_change = line.rank in (_FILE, _CHANGE) and line.subject not in deleted
        return replace(line, text=f"{line.text} (last of {times})") if is_change and times > 1 else line

    scratch = set(_scratch_files(steps, deleted))
    return [with_repeat_count(line) for line in lines.values() if line.subject not in scratch]


def _scratch_files(steps: Sequence[Step], deleted: Collection[str]) -> Iterator[str]:
    """Yield the `deleted` paths that were temporary: the first call to name each was a shell command that wrote it."""
    for path in deleted:
        name = path.rpartition("/")[2]
        first = next((step.action for step in reversed(steps) if name in step.action.line), None)
        if first and first.is_shell and path in first.writes:
            yield path


def _lines_for_step(step: Step, ref: str) -> Iterator[_Line]:
    """Yield the index lines for one tool call: its workspace state, the files that it changed, or the call itself.

    A call that only looks yields nothing but its workspace state.
    """
    action, outcome = step.action, step.outcome
    for state in reversed(outcome.state):
        yield _Line(f"tool state: {state}", _STATE, state)
    is_confirmed = outcome.exited_cleanly if action.is_shell else outcome.reports_success
    if is_confirmed and (action.writes or action.removes) and not action.in_background:
        yield from (_Line(f"deleted: {path}, {ref}", _CHANGE, path) for path in action.removes)
        yield from (_Line(f"changed: {path} by {action.tool}, {ref}", _FILE, path) for path in action.writes)
        if not action.may_change:
            return
    if action.effect == "looks" or outcome.state:
        return

    label = "started in the background" if action.in_background else "ran" if action.is_shell else "called"
    text = f"{label}: {action.line} -> {outcome.text}" if outcome.text else f"{label}: {action.line}"
    if action.in_background:
        yield _Line(f"{text}, {ref}", _STATE, text)
    elif action.effect == "changes":
        # Edits in place are listed once for each file, since an agent makes dozens of them.
        subject = f"{action.line.partition(' ')[0]} {action.may_change} {outcome.failed}" if action.may_change else text
        yield _Line(f"{text}, {ref}", _FILE if action.may_change and not outcome.failed else _CHANGE, subject)
    else:
        yield _Line(text, _OTHER, action.line)


def _line_chars(text: str) -> int:
    """Return the characters that a line takes in the index, with its line break."""
    return len(quoted("index", text)) - _TAG_CHARS + 1


def _fitting_lines(lines: Sequence[_Line], room: int) -> set[_Line]:
    """Choose lines in order, skipping each that does not fit in what is left of `room` characters."""
    chosen = set()
    for line in lines:
        if len(line.text) < room and _line_chars(line.text) <= room:
            chosen.add(line)
            room -= _line_chars(line.text)
    return chosen


def _fitting_ids(ids: Sequence[Id], room: int) -> list[Id]:
    """Return the first ids that fit in `room` characters, with the labels of their tools and fields."""
    chosen: list[Id] = []
    labels: set[tuple[str, ...]] = set()
    for each in ids:
        size = len(each.value) + 1
        if (each.tool,) not in labels:
            size += _line_chars(f"from {each.tool}:")
        if each.key and (each.tool, each.key) not in labels:
            size += _line_chars(each.key)
        if size > room:
            break
        chosen.append(each)
        labels |= {(each.tool,), (each.tool, each.key)}
        room -= size
    return chosen


def _id_lines(ids: Sequence[Id]) -> list[str]:
    """Group ids by tool and field: `from get_order: order_id=A17,B22 user_id=kim_4`."""
    by_tool: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for each in ids:
        by_tool[each.tool][each.key].append(each.value)
    lines = []
    for tool, fields in sorted(by_tool.items()):
        groups = [f"{key}={','.join(values)}" if key else " ".join(values) for key, values in sorted(fields.items())]
        lines.append(f"from {tool}: {' '.join(groups)}")
    return lines
