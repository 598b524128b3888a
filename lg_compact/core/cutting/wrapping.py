"""Remove what only wraps a text's content: a web page's markup, scripts and styles, and base64."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from lg_compact.core.cutting.cuts import Anchor
from lg_compact.core.history.messages import encodable

BASE64 = "base64"

# Shorter base64 may be a key or a cursor that the model has to send back.
_BASE64 = re.compile(
    r"(?<![A-Za-z0-9+/])(?:[A-Za-z0-9+/]{1000,}+|(?:(?:[A-Za-z0-9+/]{76}|[A-Za-z0-9+/]{64})\r?\n){16,}+"
    r"(?:[A-Za-z0-9+/]{4,76}+(?![^=\r\n]))?)={0,2}"
)
# A hash, a gene or a row of one letter has not all of these.
_BASE64_CLASSES = tuple(map(re.compile, ("[A-Z]", "[g-z]", "[0-9]")))
_BASE64_MARK = "[… base64 …]"
_BASE64_OPENING = 76

# A page starts a line, follows a label such as "Status 200: ", or is anywhere in a text of one line, such as a printed
# dict. Elsewhere it is quoted by source code, a numbered listing or grep, whose reader needs the markup.
_PAGE_START = re.compile(
    r"(?im)(?:^[ \ufeff]{0,8}|^[a-z][^\n<]{0,200}?: |\A(?=.*+\s*+\Z).*?)"
    r"(?=(?:<\?xml[^>]{0,99}>|<!--.{0,200}?-->)?(?:<!doctype html|<html[\s>]))"
    r"|\A(?=\s*<(?:head|body|main|article|div|p|table)[\s>])"
)
_ESCAPED_SPACE = re.compile(r"(?<!\\)\\[nrt]")
_CLOSING_TAG = re.compile(r"(?i)</(?:html|body|div|p|table|tr|li|a|span|article|main|script|style)>")
_TAG_AND_TEXT = re.compile(r"<[^<]*|[^<]+")
_MIN_PAGE_CHARS = 200  # a page with less text than this is all in its scripts, so they stay

_UNREAD_TAGS = frozenset({"script", "style", "svg", "template", "iframe"})
_MAIN_TAGS = frozenset({"main", "article"})
_ASIDE_TAGS = frozenset({"nav", "aside", "footer", "dialog", "noscript"})
_ASIDE_ROLES = frozenset({"navigation", "banner", "complementary", "contentinfo", "dialog"})
_CONTROL_TAGS = frozenset({"input", "button", "select", "textarea"})
_CONTROL_ATTRIBUTES = ("type", "name", "placeholder", "aria-label", "value")
_HEADING_PREFIXES = {"title": "# ", **{f"h{level}": "#" * level + " " for level in range(1, 7)}}
_BLOCK_TAGS = frozenset(
    {"p", "div", "section", "header", "form", "blockquote", "pre", "br", "hr", "li", "ul", "ol", "dt", "dd", "body"}
    | {"table", "tr", "caption", "figure", "figcaption", "summary", "address", *_HEADING_PREFIXES}
    | _MAIN_TAGS
    | _ASIDE_TAGS
)
_SEPARATORS = {"td": " | ", "th": " | ", "option": " | ", "sup": "^"}
_LINK_SHARE = 0.8  # a block with more of its text in links is an entry of a menu or an index
_MAX_ATTRIBUTE_CHARS = 200


@dataclass
class PageBlock:
    """A paragraph, heading, row or other line of a web page."""

    offset: int
    """Where it starts in the HTML."""
    text: str = ""
    is_heading: bool = False
    is_field: bool = False
    """Whether it holds a control of a form."""
    is_link: bool = False
    """Whether most of its text is in links, as in a menu."""
    is_main: bool = False
    """Whether it is inside `<main>` or `<article>`."""
    is_aside: bool = False
    """Whether it is hidden, or inside a menu, a footer or a dialog."""
    is_plain: bool = False
    """Whether it stands before or after the HTML."""


@dataclass(frozen=True)
class Content:
    """A text without its wrapping."""

    text: str
    removed: str = ""
    """What was removed, in a notice's words. It is empty if the text is unchanged."""
    anchors: tuple[Anchor, ...] = ()
    blocks: list[PageBlock] = field(default_factory=list)
    """For a web page, one block for each line of `text`."""


def unwrap(text: str, *, is_field: bool = False) -> Content:
    """Return a web page's readable text, or any other text without its base64.

    Base64 at the very start keeps its first bytes, which tell the kind of file. A JSON field has its key for that.
    """
    return _page_content(text) or _without_base64(text, 0 if is_field else _BASE64_OPENING)


def _without_base64(text: str, opening: int) -> Content:
    """Replace each long run of base64 with a mark. A run at the very start keeps `opening` characters."""
    parts: list[str] = []
    anchors: list[Anchor] = []
    size = resume = 0
    for run in _BASE64.finditer(text):
        if all(pattern.search(text, *run.span()) for pattern in _BASE64_CLASSES):
            kept = run.start() or opening
            parts.append(text[resume:kept] + _BASE64_MARK + "\n" * run[0].endswith("\n"))
            size, resume = size + len(parts[-1]), run.end()
            anchors.append(Anchor(size, resume))
    if not parts:
        return Content(text)
    return Content("".join([*parts, text[resume:]]), BASE64, tuple(anchors))


def _page_content(text: str) -> Content | None:
    """Extract the readable text of a web page, or return None if the text is not mostly HTML or has little to read.

    What stands before and after the page, such as HTTP headers, stays.
    """
    opening = _PAGE_START.search(text)
    if opening is None:
        return None
    start = opening.end()
    # Not `</html>` alone, since many tools cut a page short.
    stop = max((closing.end() for closing in _CLOSING_TAG.finditer(text, start)), default=start)
    if 2 * (stop - start) < len(text):
        return None
    is_string_literal = text.endswith(("'", '"'), 0, start)
    # Two spaces for two characters, so that offsets hold.
    page = _parse_page(_ESCAPED_SPACE.sub("  ", text) if is_string_literal else text, start, stop)
    if sum(len(block.text) for block in page) < _MIN_PAGE_CHARS:
        return None
    blocks = [*_plain_blocks(text, 0, start), *page, *_plain_blocks(text, stop, len(text))]
    anchors, size = [], 0
    for block in blocks:
        anchors.append(Anchor(size, block.offset))
        size += len(block.text) + 1
    return Content("\n".join(block.text for block in blocks), "HTML markup and scripts", tuple(anchors), blocks)


def _plain_blocks(text: str, start: int, stop: int) -> list[PageBlock]:
    """Return a block for each non-blank line between two offsets, for the text around a page."""
    return [
        PageBlock(start + line.start(), line[0], is_plain=True) for line in re.finditer(r".*\S.*", text[start:stop])
    ]


def _parse_page(text: str, start: int, stop: int) -> list[PageBlock]:
    """Parse the HTML between two offsets into blocks of text. Return [] if lxml cannot parse it."""
    from lxml.etree import HTMLParser, LxmlError  # most threads never fetch a page

    reader = _PageReader(start)
    parser = HTMLParser(target=reader, huge_tree=True)  # type: ignore[arg-type]  # the stubs want every optional method
    try:
        # Fed a tag at a time, because lxml reports no offsets.
        for piece in _TAG_AND_TEXT.finditer(text, start, stop):
            reader.offset = piece.start()
            parser.feed(encodable(piece[0]))
        parser.close()
    except LxmlError:
        return []
    return reader.blocks


class _PageReader:
    """A target for lxml's parser that gathers a page's text in blocks."""

    def __init__(self, offset: int) -> None:
        self.offset = offset
        self.blocks: list[PageBlock] = []
        self._open: list[frozenset[str]] = [frozenset()]
        """For each open element, what it and those around it are: unread, main, aside, link, pre or form."""
        self._begin_block()

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        """Handle an opening tag: start a block, or note a heading, link, form control or table cell."""
        if tag in _BLOCK_TAGS:
            self._end_block()
        self._open.append(self._open[-1] | _traits(tag, attributes))
        if "unread" in self._open[-1]:
            return
        if tag in _HEADING_PREFIXES:
            self._prefix = _HEADING_PREFIXES[tag]
        elif tag == "a" and not attributes.get("href", "#").startswith(("#", "javascript:", "data:")):
            self._targets.append(attributes["href"])
        elif tag in _CONTROL_TAGS and attributes.get("type") != "hidden":
            named = (f'{name}="{attributes[name]}"' for name in _CONTROL_ATTRIBUTES if attributes.get(name))
            self._parts.append(f" [{' '.join([tag, *named])[:_MAX_ATTRIBUTE_CHARS]}] ")
            self._is_field |= "form" in self._open[-1] or tag != "button"
        elif tag in _SEPARATORS and self._chars:
            self._parts.append(_SEPARATORS[tag])

    def end(self, tag: str) -> None:
        """Handle a closing tag, which may end a block."""
        if tag in _BLOCK_TAGS:
            self._end_block()
        if len(self._open) > 1:
            self._open.pop()

    def data(self, text: str) -> None:
        """Add the text between two tags to the current block, unless it is in a script, a style or the like."""
        if "unread" not in self._open[-1]:
            self._parts.append(text)
            self._chars += len(text.strip())
            self._link_chars += len(text.strip()) if "link" in self._open[-1] else 0

    def close(self) -> None:
        """Finish the last block at the end of the page."""
        self._end_block()

    def _begin_block(self) -> None:
        """Start an empty block at the current offset."""
        self._start = self.offset
        self._parts: list[str] = []
        self._targets: list[str] = []
        self._prefix = ""
        self._is_field = False
        self._chars = self._link_chars = 0

    def _end_block(self) -> None:
        """Add the text gathered so far to `blocks`, and start a new block."""
        traits, text = self._open[-1], "".join(self._parts)
        is_link = self._link_chars > _LINK_SHARE * self._chars
        if "pre" in traits:
            lines = [line.rstrip() for line in text.splitlines() if line.strip()]
        else:
            # A link in a sentence is read as words. One that stands alone is there to be followed.
            targets = [f"<{target}>" for target in self._targets if is_link and len(target) < _MAX_ATTRIBUTE_CHARS]
            lines = [" ".join(" ".join([self._prefix, text, *targets]).split())] if text.strip() else []
        for line in lines:
            is_heading, is_main, is_aside = bool(self._prefix), "main" in traits, "aside" in traits
            self.blocks.append(PageBlock(self._start, line, is_heading, self._is_field, is_link, is_main, is_aside))
        self._begin_block()


def _traits(tag: str, attributes: Mapping[str, str]) -> set[str]:
    """Return what an element makes of its content: any of unread, main, aside, link, pre and form."""
    role = attributes.get("role")
    checks = {
        "unread": tag in _UNREAD_TAGS,
        "main": tag in _MAIN_TAGS or role == "main",
        "aside": tag in _ASIDE_TAGS or role in _ASIDE_ROLES or "hidden" in attributes,
        "link": tag == "a" and "href" in attributes,
        "pre": tag == "pre",
        "form": tag == "form",
    }
    return {trait for trait, applies in checks.items() if applies}
