"""Telling, without a model, which sentences lay down a rule, which may lift or change one, and which only say go on.

This stands in where no summarizer has chosen among the user's words. Cue words miss some rules and take some remarks
for rules, which costs only room. Quoting a rule that was lifted would mislead, so the test for that is a wide one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import role_of, text_of
from lg_compact.core.memory.lines import ends_of, sentences, spans_of

FIRMEST = 3

_CHARACTERS_READ = 200_000
_LONGEST_SENTENCE = 600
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
    r"|keep (?:it (?!up)\w+|all|your|answers|replies)|stop \w+ing|whenever|every time|prefer"
    r"|call me|not allowed|forbidden"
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
# These take back something said earlier, whatever it was about.
_TAKES_BACK = re.compile(
    r"\b(?:never ?mind|scratch that|on second thoughts?|changed my mind|(?:what|as) i (?:said|told you|asked)"
    r"|(?:forget|ignore|disregard|drop|cancel|lift\w*|undo) (?:about )?(?:that|it|this|those|my|the (?:last|previous))"
    r"|no longer appl\w+|(?:been|is) (?:lifted|relaxed|waived|revoked)"
    r"|(?:rule|restriction|constraint|ban|freeze|instruction)s?\b[^.]{0,30}\b(?:lifted|over|gone|off)"
    r"|(?:that|earlier|previous) (?:rule|restriction|constraint|instruction)s?|oublie\w*|vergiss|olvida\w*|забудь\w*)\b"
    r"|撤回|解除|取消|算了|忘记|取り消"
)
# These change a rule if they also share a word with it.
_CHANGES = re.compile(
    r"\b(?:now|no longer|any ?more|again|actually|instead|except|unless|after all|can|may|allowed|fine|ok|okay|free"
    r"|go ahead|switch|back to|maintenant|peux|jetzt|darfst|ahora|puedes|agora|теперь|можно)\b|可以|现在|いい"
)
# Naming any language may change a rule that names another.
_A_LANGUAGE = re.compile(
    rf"\b(?:{_LANGUAGES}|anglais|français|allemand|englisch|deutsch|inglés|español|inglese|italiano|inglês|português)\b"
    r"|английск|русск|[中英日]文|英语|英語|日本語|영어|한국어"
)
_GOES_ON = re.compile(
    r"^\W*(?:yes|yeah|yep|sure|oui|ja|sí|sì|sim|да|tak|はい|네)\b|^\W*(?:是的|可以)"
    r"|\b(?:continue[zr]?|contin[uú][ae]|proceed|go (?:on|ahead)|carry on|keep going|next (?:step|one|part)|do it"
    r"|(?:sounds|looks) good|try again|vas-y|weiter\w*|sigue|adelante|продолжа\w+|дальше)\b|继续|繼續|続け|계속"
)
_OPENING_CHARS = 40
_WORD = re.compile(r"(?=([\u3040-\u9fff\uac00-\ud7af]{2}))|([^\W\u3040-\u9fff\uac00-\ud7af]{3,})")
# Stems of five letters, so that "table" meets "tables" and "deleting" meets "delete".
_STEM = 5
_COMMON = frozenset(
    word[:_STEM]
    for word in re.findall(
        r"\w+",
        "the and for are but not you your all any can had has have was were will with this that these those from they "
        "them there then than what when where which who how why please never always must should don use only now also "
        "into about just make sure our out its let get more some very would could been does did want need",
    )
)


@dataclass(frozen=True)
class Sentence:
    text: str
    firmness: int
    """From 3 for an order that plainly lasts ("never push") down to 0 for a remark ("I never saw it")."""
    words: frozenset[str]
    """What it is about."""
    takes_back: bool
    changes: bool


def sentences_in(message: BaseMessage) -> list[Sentence]:
    """A system message in the middle of a conversation is all rules."""
    least = FIRMEST if role_of(message) == "system" else 0
    return list(_sentences(ends_of(text_of(message), _CHARACTERS_READ), least))


def says_go_on(message: BaseMessage) -> bool:
    """Whether it opens by agreeing, or by asking for more of the same."""
    return _GOES_ON.search(text_of(message)[:_OPENING_CHARS].lower()) is not None


def _sentences(text: str, least: int) -> Iterator[Sentence]:
    inherited = 0  # by the items of a list that a rule introduces
    for line in filter(str.strip, _UNWRAPPED_BREAK.split(text)):
        if not _LIST_ITEM.match(line):
            inherited = 0
        for part in _parts(line):
            lower = part.lower()
            firmness = max(least, inherited, _firmness(lower))
            words = {(pair or word.removesuffix("s"))[:_STEM] for pair, word in _WORD.findall(lower)}
            changes = firmness > 0 or _CHANGES.search(lower) is not None
            if _A_LANGUAGE.search(lower):
                words.add("language")
                changes = True
            yield Sentence(part, firmness, frozenset(words - _COMMON), _TAKES_BACK.search(lower) is not None, changes)
            if part.endswith((":", "：")):
                inherited = firmness


def _parts(line: str) -> Iterator[str]:
    for sentence in sentences(line):
        for span in spans_of(sentence, _LONGEST_SENTENCE):
            yield sentence[span.start : span.stop].strip()


def _firmness(sentence: str) -> int:
    firmness = 0
    for cue in _CUE.finditer(sentence):
        if cue["lasting"]:
            return FIRMEST
        before = sentence[max(0, cue.start() - 30) : cue.start()]
        if not _ABOUT_ONESELF.search(before):
            is_order = bool(cue["unspaced"] or _ADDRESSED.search(before))
            firmness = max(firmness, 1 + is_order + bool(cue["absolute"]))
    return firmness
