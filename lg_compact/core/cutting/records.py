"""Rank a text that is a list of records: every record's head before any record's body, failures first.

Each function here only says which lines of its format are heads, the most important first. It returns None for a text
of another format. The bodies then take turns, so that one large record does not crowd out the small ones.
"""

import heapq
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from lg_compact.core.cutting.lines import Head, Ranking, from_both_ends, round_robin
from lg_compact.core.cutting.wrapping import PageBlock

_COMMIT = re.compile(r"commit [0-9a-f]{7,64}\b|From [0-9a-f]{40} |[0-9a-f]{7,40} \S")
_GRAPH = re.compile(rf"(?:[|/\\_] )*\*[-.| ]* (?={_COMMIT.pattern})")
_SUBJECT = re.compile(r" {4}\S|Subject: ")
_HEADER_LINES = 8  # between a commit's id and its subject: the author, the dates and the parents
_HUNK = re.compile(r"@@ -\d")
_CHANGED_LINE = re.compile(r"(?!\+\+\+ |--- )[+-]")

_GREP_MATCH = re.compile(r"(?P<path>(?:[A-Z]:)?(?=[^\s:]*[./\\][\w-]*[A-Za-z])[^\s:\"'(<]++)(?::(?!:)(?:\d+:)?|$)")
_GROUP_SEPARATOR = "--"
_AFTER_CONTEXT_PATH = re.compile("-")
_AFTER_NUMBERED_CONTEXT_PATH = re.compile(r"-(?=\d+-)")
_NUMBERED = re.compile(r"\s*(?:Line )?\d+[:-]")
_MIN_GREP_SHARE = 0.9

_XML_START = re.compile(r"^\ufeff?<(?:\?xml |testsuites?\b)", re.MULTILINE)
_BEFORE_ELEMENT = re.compile(r"(?<=\n)|(?<=>)(?=<[A-Za-z_])")
_ELEMENT = re.compile(r"\s*<([\w:.-]+)")
_NAMED = re.compile(r"\s*<[^>]*name=", re.IGNORECASE)
_FAILURE = re.compile(r'\s*<(?:(?:failure|error)[\s>/]|[^>]* (?:result|outcome|status)="(?:fail|error))', re.IGNORECASE)
_FAILURE_END = re.compile(r"</(?:failure|error)>")
_FAILURE_CHARS = 120
_PREAMBLE_CHARS = 300

# A node as Playwright, BrowserGym, Chrome's DevTools or browser-use write it.
_NODE = re.compile(r"\s*(?:- '?/?|\*?\[\w+\] ?<?|uid=\S+ |(?=StaticText ))([A-Za-z]+)(?:$|[:>]| ['\"\[/]| [\w-]+=)")
_HEAD_ROLES = re.compile(
    r"alert|(?:alert)?dialog|heading|(?:text|search|combo|check|list)box|(?:spin)?button|radio|switch|slider|tab"
    r"|input|select|textarea"
)
_MIN_NODE_SHARE = 0.6
_ATTRIBUTE_OR_DIGIT = re.compile(r"\[[^\]]*\]|\d")

_PARAGRAPH_CHARS = 100  # a shorter line is as likely a label or a byline
_MARK_CHARS = 20


def rank_commits(lines: Sequence[str]) -> Ranking | None:
    """Rank a diff or git's log: commits with their subjects, then files, then hunks. Return None for other text."""
    lines = list(_without_graph(lines))
    hunks = [at for at, line in enumerate(lines) if _HUNK.match(line)]
    commits = [at for at, line in enumerate(lines) if _COMMIT.match(line)]
    subjects = {at: _subject_of(at, lines) for at in commits}
    indented = sum(1 for line in lines if line.startswith(("+", "-", " ", "Author: ", "Date: ")))
    if not (hunks or any(subjects.values())) or 2 * indented < sum(map(bool, lines)):
        return None
    files = [at for at, line in enumerate(lines) if line.startswith("diff --git ")]
    files = files or [at for at, line in enumerate(lines) if line.startswith("+++ ")]
    # The last commit and the last file go first, because the end of the text is shown under them.
    titles = [line for at in commits[-1:] + commits[:-1] for line in (at, *subjects[at])]
    heads = [*files[-1:], *titles, *_round_robin_by_parent(commits, files), *_round_robin_by_parent(files, hunks)]
    bodies = [[at for at in body if lines[at]] for body in _body_ranges(commits, [*heads, len(lines)])]
    bodies += [
        [at for at in body if _CHANGED_LINE.match(lines[at])] for body in _body_ranges(hunks, [*heads, len(lines)])
    ]
    facts = [f"{len(commits):,} commits in all"] if len(commits) > 1 else []
    return Ranking(round_robin(bodies), heads=list(map(Head, heads)), facts=facts)


def rank_grep_output(lines: Sequence[str]) -> Ranking | None:
    """Rank the output of grep or ripgrep: each file's name, then its matches.

    Return None for any other text, and for matches in only one file.
    """
    heads: dict[str, Head] = {}
    matches: dict[str, list[int]] = defaultdict(list)
    path, strays = "", 0
    context = _grep_context_lines(lines)
    for at, line in enumerate(lines):
        if not line or line == _GROUP_SEPARATOR or at in context:
            continue
        match = _GREP_MATCH.match(line)
        is_title = match and match.end() == len(line) and line.rstrip(":") == match["path"]
        if match and (not is_title or _NUMBERED.match("".join(lines[at + 1 : at + 2]))):
            path = match["path"]
            heads.setdefault(path, Head(at, match.end() + bool(is_title)))
            matches[path] += [] if is_title else [at]
        elif path and (numbered := _NUMBERED.match(line)):
            matches[path] += [at] if numbered[0].endswith(":") else []
        else:
            strays += 1
    if len(heads) < 2 or strays > (1 - _MIN_GREP_SHARE) * len(lines):
        return None
    counts = {heads[path].line: len(found) for path, found in matches.items() if len(found) > 1}
    facts = [f"{len(heads):,} files in all", "[xN]: N matching lines in that file"]
    return Ranking(round_robin(matches.values()), heads=list(heads.values()), counts=counts, facts=facts)


def rank_accessibility_tree(lines: Sequence[str]) -> Ranking | None:
    """Rank a page's accessibility tree: its controls and headings, one role after another in turn.

    Return None for any other text.
    """
    roles = {at: node[1] for at, node in enumerate(map(_NODE.match, lines)) if node}
    by_role: dict[str, list[int]] = defaultdict(list)
    for at, role in roles.items():
        if _HEAD_ROLES.fullmatch(role):
            by_role[role].append(at)
    if not by_role or len(roles) < _MIN_NODE_SHARE * len(lines):
        return None
    heads = round_robin(_distinct_first(nodes, lines) for nodes in by_role.values())
    return Ranking(round_robin(_body_ranges(heads, [*heads, len(lines)])), heads=list(map(Head, heads)))


def split_xml(text: str) -> list[str]:
    """Split XML at each line and before each element. Return an empty list for any other text."""
    is_xml = _XML_START.search(text, 0, _PREAMBLE_CHARS)
    return list(filter(None, _BEFORE_ELEMENT.split(text))) if is_xml else []


def rank_xml(pieces: Sequence[str]) -> Ranking:
    """Rank XML, such as a test report: failures with their names and their text, then each tag in turn."""
    by_tag: dict[str, list[int]] = defaultdict(list)
    heads: list[Head] = []
    failures, names, ends = [], [], [len(pieces)]
    for at, piece in enumerate(pieces):
        if element := _ELEMENT.match(piece):
            by_tag[element[1]].append(at)
        if _FAILURE_END.search(piece):
            ends.append(at + 1)
        if _NAMED.match(piece):
            names.append(at)
        if _FAILURE.match(piece):
            heads += [*map(Head, names[-1:]), Head(at, _FAILURE_CHARS)]
            failures.append(at)
    traces = round_robin(map(from_both_ends, _body_ranges(failures, [*names, *ends])))
    return Ranking([*failures, *traces, *round_robin(by_tag.values())], heads=heads)


def rank_page(blocks: Sequence[PageBlock]) -> Ranking:
    """Rank a web page: its opening, its headings and fields, its article, its other text, and last its menus."""
    has_main = any(block.is_main and _is_paragraph(block) for block in blocks)
    inside = [at for at, block in enumerate(blocks) if not block.is_aside and (block.is_main or not has_main)]
    plain = [at for at, block in enumerate(blocks) if block.is_plain]
    first = next((at for at in inside if _is_paragraph(blocks[at])), 0)
    article = [at for at in inside if at >= first and not blocks[at].is_link]
    outline = [at for at in inside if blocks[at].is_field or (blocks[at].is_heading and not blocks[at].is_link)]
    # A long outline would fill a small cut, so it shares the room with the article.
    by_room = heapq.merge(_with_running_size(outline, blocks), _with_running_size(article, blocks))
    # What is marked as an article may be only a teaser, with the page's own text outside it.
    text = [at for at, block in enumerate(blocks) if not (block.is_aside or block.is_link)]
    order = [*(at for _, at in by_room), *plain, *sorted(text, key=lambda at: not blocks[at].is_main)]
    order += [*inside, *range(len(blocks))]
    page = [at for at, block in enumerate(blocks) if not block.is_plain]
    title, last = page[0], page[-1]
    return Ranking(in_order=list(dict.fromkeys(order)), middle=range(title + 1, last + 1))


def _with_running_size(lines: Sequence[int], blocks: Sequence[PageBlock]) -> Iterator[tuple[int, int]]:
    """Return (size, line) pairs, where the size is the characters of that line and of those listed before it."""
    return zip(accumulate(len(blocks[at].text) + _MARK_CHARS for at in lines), lines, strict=True)


def _is_paragraph(block: PageBlock) -> bool:
    """Return whether a block is running text: long, and neither a link, a heading nor a form field."""
    return len(block.text) >= _PARAGRAPH_CHARS and not (block.is_link or block.is_heading or block.is_field)


def _without_graph(lines: Iterable[str]) -> Iterator[str]:
    """Remove what `git log --graph` draws before each line. It is as wide as on the line of the commit."""
    width = 0
    for line in lines:
        if graph := _GRAPH.match(line):
            width = graph.end()
        yield line[width:]


def _grep_context_lines(lines: Sequence[str]) -> set[int]:
    """Find the lines that grep shows around its matches. They start with a matching file's path and a dash."""
    paths = {match["path"] for match in map(_GREP_MATCH.match, lines) if match and match[0] != match["path"]}
    # Without groups or numbers, `bin/run-all:` is a match in another file than `bin/run`.
    dash = _AFTER_CONTEXT_PATH if _GROUP_SEPARATOR in lines else _AFTER_NUMBERED_CONTEXT_PATH
    longest = max(map(len, paths), default=0)
    return {
        at
        for at, line in enumerate(lines if paths else ())
        if any(line[: end.start()] in paths for end in dash.finditer(line) if end.start() <= longest)
    }


def _subject_of(commit: int, lines: Sequence[str]) -> list[int]:
    """Return the index of a commit's subject line in a list, which is empty if it has no such line of its own."""
    if not lines[commit].startswith(("commit ", "From ")):
        return []
    below = range(commit + 1, min(commit + _HEADER_LINES, len(lines)))
    return [at for at in below if _SUBJECT.match(lines[at])][:1]


def _body_ranges(heads: Iterable[int], ends: Iterable[int]) -> list[range]:
    """Return the lines after each head, up to the next head or the next of `ends`."""
    heads = list(heads)
    following = dict(pairwise(sorted({*heads, *ends})))
    return [range(head + 1, following[head]) for head in heads]


def _round_robin_by_parent(parents: Sequence[int], heads: Iterable[int]) -> list[int]:
    """Order heads so that each parent, such as a commit, shows its first before any shows a second."""
    return round_robin(group for _, group in groupby(heads, lambda head: bisect_right(parents, head)))


def _distinct_first(nodes: Sequence[int], lines: Sequence[str]) -> list[int]:
    """Order nodes so that each distinct one precedes any repeat: "Place order" before a second "Add to cart"."""
    alike: dict[str, list[int]] = defaultdict(list)
    for at in nodes:
        alike[_ATTRIBUTE_OR_DIGIT.sub("", lines[at])].append(at)
    return round_robin(alike.values())
