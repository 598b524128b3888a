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
from tests.support.documents import DOCX, PDF, XLSX, docx, file_block, pdf, saved, xlsx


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
