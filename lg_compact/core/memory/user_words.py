"""The user's earlier messages, word for word, with standing rules the last to go.

Nothing is reworded. A message is whole, or it is an excerpt of whole sentences and is marked as one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lg_compact.core.history.messages import text_of
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.lines import ends_of, sentences, spans_of
from lg_compact.core.quoting import quoted

_GAP = " […] "
_CHARACTERS_A_MESSAGE = 200_000
_CHARACTERS_IN_ALL = 4_000_000
_LONGEST_SENTENCE = 600
_MOST_CANDIDATES = 2000
_UNWRAPPED_BREAK = re.compile(r"\n(?![a-z])|(?<=[.!?:;)])\r?\n")
_LIST_ITEM = re.compile(r"\s{0,8}(?:[-*•]|\d{1,2}[.)]) ")

_LANGUAGES = (
    "english|french|german|spanish|italian|portuguese|dutch|russian|polish|chinese|japanese|korean|arabic|hindi"
)
_LASTING = (
    r"from now on|going forward|at all times|under no circumstances|no matter what|rules?:"
    rf"|(?:answer|reply|respond|write|speak|talk)\b[^.]{{0,30}}\bin (?:{_LANGUAGES})"
    r"|désormais|dorénavant|à partir de maintenant|ab jetzt|ab sofort|von nun an|a partir de a[hg]ora"
    r"|de ahora en adelante|d'ora in poi|vanaf nu|od teraz|отныне|впредь"
    r"|(?:standing|ground|house) rule|r[ée]spond\w* e[nm]|répond\w* en|antworte\w* auf|rispondi in|отвечай\w*"
)
_ABSOLUTE = (
    r"never|always|jamais|toujours|nie|niemals|immer|nunca|jamás|siempre|sempre|mai|nooit|altijd|nigdy|zawsze"
    r"|никогда|всегда|asla|her zaman"
)
_DIRECTIVE = (
    r"do not|don['’]?t|must(?:n['’]t)?|should(?: not|n['’]t)|only use|use only|avoid|make sure|be sure to|remember"
    r"|keep (?:it|all|your|answers|replies)|stop \w+ing|whenever|every time|prefer|call me|not allowed|forbidden"
    r"|ne \w+ pas|n['’]\w+ pas|interdit|keine?n?|darfst|verboten|no (?:uses|hagas|toques|borres|debes)|prohibido|não"
    r"|non (?:usare|fare|devi)|нельзя|не \w+(?:й|йте)"
)
_UNSPACED = (
    "不要|不得|不能|不准|禁止|永远|永遠|始终|总是|總是|必须|必須|务必|从现在|從現在|以后|请勿|切勿|文回答"
    "|絶対|必ず|常に|ないで|今後|これから|語で|절대|항상|반드시|지 마|앞으로|أبدا|دائما|من الآن|कभी|हमेशा"
)
_CUE = re.compile(
    rf"\b(?:(?P<lasting>{_LASTING})|(?P<absolute>{_ABSOLUTE})|{_DIRECTIVE})(?!\w)|(?P<unspaced>{_UNSPACED})"
)
_ADDRESSED = re.compile(r"(?:^|[:,;\n]|\b(?:please|you|and|but|also|must|should))[\W\d]*$")
_ABOUT_ONESELF = re.compile(r"\b(?:i|it|he|she|they|that|this|which)(?:['’]\w+| \w+)? $")


@dataclass(frozen=True)
class _Excerpt:
    position: int
    order: int
    text: str
    firmness: int


def user_words(transcript: Transcript, positions: Sequence[int]) -> Callable[[int], str]:
    """`<said>` elements for these user and system messages, as a function of their budget in characters."""
    ordered = sorted(set(positions))
    by_priority = [*ordered[:1], *ordered[:0:-1]]
    rules = sorted(_rules(transcript, ordered), key=lambda rule: (-rule.firmness, rule.position != ordered[0]))
    del rules[_MOST_CANDIDATES:]
    texts = {
        position: text_of(transcript.messages[position])
        for position in (*by_priority[:_MOST_CANDIDATES], *(rule.position for rule in rules))
    }

    def said(position: int, text: str) -> str:
        role = transcript.roles[position]
        status = "answered" if role == "user" else ""
        return quoted("said", text, by=role, ref=transcript.refs[position], status=status)

    def render(budget: int) -> str:
        room = budget + 1  # the last element needs no line break
        elements: dict[int, str] = {}
        excerpts: dict[int, list[_Excerpt]] = {}

        def keep(position: int, text: str) -> bool:
            nonlocal room
            available = room + (len(elements[position]) + 1 if position in elements else 0)
            if not text.strip() or len(text) >= available or len(element := said(position, text)) >= available:
                return False
            elements[position], room = element, available - len(element) - 1
            return True

        for rule in rules:
            kept = sorted([*excerpts.get(rule.position, []), rule], key=lambda excerpt: excerpt.order)
            if len(rule.text) < room and keep(rule.position, _joined(kept, texts[rule.position])):
                excerpts[rule.position] = kept
        seen = set()
        for position, text in texts.items():
            if len(text) <= budget and text not in seen and keep(position, text):
                seen.add("" if position == ordered[0] else text)  # a later repeat of the first message is news
        return "\n".join(elements[position] for position in sorted(elements))

    return render


def _joined(excerpts: list[_Excerpt], whole: str) -> str:
    text = _GAP.join(excerpt.text for excerpt in excerpts)
    return whole if len(whole) <= len(text) + len(_GAP) else f"{text}{_GAP}".rstrip()


def _rules(transcript: Transcript, ordered: list[int]) -> Iterator[_Excerpt]:
    """Each distinct rule where it was last stated, since a rule may be lifted and laid down again."""
    room, seen = _CHARACTERS_IN_ALL, set()
    for position in reversed(ordered):
        if room < 0 and position != ordered[0]:
            continue
        text, role = ends_of(text_of(transcript.messages[position]), _CHARACTERS_A_MESSAGE), transcript.roles[position]
        room -= len(text)
        for order, (sentence, firmness) in enumerate(_rules_in(text, least=3 if role == "system" else 0)):
            if (role, sentence) not in seen:
                seen.add((role, sentence))
                yield _Excerpt(position, order, sentence, firmness)


def _rules_in(text: str, least: int) -> Iterator[tuple[str, int]]:
    inherited = 0  # by the items of a list that a rule introduces
    for line in filter(str.strip, _UNWRAPPED_BREAK.split(text)):
        inherited = inherited if _LIST_ITEM.match(line) else 0
        for sentence in sentences(line):
            for span in spans_of(sentence, _LONGEST_SENTENCE):
                part = sentence[span.start : span.stop].strip()
                if firmness := max(least, inherited, _firmness(part.lower())):
                    yield part, firmness
                    inherited = firmness if part.endswith((":", "：")) else inherited


def _firmness(sentence: str) -> int:
    """From 3 for an order that plainly lasts ("never push") down to 0 for a remark ("I never saw it")."""
    firmness = 0
    for cue in _CUE.finditer(sentence):
        before = sentence[max(0, cue.start() - 30) : cue.start()]
        if cue["lasting"]:
            return 3
        if not _ABOUT_ONESELF.search(before):
            is_order = bool(cue["unspaced"] or _ADDRESSED.search(before))
            firmness = max(firmness, 1 + is_order + bool(cue["absolute"]))
    return firmness
