"""Small real PDF, DOCX and XLSX files."""

import base64
import io

from docx import Document
from openpyxl import Workbook
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

PDF = "application/pdf"
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def pdf(lines, password=None):
    writer = PdfWriter()
    font = _dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for start in range(0, len(lines) or 1, 50):
        page = writer.add_blank_page(612, 792)
        page[NameObject("/Resources")] = _dictionary(Font=_dictionary(F1=font))
        shown = "".join(f"<{line.encode('ascii').hex()}> Tj T* " for line in lines[start : start + 50])
        stream = DecodedStreamObject()
        stream.set_data(f"BT /F1 10 Tf 14 TL 40 750 Td {shown}ET".encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    return saved(writer.write)


def drawing(operations, form=b""):
    """A PDF of one page, which can draw the form with `/Form Do`."""
    writer = PdfWriter(clone_from=io.BytesIO(pdf([])))
    page, contents, drawn = writer.pages[0], DecodedStreamObject(), DecodedStreamObject()
    contents.set_data(operations)
    page.replace_contents(contents.flate_encode())
    drawn.set_data(form)
    drawn.update(_dictionary(Subtype=NameObject("/Form"), Resources=DictionaryObject(page["/Resources"])))
    page["/Resources"][NameObject("/XObject")] = _dictionary(Form=writer._add_object(drawn))
    return saved(writer.write)


def docx(paragraphs, table=()):
    document = Document()
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    if table:
        grid = document.add_table(len(table), len(table[0]))
        for row, values in zip(grid.rows, table, strict=True):
            for cell, value in zip(row.cells, values, strict=True):
                cell.text = str(value)
    return saved(document.save)


def xlsx(rows, title="Sheet"):
    workbook = Workbook()
    workbook.active.title = title
    for row in rows:
        workbook.active.append(row)
    return saved(workbook.save)


def file_block(data, mime_type, name="file"):
    """The content block that attaches a file to a message."""
    return {"type": "file", "base64": base64.b64encode(data).decode(), "mime_type": mime_type, "filename": name}


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def _dictionary(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})
