"""Extract the text of an attached document: plain text, PDF, DOCX or XLSX.

A file is read once for its content, and a URL is never fetched. A file past a limit is refused whole.
"""

import base64
import codecs
import io
import mimetypes
import re
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from cachetools import LRUCache, cached

from lg_compact.core.history.messages import Attachment, encodable
from lg_compact.core.history.transcript import content_hash
from lg_compact.core.memory.lines import Heading, Line, choose_lines, ends_of, score_lines, split_lines

_MAX_BYTES = 20_000_000
_MAX_UNPACKED_BYTES = 50_000_000
_MAX_CHARACTERS = 2_000_000
_MAX_PAGES = 1000
_MAX_CELLS = 1_000_000
# A parser's time and memory follow the number of nodes in a file, and a few kilobytes can unpack to millions of them.
# Each of these is about what a thousand ordinary pages hold.
_MAX_XML_NODES = 1_000_000
_MAX_PDF_OPERATIONS = 1_000_000
# A page's operations are all parsed before the first can be counted. A page of text has some 20,000 bytes.
_MAX_BYTES_PER_PAGE = 2_000_000
# openpyxl makes a checked object of each node of a workbook's other parts, at ten times the cost of a cell.
_BULK_OF_A_WORKBOOK = ("xl/worksheets/", "xl/sharedStrings", "xl/calcChain", "xl/pivotCache/", "xl/externalLinks/")
_COST_OF_A_CHECKED_NODE = 10
# An ordinary cell has four nodes, and openpyxl works as hard on an empty cell, row or piece of a string.
_NODES_PER_CELL = 4
_CELL_OR_STRING = re.compile(rb"<(?:[^<>:\s]++:)?(?:c|si|row|r|rPh)[\s/>]")
# Those that Windows saves text in, and two from Unix. Given all that Python knows, the detector picks rare ones.
_CODE_PAGES = "cp1252 cp1251 cp932 gb18030 cp949 cp950 koi8_r euc_jp cp1253 cp1255 cp1256 cp874".split()  # noqa: SIM905
_ADJACENT_NON_ASCII = re.compile(rb"[\x80-\xff]{2}")
_WORD_OF_BYTES = re.compile(rb"[\x40-\xff]+")  # the second byte of a Japanese or Chinese character may be a letter's
_WORDS_TO_GUESS_FROM = 2000
_UNSUPPORTED = "the file's type is not supported; send text, PDF, DOCX or XLSX"
_DOCX_NAMESPACE = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_PIECES_OF_A_RUN = tuple(_DOCX_NAMESPACE + name for name in ("t", "tab", "ptab", "br", "cr", "noBreakHyphen"))


class UnreadableAttachmentError(ValueError):
    """An attachment has no text that can be read. The message gives the cause."""


def extract_text(attachment: Attachment) -> str:
    """Return a document's text, with a table's rows as lines of cells, or raise `UnreadableAttachmentError`."""
    if attachment.text:
        return encodable(attachment.text)
    if attachment.kind != "file":
        raise UnreadableAttachmentError(f"{attachment.kind} is not a document")
    if not attachment.base64:
        raise UnreadableAttachmentError("the message holds a URL or an id, not the file, and nothing is fetched")
    if len(attachment.base64) * 3 // 4 > _MAX_BYTES:
        raise UnreadableAttachmentError(f"the file is larger than {_MAX_BYTES:,} bytes")
    types = f"{attachment.mime_type} {mimetypes.guess_type(attachment.name)[0]}"
    declared = next((kind for kind in ("pdf", "officedocument") if kind in types), "")
    text, fault = _extract_cached(attachment.base64, declared, attachment.charset)
    if fault:
        raise UnreadableAttachmentError(fault)
    return text


def fact_sheet(text: str) -> Callable[[int], str]:
    """Return a function that fits the text to a size in characters, keeping lines with names and numbers first."""
    parts = list(dict.fromkeys(split_lines(ends_of(text, _MAX_CHARACTERS // 2))))
    lines = []
    headings: tuple[Heading, ...] = ()
    for number, (part, worth) in enumerate(zip(parts, score_lines(parts), strict=True)):
        is_row, has_number = " | " in part, any(map(str.isdigit, part))
        if part.startswith("# "):
            headings = (Heading(number, part),)
        elif is_row and not has_number and not (number and " | " in parts[number - 1]):
            headings = (*headings[:1], Heading(number, part))  # a row means little without its table's header
        else:
            headings = tuple(heading for heading in headings if is_row or " | " not in heading.text)
            has_name = any(word[:1].isupper() for word in part.split()[1:])
            lines.append(Line(part, worth + 1.5 * has_number + 0.5 * has_name + 2 * (number == 0), headings))
    shortened = choose_lines(lines)
    return lambda budget: text if len(text) <= budget else shortened(budget)


@cached(LRUCache(16_000_000, lambda read: len(read[0]) + 10_000), key=content_hash, condition=threading.Condition())
def _extract_cached(encoded: str, declared: str, charset: str) -> tuple[str, str]:
    """Return a base64 file's text and an error message, one of them empty. Errors are cached too."""
    lines, size = [], 0
    try:
        for line in _read_by_format(base64.b64decode(encoded), declared, charset):
            lines.append(line)
            size += len(line) + 1
            if size > _MAX_CHARACTERS:
                return "", f"the file holds more than {_MAX_CHARACTERS:,} characters"
    except UnreadableAttachmentError as error:
        return "", str(error)
    except Exception as error:  # parsers raise nearly anything on a damaged file
        return "", f"the file is broken ({type(error).__name__}: {str(error)[:200]})"
    text = encodable("\n".join(lines))
    return (text, "") if text.strip() else ("", "the file holds no text; it may be a scan")


def _read_by_format(data: bytes, declared: str, charset: str) -> Iterator[str]:
    """Yield a file's text in pieces. Its format is told by its first bytes, or else by the `declared` type.

    Raises `UnreadableAttachmentError` if the file is unsupported, encrypted or past a limit.
    """
    if data.startswith(b"%PDF-") or declared == "pdf":
        return _read_pdf(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UnreadableAttachmentError("the file is encrypted or in an Office format from before 2007")
    if data.startswith(b"PK\x03\x04") or declared == "officedocument":
        return _read_office(data)
    return iter([_read_text(data, charset).replace("\r\n", "\n")])


def _read_office(data: bytes) -> Iterator[str]:
    """Yield the lines of a DOCX or XLSX file. Raise `UnreadableAttachmentError` for another kind, or past a limit."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        folders = {member.filename.partition("/")[0] for member in members}
        if not folders & {"word", "xl"}:
            raise UnreadableAttachmentError(_UNSUPPORTED)
        # zipfile yields no more than a member's declared size.
        if sum(member.file_size for member in members) > _MAX_UNPACKED_BYTES:
            raise UnreadableAttachmentError(f"the file unpacks to more than {_MAX_UNPACKED_BYTES:,} bytes")
        is_workbook = "word" not in folders
        nodes = 0
        for member in members:
            markup = _markup_in(archive, member)
            nodes += _weight_in_workbook(member.filename, markup) if is_workbook else _count_xml_nodes(markup)
    if nodes > _MAX_XML_NODES:
        raise UnreadableAttachmentError(f"the file's markup is heavier than {_MAX_XML_NODES:,} XML nodes")
    return _read_xlsx(data) if is_workbook else _read_docx(data)


def _markup_in(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Return a member's content without NUL bytes if it is XML, whatever its name, or else empty bytes."""
    with archive.open(member) as file:
        content = file.read(member.file_size)  # with no size, zipfile unpacks all before it cuts to the declared one
    content = content.replace(b"\0", b"")  # UTF-16
    return content if content.lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n").startswith(b"<") else b""


def _count_xml_nodes(markup: bytes) -> int:
    """Return an upper bound on the elements and attributes in XML, without parsing it."""
    return markup.count(b"<") - markup.count(b"</") + markup.count(b"=")


def _weight_in_workbook(name: str, markup: bytes) -> int:
    """Estimate openpyxl's work on one part of a workbook, in XML nodes."""
    nodes = _count_xml_nodes(markup)
    if not name.startswith(_BULK_OF_A_WORKBOOK):
        return _COST_OF_A_CHECKED_NODE * nodes
    if nodes > _MAX_XML_NODES:
        return nodes
    return max(nodes, _NODES_PER_CELL * len(_CELL_OR_STRING.findall(markup)))


def _read_text(data: bytes, charset: str) -> str:
    """Decode a text file by its byte order mark, its declared charset, as UTF-8, or else by a guess.

    Raises `UnreadableAttachmentError` if the data is binary, or no encoding fits.
    """
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import iana_name

    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if charset and not data.startswith(codecs.BOM_UTF8):
        with suppress(ValueError, LookupError):  # a wrong or unknown charset is as good as none
            return data.decode(iana_name(charset))
    if b"\0" in data:
        raise UnreadableAttachmentError(_UNSUPPORTED)
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig")
    if not _ADJACENT_NON_ASCII.search(data):  # lone accents and signs, which the detector takes for other scripts
        return data.decode("cp1252", errors="replace")
    # Only these words tell code pages apart, and the detector's own samples may miss them all.
    words = islice((word[0] for word in _WORD_OF_BYTES.finditer(data) if not word[0].isascii()), _WORDS_TO_GUESS_FROM)
    guess = from_bytes(b" ".join(words), cp_isolation=_CODE_PAGES).best()
    if guess is None:
        raise UnreadableAttachmentError("the file's encoding is not recognised; save it as UTF-8 or declare a charset")
    return data.decode(guess.encoding, errors="replace")


def _read_pdf(data: bytes) -> Iterator[str]:
    """Yield the text of each page. Raise `UnreadableAttachmentError` if the file is encrypted or past a limit."""
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise UnreadableAttachmentError("the file is encrypted")
    if len(reader.pages) > _MAX_PAGES:
        raise UnreadableAttachmentError(f"the file has more than {_MAX_PAGES:,} pages")
    drawn = operations = 0

    def count_operation(*_: object) -> None:
        """Count one drawing operation. pypdf also calls this for those of a form, each time that it is drawn."""
        nonlocal operations
        operations += 1
        if operations > _MAX_PDF_OPERATIONS:
            raise UnreadableAttachmentError(f"the file has more than {_MAX_PDF_OPERATIONS:,} drawing operations")

    for page in reader.pages:
        contents = page.get_contents()
        size = 0 if contents is None else len(contents.get_data())
        if size > _MAX_BYTES_PER_PAGE:
            raise UnreadableAttachmentError(f"a page unpacks to more than {_MAX_BYTES_PER_PAGE:,} bytes")
        drawn += size
        if drawn > _MAX_BYTES:
            raise UnreadableAttachmentError(f"the file's pages unpack to more than {_MAX_BYTES:,} bytes")
        text = page.extract_text(visitor_operand_before=count_operation)
        count_operation()  # pypdf passes over an error inside a form, and with it the rest of the form's text
        yield text


def _read_docx(data: bytes) -> Iterator[str]:
    """Yield the paragraphs and table rows of a DOCX file's body, and then those of its headers and footers."""
    from docx import Document

    document = Document(io.BytesIO(data))
    yield from _docx_lines(document.element.body)
    for relation in document.part.rels.values():
        if relation.reltype.endswith(("/header", "/footer")):
            yield from _docx_lines(relation.target_part.element)


def _docx_lines(element: Any) -> Iterator[str]:
    """Yield paragraphs and rows from the XML. `Document.paragraphs` omits tracked insertions and form fields."""
    for child in element:
        if child.tag == f"{_DOCX_NAMESPACE}p":
            # python-docx would run an XPath query for each run. An element's `str` is its text, a tab or a break.
            pieces = (
                piece for piece in child.iter(*_PIECES_OF_A_RUN) if piece.getparent().tag == f"{_DOCX_NAMESPACE}r"
            )
            text = "".join(map(str, pieces))
            if text:
                yield text
        elif child.tag == f"{_DOCX_NAMESPACE}tr":
            cells = child.iterchildren(f"{_DOCX_NAMESPACE}tc", f"{_DOCX_NAMESPACE}sdt")
            yield " | ".join(" ".join(_docx_lines(cell)) for cell in cells)
        else:
            yield from _docx_lines(child)


def _read_xlsx(data: bytes) -> Iterator[str]:
    """Yield each sheet's title and then its rows, with ` | ` between the cells.

    Raises `UnreadableAttachmentError` past the limit on cells.
    """
    from openpyxl import load_workbook

    # A formula has a stored result only if a spreadsheet program saved the file.
    results = load_workbook(io.BytesIO(data), read_only=True, keep_links=False, data_only=True)
    formulas = load_workbook(io.BytesIO(data), read_only=True, keep_links=False)
    cells = 0
    for sheets in zip(results.worksheets, formulas.worksheets, strict=True):
        yield f"# {sheets[0].title}"
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs declare a wrong size
        for row, sources in zip(*(sheet.iter_rows() for sheet in sheets), strict=True):
            cells += max(1, len(row))
            if cells > _MAX_CELLS:
                raise UnreadableAttachmentError(f"the file has more than {_MAX_CELLS:,} cells")
            texts = [
                _cell_text(source if cell.value is None else cell) for cell, source in zip(row, sources, strict=True)
            ]
            if any(texts):
                yield " | ".join(texts).rstrip(" |")


def _cell_text(cell: Any) -> str:
    """Format a spreadsheet cell's value on one line, with percentages and dates as a spreadsheet shows them."""
    if isinstance(cell.value, int | float) and "%" in cell.number_format:
        return f"{cell.value * 100:.15g}%"
    if isinstance(cell.value, float):
        return f"{cell.value:.15g}"  # all the digits that a spreadsheet keeps
    text = "" if cell.value is None else " ".join(str(cell.value).split())
    return text.removesuffix(" 00:00:00") if getattr(cell, "is_date", False) else text


def forget() -> None:
    """Empty the cache of extracted texts."""
    _extract_cached.cache_clear()
