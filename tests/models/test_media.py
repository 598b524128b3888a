"""Images count by their dimensions and PDFs by their pages, whatever they weigh."""

import gc
import random
import weakref
from base64 import b64encode, encodebytes
from io import BytesIO

import pytest
from langchain_core.messages import HumanMessage
from PIL import Image
from pypdf import PdfWriter

from lg_compact.core.tokens import media
from lg_compact.core.tokens.estimate import media_tokens
from lg_compact.core.tokens.media import media_in


def picture(width, height, kind="PNG"):
    Image.new("L", (width, height)).save(file := BytesIO(), kind)
    return file.getvalue()


def pdf(pages, ballast=0, password=None):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(600, 800)
    writer.add_attachment("scan", random.Random(0).randbytes(ballast))
    if password:
        writer.encrypt(password)
    writer.write(file := BytesIO())
    return file.getvalue()


def holding(data, mime_type="application/pdf", encode=b64encode):
    kind = "image" if mime_type.startswith("image") else "file"
    return HumanMessage([{"type": kind, "base64": encode(data).decode(), "mime_type": mime_type}])


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
@pytest.mark.parametrize(("sides", "tokens"), [((16, 16), 258), ((960, 540), 700), ((3000, 2000), 4784)])
def test_an_image_counts_by_its_dimensions(kind, sides, tokens):
    message = holding(picture(*sides, kind), f"image/{kind.lower()}")
    assert (media_tokens(message), media_in(message)[0].longest_side) == (tokens, sides[0])


def page_count(message):
    return sum(medium.pages for medium in media_in(message))


def test_a_pdf_counts_by_its_pages_and_not_by_its_bytes():
    scan, book = holding(pdf(3, ballast=2_000_000)), holding(pdf(30))
    assert (page_count(scan), page_count(book)) == (3, 30)
    assert media_tokens(book) == 10 * media_tokens(scan) == pytest.approx(70_000, rel=0.05)
    assert media_in(scan)[0].size == len(scan.content[0]["base64"]) > 100 * media_in(book)[0].size


@pytest.mark.parametrize(
    "message",
    [
        holding(pdf(7), encode=encodebytes),
        holding(pdf(7), encode=lambda data: b64encode(data).rstrip(b"=")),
        holding(pdf(7), "application/octet-stream"),
        holding(pdf(7, password="secret")),
        holding(b"\xef\xbb\xbf\r\n" + pdf(7)),
        holding(pdf(7)[:-200]),
        holding(pdf(7).replace(b"/Count 7", b"/Count 99999999")),
        HumanMessage([{"document": {"format": "pdf", "name": "a", "source": {"bytes": pdf(7)}}}]),
    ],
    ids=["wrapped", "unpadded", "mislabelled", "encrypted", "junk first", "cut short", "false count", "Bedrock"],
)
def test_pages_are_found_in_a_pdf_as_it_really_comes(message):
    assert page_count(message) == 7


@pytest.mark.parametrize("content", ["", "not base64: é", "QUJD", "A"])
def test_what_cannot_be_read_counts_as_a_usual_one(content):
    blocks = [{"type": "file", "base64": content, "mime_type": kind} for kind in ("application/pdf", "image/png")]
    assert [(each.kind, each.tokens) for each in media_in(HumanMessage(blocks))] == [
        ("document", 2400),
        ("image", 1600),
    ]


def test_a_parser_is_not_left_to_crawl_through_a_damaged_file(monkeypatch):
    monkeypatch.setattr(media, "_MAX_READS", 1000)
    sound = picture(50, 50, "JPEG")
    for filler, side in ((100, 50), (2000, 0)):
        padded = sound[:2] + b"\xff" * filler + sound[2:]
        assert media_in(holding(padded, "image/jpeg"))[0].longest_side == side


def test_equal_content_is_read_once_and_is_not_kept(monkeypatch):
    class Content(str):
        """A string that can be watched."""

    reads, decoded = [], media._decode_base64
    monkeypatch.setattr(media, "_decode_base64", lambda content: reads.append(1) or decoded(content))
    content = Content(b64encode(pdf(11)).decode())
    watcher = weakref.ref(content)
    for _ in range(2):
        assert page_count(HumanMessage([{"type": "file", "base64": content}])) == 11
    del content
    gc.collect()
    assert (len(reads), watcher()) == (1, None)
