import base64
import datetime
import io
import random
import zipfile

import pytest
from docx import Document
from docx.oxml import OxmlElement
from openpyxl import Workbook

from lg_compact.core.history.messages import Attachment, attachment_in
from lg_compact.recall import documents
from lg_compact.recall.documents import UnreadableAttachmentError, extract_text, fact_sheet
from tests.support.documents import DOCX, PDF, XLSX, docx, drawing, file_block, pdf, saved, xlsx


def text_in(data, mime_type="", name="file"):
    return extract_text(attachment_in(file_block(data, mime_type, name)))


def zipped(name, data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def test_pdf():
    assert text_in(pdf(["Invoice 2291", "Total (net): 1,204.50"]), PDF).split("\n")[:2] == [
        "Invoice 2291",
        "Total (net): 1,204.50",
    ]


def test_docx_with_a_table_and_a_wrong_type():
    data = docx(["Offer"], [["Item", "Price"], ["Bolt", "0.125"]])
    assert text_in(data, "application/octet-stream") == "Offer\nItem | Price\nBolt | 0.125"


def test_docx_keeps_tracked_insertions_and_headers():
    document = Document()
    paragraph, insertion = document.add_paragraph("Fee: "), OxmlElement("w:ins")
    insertion.append(paragraph.add_run("7,500").element)
    paragraph._p.append(insertion)
    document.sections[0].header.paragraphs[0].text = "Draft 3"
    assert text_in(saved(document.save), DOCX) == "Fee: 7,500\nDraft 3"


def test_xlsx_keeps_numbers_dates_gaps_and_formulas():
    rows = [["Rent", None, 1234567.891], [datetime.date(2024, 3, 1), 0.1 + 0.2, "=C1*2"]]
    assert text_in(xlsx(rows, "Q1"), XLSX) == "# Q1\nRent |  | 1234567.891\n2024-03-01 | 0.3 | =C1*2"


def test_xlsx_shows_a_percentage_as_one():
    workbook = Workbook()
    workbook.active.cell(1, 1, 0.075).number_format = "0.0%"
    assert text_in(saved(workbook.save), XLSX).endswith("\n7.5%")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["Name;Preis\nMüller;12,50 €\n", "é"])
def test_text_as_people_save_it(text, encoding):
    assert text_in(text.replace("\n", "\r\n").encode(encoding), "text/csv") == text


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Muñoz paid £5 – “ok”", "cp1252"),
        ("Größe der Straße", "cp1252"),
        ("Заказ доставлен вовремя", "cp1251"),
        ("注文は予定どおり届きました", "cp932"),
        ("주문이 제시간에 도착했습니다", "cp949"),
    ],
)
def test_a_code_page_is_recognised_by_one_row_among_thousands(words, encoding):
    text = "id,note\n" + "1,delivered\n" * 4000 + f"2,{words}\n" + "3,delivered\n" * 4000
    assert text_in(text.encode(encoding), "text/csv") == text


@pytest.mark.parametrize("is_url", [False, True])
@pytest.mark.parametrize(
    ("encoding", "declared"),
    [("cp1250", "windows-1250"), ("iso8859_2", '"ISO-8859-2"'), ("utf-16-le", "UTF-16LE"), ("utf-8", "no-such-set")],
)
def test_a_declared_charset_is_honoured_if_it_is_one(encoding, declared, is_url):
    mime_type, data = f"text/csv;charset={declared}", base64.b64encode("Łukasz".encode(encoding)).decode()
    fields = {"url": f"data:{mime_type};base64,{data}"} if is_url else {"base64": data, "mime_type": mime_type}
    assert extract_text(attachment_in({"type": "file", **fields})) == "Łukasz"


@pytest.mark.parametrize(
    ("make", "mime_type", "cause"),
    [
        (lambda: pdf(["a"])[:200], PDF, "broken"),
        (lambda: b"not a zip", DOCX, "broken"),
        (lambda: pdf(["a"], password="secret"), PDF, "encrypted"),
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(99), XLSX, "encrypted"),
        (lambda: pdf([]), PDF, "no text"),
        (lambda: zipped("a.txt", "a"), "application/zip", "not supported"),
        (lambda: random.Random(0).randbytes(5000), "application/octet-stream", "not supported"),
        (lambda: zipped("word/document.xml", bytes(50_000_001)), DOCX, "unpacks to more than 50,000,000"),
        (lambda: bytes(20_000_010), PDF, "larger than 20,000,000"),
        (lambda: b"word " * 400_001, "text/plain", "more than 2,000,000 characters"),
    ],
)
def test_an_unreadable_file_names_the_cause(make, mime_type, cause):
    with pytest.raises(UnreadableAttachmentError, match=cause):
        text_in(make(), mime_type)


@pytest.mark.parametrize(
    ("member", "markup"),
    [
        ("word/document.xml", "<p/>" * 1_000_000),
        ("word/media/image1.png", '<p a="" b="" c=""/>' * 250_000),
        ("word/document.xml", ("<p/>" * 1_000_000).encode("utf-16")[2:]),
        ("xl/worksheets/sheet1.xml", "<c/>" * 250_000),
        ("xl/styles.xml", "<xf/>" * 100_000),
    ],
    ids=["elements", "attributes", "utf-16", "cells", "styles"],
)
def test_a_small_file_of_endless_markup_is_refused_unparsed(member, markup):
    data = zipped(member, markup + markup[:20])
    assert len(data) < 100_000
    with pytest.raises(UnreadableAttachmentError, match="heavier than 1,000,000 XML nodes"):
        text_in(data)


def test_a_picture_is_not_markup():
    data = io.BytesIO(xlsx([["Rent", 5]]))
    with zipfile.ZipFile(data, "a") as archive:
        archive.writestr("xl/media/image1.png", b"\x89PNG" + b"<=" * 600_000)
    assert text_in(data.getvalue()) == "# Sheet\nRent | 5"


def test_docx_keeps_tabs_and_breaks_but_not_tab_stops():
    document = Document()
    document.add_paragraph("Rent\t5\nDue").paragraph_format.tab_stops.add_tab_stop(100_000)
    assert text_in(saved(document.save)) == "Rent\t5\nDue"


def test_a_pdf_page_past_the_limit_is_refused_unparsed():
    with pytest.raises(UnreadableAttachmentError, match="a page unpacks to more than 2,000,000 bytes"):
        text_in(drawing(b"q Q " * 500_001))


@pytest.mark.parametrize(("page", "form"), [(b"/Form Do " * 9, b"q Q " * 10), (b"/Form Do", b"q Q " * 99)])
def test_the_operations_of_a_pdf_form_count_each_time_it_is_drawn(monkeypatch, page, form):
    monkeypatch.setattr(documents, "_MAX_PDF_OPERATIONS", 100)
    with pytest.raises(UnreadableAttachmentError, match="more than 100 drawing operations"):
        text_in(drawing(page, form))


def test_a_url_is_not_fetched():
    with pytest.raises(UnreadableAttachmentError, match="nothing is fetched"):
        extract_text(Attachment("file", PDF, "https://files.invalid/a.pdf"))


def test_a_file_is_read_once(monkeypatch):
    reads, read = [], documents._read_pdf
    monkeypatch.setattr(documents, "_read_pdf", lambda data: reads.append(1) or read(data))
    data = pdf(["Read once 8812"])
    assert text_in(data, PDF, "a.pdf") == text_in(data, PDF, "copy")
    assert reads == [1]


def test_a_fact_sheet_keeps_names_numbers_and_table_headers():
    filler = [f"the parties further agree to act in good faith{'!' * (n % 9)}" for n in range(99)]
    text = "\n".join(["Lease", *filler, "Rent is 4,250.75 a month.", "Item | Price", "Bolt | 0.125", *filler])
    sheet = fact_sheet(text)
    assert sheet(len(text)) == text
    assert sheet(70) == "Lease\nRent is 4,250.75 a month.\nItem | Price\nBolt | 0.125"
    assert all(len(sheet(budget)) <= budget for budget in range(300))
