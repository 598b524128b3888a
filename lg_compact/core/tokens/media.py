"""Measure images, documents, audio and video in the units that providers charge and limit by.

An image costs by its dimensions and a PDF by its pages; their bytes say next to nothing. The rates are Claude's, which
are among the highest. Only headers are read, and content that cannot be read counts as a usual one of its kind.
"""

import math
import re
import threading
from base64 import b64decode
from io import BytesIO
from typing import NamedTuple

import imagesize  # type: ignore[import-untyped]
from cachetools import LRUCache, cached
from langchain_core.messages import BaseMessage

from lg_compact.core.history.memo import per_message
from lg_compact.core.history.messages import Attachment, attachments_of

# Claude scales an image down to this longest side and this many tokens, and charges a token for each square patch.
_PATCH_PIXELS = 28
_LONGEST_SIDE = 2_576
_MAX_IMAGE_TOKENS = 4_784
_MIN_IMAGE_TOKENS = 258  # what Gemini charges for the smallest
_USUAL_IMAGE_TOKENS = 1_600  # a little over a megapixel
_PAGE_TOKENS = 2_400  # a page's text and its picture: Anthropic gives 7,000 for three

_BASE64_CHARS_PER_TOKEN = {"audio": 200, "video": 400, "document": 25, "text": 4}
_MAX_CHARS_READ = 100_000_000  # past the largest file that any provider takes inline
_MAX_READS = 500_000  # a PDF's table of objects takes a few reads for each, and an image's header a few dozen
_PDF_IN_BASE64 = "JVBERi"
_PDF_END_BYTES = 1_024  # how near its end a PDF must say that it ends
_PDF_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")


class Medium(NamedTuple):
    """The size of one attachment."""

    kind: str
    """One of `image`, `document`, `audio` and `video`."""
    tokens: int
    """Its estimated tokens, not counting those of `text`."""
    size: int
    """Its bytes in a request. One given by URL or provider id has none."""
    pages: int = 0
    longest_side: int = 0
    """In pixels, or 0 if unknown."""
    text: str = ""
    """A document that is given as plain text."""


def media_in(message: BaseMessage) -> tuple[Medium, ...]:
    """Measure each of a message's attachments, in order."""
    return () if isinstance(message.content, str) else _measure_attachments(message)


@per_message
def _measure_attachments(message: BaseMessage) -> tuple[Medium, ...]:
    """Measure each attachment of a message, once for each distinct content."""
    return tuple(map(_measure_attachment, attachments_of(message)))


def _measure_attachment(attachment: Attachment) -> Medium:
    """Estimate an attachment's tokens and bytes: an image by its dimensions, a PDF by its pages, others by size."""
    content, size = attachment.base64, len(attachment.base64)
    if attachment.text:
        return Medium("document", 0, len(attachment.text.encode(errors="replace")), text=attachment.text)
    family = attachment.mime_type.partition("/")[0]
    kind = family if family in ("image", "audio", "video") else attachment.kind
    if kind == "image":
        return _measure_image(content)
    if kind in ("audio", "video"):
        return Medium(kind, max(_USUAL_IMAGE_TOKENS, size // _BASE64_CHARS_PER_TOKEN[kind]), size)
    if attachment.mime_type == "application/pdf" or content.startswith(_PDF_IN_BASE64):
        pages = _pdf_pages(content)
        return Medium("document", pages * _PAGE_TOKENS, size, pages=pages)
    if family == "text" and content:
        return Medium("document", size // _BASE64_CHARS_PER_TOKEN["text"], size)
    return Medium("document", max(_PAGE_TOKENS, size // _BASE64_CHARS_PER_TOKEN["document"]), size)


def _measure_image(content: str) -> Medium:
    """Estimate a base64 image's tokens from its dimensions, or assume a usual size if they cannot be read."""
    sides = _image_sides(content)
    if sides is None:
        return Medium("image", _USUAL_IMAGE_TOKENS, len(content))
    scale = min(1, _LONGEST_SIDE / max(sides))
    patches = math.prod(math.ceil(side * scale / _PATCH_PIXELS) for side in sides)
    tokens = min(max(patches, _MIN_IMAGE_TOKENS), _MAX_IMAGE_TOKENS)
    return Medium("image", tokens, len(content), longest_side=max(sides))


class _LimitedFile(BytesIO):
    """A file that fails after too many reads, because parsers step through a damaged file a byte at a time."""

    reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        """Read as usual, but raise `OSError` after too many reads."""
        self.reads += 1
        if self.reads > _MAX_READS:
            raise OSError(f"The file is damaged: its header was not found in {_MAX_READS:,} reads.")
        return super().read(size)


def _cache_key(content: str) -> tuple[int, int]:
    """Return a key that is the same for equal content, and does not keep that content in memory."""
    return len(content), hash(content)


@cached(LRUCache(4_096), key=_cache_key, lock=threading.Lock())
def _image_sides(content: str) -> tuple[int, int] | None:
    """Read an image's width and height from its header. Return None for a broken file."""
    width, height = imagesize.get(_LimitedFile(_decode_base64(content)))
    return (width, height) if min(width, height) > 0 else None


@cached(LRUCache(4_096), key=_cache_key, lock=threading.Lock())
def _pdf_pages(content: str) -> int:
    """Return a base64 PDF's page count: as declared, or else by counting its page objects, and at least 1."""
    data = _decode_base64(content)
    return _stated_pages(data) or len(_PDF_PAGE.findall(data)) or 1


def _stated_pages(data: bytes) -> int | None:
    """Read the page count that a PDF declares. Return None for a broken one, which pypdf may take minutes to repair."""
    from pypdf import PdfReader

    if b"%%EOF" not in data[-_PDF_END_BYTES:]:
        return None
    try:
        pages = int(PdfReader(_LimitedFile(data), strict=True).root_object["/Pages"]["/Count"])  # type: ignore[index]
    except Exception:  # a broken file raises errors of any class, and it is for the provider to judge
        return None
    return pages if 0 < pages < len(data) else None


def _decode_base64(content: str) -> bytes:
    """Decode base64, or return no bytes if it is invalid or too large."""
    if len(content) > _MAX_CHARS_READ:
        return b""
    try:
        return b64decode(content + "==")  # missing padding is an error, and spare padding is not
    except ValueError:
        return b""
