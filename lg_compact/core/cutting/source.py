"""Find the outline of source code: its definitions, from the outside in."""

import re
from collections.abc import Sequence

from lg_compact.core.cutting.lines import Head, Ranking, count_opening_tag_lines

# As `cat -n`, `nl`, `grep -n` and agents' file viewers write it.
_LINE_NUMBER = re.compile(r" {0,8}\d{1,7}(?:\t|[:→|│-]| {2}|$)")
_MODIFIERS = (
    r"(?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|internal|static|abstract|final|async|unsafe"
    r"|override|open|data|sealed|suspend|inline|extern|virtual|typedef) )*"
)
_DEFINITION = re.compile(
    rf"{_MODIFIERS}(?:def|class|function\*?|func|fn|fun|struct|enum|trait|impl|interface|module|namespace|object)"
    r"(?: [\w$(]|<)(?:[\w$.?!]*\s*$|.*[({:<=;])"
    r"|(?:export )?type \w+.*(?:[={]|struct|interface)"
    r"|(?:export )?(?:const|let) [\w$]+ = (?:async )?(?:function\b|\(.*=>)"
    r"|(?i:create (?:or replace )?(?:table|view|function|procedure) )"
)
# C and its descendants have no keyword for a function: a name and its parameters open a body.
_SIGNATURE = re.compile(
    r"(?!(?:if|else|for|foreach|while|switch|catch|return|new|do|try|using|await|throw|match|go|defer)\b)"
    r"[\w$][\w$:<>\[\],*&~ ]*\([^;=]*"
)
_CODE = re.compile(r"[;{}(\[\]):,]$|^\s*(?:import|from|return|end|#include)\b| = ")

_MIN_CODE_SHARE = 0.25  # documentation and comments may take up the rest
_MIN_DEFINITIONS = 2


def rank_source(lines: Sequence[str], sample: Sequence[str]) -> Ranking | None:
    """Rank source code by its definitions, the outermost first. Return None for any other text."""
    is_numbered = 2 * sum(1 for line in sample if _LINE_NUMBER.match(line)) > len(sample)
    if is_numbered:
        lines, sample = list(map(_without_line_number, lines)), list(filter(None, map(_without_line_number, sample)))
    if sum(1 for line in sample if _CODE.search(line)) < _MIN_CODE_SHARE * len(sample):
        return None
    outline = [at for at in range(len(lines)) if _starts_definition(lines, at)]
    if len(outline) < _MIN_DEFINITIONS:
        return None
    outline.sort(key=lambda at: len(lines[at]) - len(lines[at].lstrip()))
    return Ranking(heads=list(map(Head, outline)), line_one=None if is_numbered else count_opening_tag_lines(lines))


def _without_line_number(line: str) -> str:
    number = _LINE_NUMBER.match(line)
    return line[number.end() :] if number else line


def _starts_definition(lines: Sequence[str], at: int) -> bool:
    """Return whether the line at `at` opens a function, a class or a type, in any common language."""
    line = lines[at].strip()
    if _DEFINITION.match(line):
        return True
    opens_body = line.endswith("{") or (at + 1 < len(lines) and lines[at + 1].strip() == "{")
    return opens_body and ")" in line and _SIGNATURE.fullmatch(line) is not None
