"""Read what a shell command sets out to do, without running it. Anything unfamiliar counts as an ordinary command."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

from lg_compact.core.memory.lines import ends_of

_MAX_CHARS_READ = 100_000
_HEREDOC_START = re.compile(r"""<<-? ?["']?([A-Za-z_]\w*)""")
_QUOTED = re.compile(r"""'[^']*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_STEP_END = re.compile(r"&&|\|\||[;|\n]")
_LEADING_CD = re.compile(r"^cd ([^\s;&]+) *(?:&&|;|\n)\s*")
_PATH = r"[\w./~-]{1,200}"
_FILE = re.compile(rf"(?<![\w./~-])(?!self\.){_PATH}\.[A-Za-z]\w{{0,7}}(?![\w(./-])")
_REDIRECT = re.compile(rf"(?:(?<![\d>=&-])>>?|\btee(?: -a)?) ?(?!/dev/)({_PATH})(?!\S)")
_READ_ONLY_COMMAND = re.compile(
    r"(?:cd|cat|head|tail|less|nl|sed|grep|rg|ls|find|pwd|echo|printf|wc|which|tree|awk|sort|uniq|cut|diff|xargs grep"
    r"|git (?:log|diff|status|show|grep|blame))\b"
)
_CHANGING_COMMAND = re.compile(
    r"(?:sudo |xargs (?:-\S+ )*|find .* -exec )?"
    r"(?:(?:sed|perl|awk) (?:\S+ )*(?:-\w*i|--in-place)|rm|mv|cp|mkdir|touch|chmod|chown|ln|patch|apply_patch|kill"
    r"|git (?:add|am|apply|checkout|cherry-pick|clean|commit|merge|mv|pull|push|rebase|reset|restore|revert|rm|stash"
    r"|switch|tag)|\S+(?: -m \w+| \w+)? (?:install|uninstall|add|remove|apply|create|delete|deploy|publish|migrate)"
    r"|find .*-delete|curl .*(?:-X ?(?:POST|PUT|PATCH|DELETE)|-d|--data))\b"
)
_SCRIPT_WRITES = re.compile(r"\.write(?:_text|lines|FileSync)?\(")
_SCRIPT_FILE = re.compile(rf"""["']({_PATH}\.[A-Za-z]\w{{0,7}})["']""")
_APPLIES_PATCH = re.compile(r"patch |apply_patch|git apply")
_PATCH_HEADER = re.compile(
    r"^(?:\*\*\* (Add|Update|Delete) File: |\+\+\+ (?:b/)?(?!/dev/null))(\S{1,200})", re.MULTILINE
)
_IN_BACKGROUND = re.compile(r"(?<![&>|])&(?![&>])")


@dataclass(frozen=True)
class Command:
    """What can be told of a shell command from its text."""

    text: str
    """The command without a leading `cd`, and without the bodies of here-documents."""
    writes: tuple[str, ...]
    """The files that it has written if it succeeded."""
    removes: tuple[str, ...]
    may_change: tuple[str, ...]
    """Files that it may leave as they were and still succeed, as `sed -i` does when nothing matches."""
    reads: tuple[str, ...]
    """The file that it prints, if it does nothing else."""
    only_looks: bool
    changes: bool
    """Whether it is known to change something, whether or not the files above say what."""
    in_background: bool


def parse_command(command: str) -> Command:
    """Find the files that a command touches, and whether it changes anything."""
    command = ends_of(command, _MAX_CHARS_READ).replace("\\\n", " ").strip()
    text = _without_heredocs(command)
    bare = _QUOTED.sub(_unquoted_path, text)
    steps = [step.strip()[:1000] for step in _STEP_END.split(bare) if step.strip()]
    changing = [step for step in steps if _CHANGING_COMMAND.match(step)]
    moved = {word for step in changing if step.startswith("mv ") for word in step.split()[1:-1]}
    writes = [path for step in steps for path in _REDIRECT.findall(step) if path not in moved]
    removes = [path for step in changing if step.startswith("rm ") for path in _FILE.findall(step)]
    may_change = [path for step in changing for path in _FILE.findall(step) if path not in (*writes, *removes)]
    if not writes and _SCRIPT_WRITES.search(command):
        may_change += _SCRIPT_FILE.findall(command)[:3]
    if any(map(_APPLIES_PATCH.match, steps)):
        patched, deleted = files_in_patch(command)
        if _APPLIES_PATCH.match(steps[-1]):  # the exit code is that of the last step
            writes, removes = [*writes, *patched], [*removes, *deleted]
        else:
            may_change += [*patched, *deleted]
    if "||" in bare:  # the exit code then says nothing of the first part
        writes, removes, may_change = [], [], [*writes, *removes, *may_change]
    changes = bool(changing or writes or may_change)
    printed = re.fullmatch(rf"cat (?:-n )?({_PATH})", _LEADING_CD.sub("", bare))
    folder = _LEADING_CD.match(bare)

    def resolve(paths: Iterable[str]) -> tuple[str, ...]:
        """Return the distinct paths, joined to the folder of a leading `cd`."""
        return tuple(dict.fromkeys(posixpath.join(folder[1], path) if folder else path for path in paths))

    return Command(
        text=_LEADING_CD.sub("", text),
        writes=resolve(writes),
        removes=resolve(removes),
        may_change=resolve(may_change),
        reads=resolve(printed.groups()) if printed else (),
        only_looks=not changes and all(map(_READ_ONLY_COMMAND.match, steps)),
        changes=changes,
        in_background=_IN_BACKGROUND.search(bare) is not None,
    )


def files_in_patch(patch: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the files that a unified diff or an `apply_patch` text writes, and those that it deletes."""
    headers = _PATCH_HEADER.findall(patch)
    written = tuple(path for kind, path in headers if kind != "Delete")
    return written, tuple(path for kind, path in headers if kind == "Delete")


def _without_heredocs(command: str) -> str:
    """Remove the bodies of here-documents, so that their lines are not taken for commands."""
    kept, delimiter = [], None
    for line in command.splitlines():
        if delimiter is None:
            kept.append(line)
            start = _HEREDOC_START.search(line)
            delimiter = start[1] if start else None
        elif line.strip() == delimiter:
            delimiter = None
    return "\n".join(kept)


def _unquoted_path(match: re.Match[str]) -> str:
    """Unquote a quoted file name. Empty any other quoted string, so that its words are not taken for commands."""
    inner = match[0][1:-1]
    return inner if _FILE.fullmatch(inner) else "''"
