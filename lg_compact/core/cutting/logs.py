"""Rank the lines of a log or of a test run.

Lines that differ only in words with digits in them (times, ids, addresses, sizes) are of one kind. One line stands
for each kind, with a count. Verdicts come first, then failures with the lines around them, warnings, and the rest.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from lg_compact.core.cutting.lines import Ranking, from_both_ends


class _Severity(IntEnum):
    FAILURE = 0
    WARNING = 1
    SUSPECT = 2  # it speaks of trouble, but its level or its form does not say so
    ORDINARY = 3
    PASSED = 4


_LEVELS = {
    **dict.fromkeys(
        ("fatal", "critical", "crit", "severe", "emerg", "alert", "error", "err", "e", "f"), _Severity.FAILURE
    ),
    **dict.fromkeys(("warning", "warn", "w"), _Severity.WARNING),
    **dict.fromkeys(("notice", "info", "debug", "trace", "i", "d", "v"), _Severity.ORDINARY),
}
_LEVEL_NAMES = "|".join(name for name in _LEVELS if len(name) > 1)
_LEVEL = re.compile(
    rf"\b({_LEVEL_NAMES.upper()})\b"
    rf"|(?:\[|\[\w{{1,20}}:|(?:level|severity)\W{{1,4}})(?i:({_LEVEL_NAMES}))\b"
    r"|\d ([VDIWEF])[ /]"  # Android
    r"|^([IWEF])\d{4} "  # glog
)
_TIME = re.compile(r"\d[:.]\d\d[:.]\d\d|\d\d:\d\d?:\d")
# How test runners, compilers and interpreters open a line that reports a failure.
_FAILURE_REPORT = re.compile(
    r"(?:FAILED|FAIL|ERROR)\b(?! *=)|E {3}|not ok |panic: |fatal: |npm (?:ERR!|error)"
    r"|\s{0,8}(?:--- FAIL|[✕✗✖●] )|error(?:\[\w+\])?: |thread '.*panicked|Caused by: |make.{0,9}: \*\*\*"
    r"|[\w.$]*(?:Error|Exception)(?::|$)|\S+(?::\d+:|\(\d+,\d+\):) (?:fatal )?error\b|_{3,} .* _{3}"
)
_FAILED_TEST = re.compile(
    r"\bFAIL(?:ED)?\b|(?:\.\.\.|::\S{1,200}) ERROR\b|^ERROR:? \S*test|^not ok |[✕✗✖] | \[FAIL\]|^test\w* [EF]$"
)
_PASSED_TEST = re.compile(r"(?:^| )(?:ok|OK)$|\bPASS(?:ED)?\b|^ok\s|[✓✔]")
# How any program marks a line for attention. Prose uses these words too, but in lower case and with no colon.
_ALARM = re.compile(
    r"\b(?:FAIL(?:ED|URE)?|ERROR|FATAL|WARN(?:ING)?)\b(?! *=)|\b(?i:error|fatal|warning|failed)(?: \w{1,3}\d{3,5})?: "
    r"|^[\s*]*Failed\b|\*Failed\b|^[\w.-]+: (?:error|cannot|failed)\b"
)
_VERDICT = re.compile(
    r"Ran \d+ tests?|FAILED \(|OK \(|test result: |Tests(?: run)?: "
    r"|[= ]*(?:tests finished: )?\d+ (?:passed|failed|errors?)\b"
)
_NOTHING_WRONG = re.compile(
    r"\b(?:0|no) (?:fail|error)|\b(?:fail|error)\w{0,5}\W{1,3}(?:0|null|false)\b|xfail|expected (?:to )?fail"
)
_TROUBLE = re.compile(
    r"error|exception|fail|fatal|panic|denied|refused|timed? ?out|cannot|can't|could not|unable|invalid|abort|killed"
    r"|not found|no such|corrupt|segfault|segmentation|out of memory"
)
_WARNING = re.compile(r"[Ww]arning(?::|\[)")
# Numbers that change what a line means: a bad HTTP status, and a count or an exit code of zero.
_BAD_STATUS = re.compile(r'(?:" |status\W{1,3})([45]\d\d)\b')
_ZERO = re.compile(r"[ =]0(?: fail| err|,|$)")
_WORD = re.compile(r"[\w.@/\\$-]+")
_DIGIT = re.compile(r"\d")
_NO_DIGITS = str.maketrans("", "", "0123456789")
_CALENDAR = re.compile(r"Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec")

_MIN_STAMPED_SHARE = 0.3  # stack traces may take up the rest of a log
# Distances from a failure, best first. The near ones are what is said next, the statement that failed, and its place.
_NEAR_CONTEXT = (1, -1, -2)
_FAR_CONTEXT = (2, 3, -3, -4, 4, -5, -6, 5, 6, -7, -8)
_MAX_ALIKE = 20  # so many failed tests of one kind are named; a kind with more lines is never shown as context
_LAST_LINES = 3  # a runner tidies up after its verdict
_MAX_VERDICTS = 3  # earlier ones are of runs within the run
_MAX_REMINDER_CHARS = 120
_MIN_STAMP_CHARS = 8  # a time of day


@dataclass
class _Kind:
    """A group of lines that differ only in times, ids and other numbers."""

    rank: _Severity
    words: tuple[str, ...]
    lines: list[int] = field(default_factory=list)


def is_log(lines: Sequence[str], sample: Sequence[str]) -> bool:
    """Return whether these lines are a log or a test run. `sample` is an even selection of the non-blank ones."""
    stamped = sum(1 for line in sample if _TIME.search(line) or _PASSED_TEST.search(line) or _LEVEL.match(line))
    return stamped >= _MIN_STAMPED_SHARE * len(sample) or any(map(_VERDICT.match, lines))


def count_failure_reports(lines: Sequence[str]) -> int:
    """Count the lines that open a failure report of a test runner, compiler or interpreter."""
    return sum(1 for line in lines if _FAILURE_REPORT.match(line) or line.startswith("Traceback (most recent"))


def is_repetitive(lines: Sequence[str]) -> bool:
    """Return whether most lines repeat another but for their numbers."""
    shapes = [line.translate(_NO_DIGITS) for line in lines if line.strip()]
    return 2 * len(set(shapes)) <= len(shapes)


def rank_log(lines: Sequence[str]) -> Ranking:
    """Rank a log: verdicts, failures with their context, warnings, and then one line of each other kind."""
    kind_at = _kind_of_each_line(lines)
    kinds = [kind for at, kind in enumerate(kind_at) if kind.lines[0] == at and kind.words]
    failures, warnings, suspects, ordinary = (
        _most_novel_first([kind for kind in kinds if kind.rank == rank])
        for rank in _Severity
        if rank != _Severity.PASSED
    )
    verdicts = [at for at, line in enumerate(lines) if _VERDICT.match(line)]
    failed_tests = [
        at
        for first in failures
        if _FAILED_TEST.search(lines[first]) and not _TIME.search(lines[first])
        for at in kind_at[first].lines[1:_MAX_ALIKE]
    ]

    def context_of_failures(steps: Sequence[int]) -> Iterator[int]:
        """Yield the lines at these distances from each failure, except noise, passes and other events."""
        for at in (failure + step for failure in failures for step in steps):
            # A line with a time on it is an event of its own.
            if 0 <= at < len(lines) and not _TIME.search(lines[at]):
                is_noise = not kind_at[at].words or len(kind_at[at].lines) > _MAX_ALIKE
                if not is_noise and kind_at[at].rank != _Severity.PASSED:
                    yield at

    best = [
        *reversed(verdicts[-_MAX_VERDICTS:]),
        *failures,
        *context_of_failures(_NEAR_CONTEXT),
        *failed_tests,
        *warnings,
        *context_of_failures(_FAR_CONTEXT),
        *suspects,
        *ordinary,
    ]
    counts = {kind.lines[0]: len(kind.lines) for kind in kinds if _is_worth_counting(kind, lines)}
    facts = ["[xN]: N lines like it in all"] if counts else []
    stamps = {at: length for at in (*failures, *warnings) if (length := _time_stamp_length(lines[at]))}
    closing = _failure_reminder(lines, kind_at, verdicts)
    return Ranking(list(dict.fromkeys(best)), counts=counts, facts=facts, stamps=stamps, closing=closing)


def rank_alarms(lines: Sequence[str]) -> Ranking | None:
    """Rank output of no known format by its error and warning lines. Return None if it has none."""
    alarms = [at for at, line in enumerate(lines) if _ALARM.search(line)]
    if not alarms:
        return None
    first_of_kind = {tuple(_words_without_numbers(lines[at])): at for at in reversed(alarms)}
    best = sorted(first_of_kind.values(), key=lambda at: ("warn" in lines[at].lower(), at))
    return Ranking([*best, *(at + 1 for at in best if at + 1 < len(lines))])


def mentions_error(text: str) -> bool:
    """Return whether a text mentions an error. "0 failed" and the like do not count."""
    return _TROUBLE.search(_NOTHING_WRONG.sub("", text.lower())) is not None


def _kind_of_each_line(lines: Sequence[str]) -> list[_Kind]:
    """Group lines that differ only in their numbers, and return each line's group."""
    kinds: dict[object, _Kind] = {}
    # Judging a line is slow, and most differ from an earlier one only in their digits.
    by_shape: dict[object, _Kind] = {}
    kind_at = []
    for at, line in enumerate(lines):
        status = _BAD_STATUS.findall(line)[:1]
        by_place = _severity_from_context(lines, at)
        shape = (line.translate(_NO_DIGITS), *status, _ZERO.search(line) is None, by_place)
        if shape not in by_shape:
            rank = _severity_of(line) if by_place is None else by_place
            words = (*_words_without_numbers(line), *status)
            if rank == _Severity.PASSED:
                words = ("passed",)
            by_shape[shape] = kinds.setdefault((rank, words), _Kind(rank, words))
        kind_at.append(by_shape[shape])
        kind_at[-1].lines.append(at)
    return kind_at


def _is_worth_counting(kind: _Kind, lines: Sequence[str]) -> bool:
    """Return whether to show a kind's count. Two or three similar lines may be chance, unless they are events."""
    if kind.rank <= _Severity.WARNING or _TIME.search(lines[kind.lines[0]]):
        return len(kind.lines) > 1
    return len(kind.lines) > 3


def _words_without_numbers(line: str) -> Iterator[str]:
    """Yield the words that give a line its kind: those with no digit, except the names of days and months."""
    for word in _WORD.findall(line):
        if word.strip("._-") and not _DIGIT.search(word) and not _CALENDAR.fullmatch(word):
            yield word


def _severity_from_context(lines: Sequence[str], at: int) -> _Severity | None:
    """Rate a line that only the lines before it explain, such as a traceback's last. Return None for others."""
    line = lines[at]
    if at and line.startswith("E  ") and lines[at - 1][:2] in ("E ", "E"):
        return _Severity.SUSPECT  # pytest goes on explaining
    if not (at and line[:1].isalpha() and lines[at - 1].startswith("  ")):
        return None
    # A Python traceback ends with its exception, whatever that is called. A frame has up to three lines.
    follows_frame = any(earlier.startswith('  File "') for earlier in lines[max(0, at - 3) : at])
    return _Severity.FAILURE if follows_frame else None


def _severity_of(line: str) -> _Severity:
    """Rate a line by its own text: its log level, its test result, or its words of trouble."""
    if _VERDICT.match(line):
        return _Severity.FAILURE if mentions_error(line) else _Severity.ORDINARY
    if _FAILURE_REPORT.match(line) or (_FAILED_TEST.search(line) and not _TIME.search(line)):
        return _Severity.FAILURE
    level = _LEVEL.search(line)
    rank = _LEVELS[level[level.lastindex or 0].lower()] if level else _Severity.ORDINARY
    if rank != _Severity.ORDINARY:
        return rank
    if _PASSED_TEST.search(line) and not _TIME.search(line):
        return _Severity.PASSED
    if _WARNING.search(line) or _BAD_STATUS.search(line):
        return _Severity.WARNING
    return _Severity.SUSPECT if mentions_error(line) else _Severity.ORDINARY


def _time_stamp_length(line: str) -> int:
    """Return the length of the time stamp and all else before a line's log level, or 0 if there is no stamp.

    A line of JSON, or one with no level, also gives 0.
    """
    level = _LEVEL.search(line)
    if level is None or line.startswith("{") or not _TIME.search(line, 0, level.start()):
        return 0
    stamp = line.rfind(" ", 0, level.start(level.lastindex or 0)) + 1
    return stamp if stamp > _MIN_STAMP_CHARS else 0


def _most_novel_first(kinds: Sequence[_Kind]) -> list[int]:
    """Return the first line of each kind. Kinds that add no new words, or only one, come last."""
    seen: set[str] = set()
    by_novelty: tuple[list[int], ...] = ([], [], [])
    for kind in from_both_ends(kinds):
        new = set(kind.words) - seen
        by_novelty[min(len(new), 2)].append(kind.lines[0])
        seen |= new
    return [*by_novelty[2], *by_novelty[1], *by_novelty[0]]


def _failure_reminder(lines: Sequence[str], kind_at: Sequence[_Kind], verdicts: Iterable[int]) -> str:
    """Return a closing line that quotes the failure, if a failed run ends on something else. Otherwise return ""."""
    failed = [at for at, kind in enumerate(kind_at) if kind.rank == _Severity.FAILURE]
    last = next((at for at in reversed(range(len(lines))) if kind_at[at].words and lines[at][:2] != "</"), 0)
    bad_verdicts = [at for at in verdicts if kind_at[at].rank == _Severity.FAILURE]
    looks_well = kind_at[last].rank == _Severity.PASSED
    is_buried = bool(bad_verdicts) and last - bad_verdicts[-1] > _LAST_LINES
    if not failed or not (is_buried or looks_well):
        return ""
    quoted = lines[(bad_verdicts or failed)[-1]].strip("= ")[:_MAX_REMINDER_CHARS]
    return f"[… reported above: {quoted} …]"
