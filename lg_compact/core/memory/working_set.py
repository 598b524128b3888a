"""Restore hidden texts that the work in hand depends on: skills, a submitted plan, and the files last read."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from lg_compact.core.context import Context
from lg_compact.core.cutting.cuts import Pointer, cut_text
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import calls_of, text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.actions import Step, steps_in
from lg_compact.core.memory.outcomes import leaves
from lg_compact.core.memory.secrets import without_secrets
from lg_compact.core.quoting import quoted

_MAX_TOKENS_EACH = 5000
_MIN_CUT_TOKENS = 100
_MAX_FILES = 5
# Files can be read again, so they get a small share, and none where that would not hold one.
_SHARE_FOR_FILES = 0.2
_MIN_TOKENS_FOR_FILES = 2500
_MAX_STEPS_SINCE_READ = 20
_SKILL_FILE = "SKILL.md"
_SKILL_TOOLS = frozenset({"skill", "load_skill", "use_skill", "activate_skill", "read_skill"})


class _Loaded(NamedTuple):
    """A text that the agent loaded, and the position of the message that holds it."""

    name: str
    position: int
    text: str


def working_set(context: Context, ledger: Ledger, gone: Collection[int], tokens: int) -> list[str]:
    """Quote the plan, skills and recently read files that the messages at `gone` held, within `tokens`.

    A plan or a skill is cut to fit. Files get a fifth of `tokens`, and are left out if that is too little.
    """
    transcript = context.memory_source
    steps = list(steps_in(transcript, range(transcript.start, len(transcript))))
    for_files = int(_SHARE_FOR_FILES * tokens)
    elements = []
    wanted = {"submitted_plan": _submitted_plan(transcript, steps), "loaded_skill": _loaded_skills(transcript, steps)}
    for tag, found in wanted.items():
        for name, position, text in found:
            if position in gone and tokens >= _MIN_CUT_TOKENS:
                ref = transcript.refs[position]
                cut = partial(cut_text, text, pointer=Pointer(ref, ledger.recall_tool))
                _, shown = context.sizer.fit(cut, min(tokens, _MAX_TOKENS_EACH), len(text))
                elements.append(quoted(tag, shown, name=name, ref=ref))
                tokens -= context.sizer.count_text(elements[-1])
    if for_files >= _MIN_TOKENS_FOR_FILES:
        elements += _quote_files(context, steps[:_MAX_STEPS_SINCE_READ], gone, min(tokens, for_files))
    return elements


def _submitted_plan(transcript: Transcript, steps: Sequence[Step]) -> list[_Loaded]:
    """Return the newest plan that a tool such as `ExitPlanMode` accepted, in a list that is empty if there is none."""
    for step in steps:
        if "plan" in step.action.tool.lower() and not step.outcome.failed:
            calls = [call for call in calls_of(transcript.messages[step.position]) if call["id"] == step.action.call_id]
            plan = dict(leaves(calls[0]["args"])).get("plan")
            if isinstance(plan, str):
                return [_Loaded(step.action.tool, step.position, plan)]
    return []


def _loaded_skills(transcript: Transcript, steps: Sequence[Step]) -> list[_Loaded]:
    """Return the skills that the agent has loaded, newest first, each where it was last read."""
    found: dict[str, tuple[str, int]] = {}
    for step in steps:
        paths = [path for path in step.action.reads if path.endswith(_SKILL_FILE)]
        is_skill = paths or step.action.tool.lower() in _SKILL_TOOLS
        if is_skill and step.result_at is not None and not step.outcome.failed:
            # Keyed by the whole call, so that each page of a long skill is kept.
            found.setdefault(step.action.line, (paths[0] if paths else step.action.line, step.result_at))
    for position in reversed(range(len(transcript))):
        if name := pinned_skill(transcript.messages[position]):
            found.setdefault(name, (name, position))
    skills = [_Loaded(name, at, text_of(transcript.messages[at])) for name, at in found.values()]
    return sorted(skills, key=lambda skill: -skill.position)


def pinned_skill(message: BaseMessage) -> str:
    """Return the skill's path if deepagents added this message to load one, and otherwise an empty string."""
    if message.additional_kwargs.get("lc_source") != "pinned_skill":
        return ""
    return str(dict(leaves(message.additional_kwargs.get("skill"))).get("path", "skill"))


def _quote_files(context: Context, steps: Sequence[Step], gone: Collection[int], tokens: int) -> list[str]:
    """Quote up to five files that these steps read, newest first, where they fit whole and hold no secret.

    Only results at the positions in `gone` are quoted.
    """
    transcript = context.memory_source
    elements: list[str] = []
    for path, position, changed_at in _last_file_reads(steps):
        text = text_of(transcript.messages[position])
        status = "" if changed_at is None else f"changed since, by {transcript.refs[changed_at]}"
        element = quoted("loaded_file", text, name=path, ref=transcript.refs[position], status=status)
        fits = len(elements) < _MAX_FILES and not context.sizer.exceeds(element, min(tokens, _MAX_TOKENS_EACH))
        if position in gone and fits and without_secrets(text) == text:
            elements.append(element)
            tokens -= context.sizer.count_text(element)
    return elements


def _last_file_reads(steps: Sequence[Step]) -> Iterator[tuple[str, int, int | None]]:
    """Yield each file's path, the position of its last read, and that of the newest call to change it since, if any.

    Skills, failed reads and reads of several files at once are skipped.
    """
    changed_at: dict[str, int] = {}
    seen = set()
    for step in steps:
        if step.action.is_shell or not step.outcome.failed:  # a command can fail after it has written
            for path in step.action.touches:
                changed_at.setdefault(_file_name(path), step.position)
        if len(step.action.reads) != 1 or step.result_at is None or step.outcome.failed:
            continue
        [path] = step.action.reads
        if path not in seen and not path.endswith(_SKILL_FILE):
            seen.add(path)
            yield path, step.result_at, changed_at.get(_file_name(path))


def _file_name(path: str) -> str:
    """Return the last part of a path. Agents name one file by both relative and absolute paths."""
    return path.replace("\\", "/").rpartition("/")[2]
