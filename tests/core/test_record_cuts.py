"""The two rules of a cut: the wrapping goes first, and every record's head comes before any record's body."""

import base64
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lg_compact.core.cutting.cuts import Pointer
from lg_compact.core.cutting.shortening import shorten
from tests.support.fuzzing import seeded

POINTER = Pointer("m123abc", "recall")
PICTURE = base64.b64encode(random.Random(0).randbytes(6000)).decode()


def cut(text, chars):
    short = shorten(text, chars, POINTER, offsets=True)
    assert len(short) <= chars
    return short


def words(seed, count):
    return " ".join(random.Random(seed).choices(["tide", "quay", "rope", "gull", "crate", "ferry", "mast"], k=count))


PARAGRAPHS = [f"Part {n}: {words(n, 35)}." for n in range(12)]
MENU = "".join(f'<li><a href="/section/{n}">Section {n}</a></li>' for n in range(200))
PAGE = (
    f"<!doctype html><html><head><title>Tides &amp; ferries</title><style>{'p{margin:0}' * 900}</style></head>"
    f'<body><nav><ul>{MENU}</ul></nav><script>{"track(1<2);" * 900}</script><img src="data:image/png;base64,{PICTURE}">'
    f"<main>{''.join(f'<div class=row><p>{text}</div>' for text in PARAGRAPHS)}"
    '<form><input type="hidden" name="token"><input name="email"><button>Book</button></form></main>'
    f"<footer>{MENU}</footer></body></html>"
)


@pytest.mark.parametrize(
    "wrap",
    [str, "HTTP/2 200\ncontent-type: text/html\n\n{}".format, lambda page: json.dumps({"body": page})],
    ids=["bare", "curl", "json"],
)
def test_a_page_keeps_its_article_and_form_before_its_menus(wrap):
    short = cut(wrap(PAGE), 3600)
    assert all(text in short for text in ["Tides & ferries", *PARAGRAPHS, "email", "Book", POINTER.ref])
    assert not re.search(r"margin|track|class=|token|Section 99", short)
    assert short.startswith(("[… HTML", '{"body"'))


@pytest.mark.parametrize("wrap", ["Status 200: {}".format, "URL: /\nBody: {}".format, lambda page: str({"html": page})])
def test_a_page_is_found_after_a_label_and_in_a_printed_dict(wrap):
    text = wrap(PAGE.replace("<div", "\n<div"))
    short = cut(text, 3600)
    assert all(part in short for part in [text[:9], *PARAGRAPHS])
    assert not re.search(r"margin|\\n", short)


@pytest.mark.parametrize("line", ["{n}: {html}\n", "page{n}.html:1:{html}\n", 'page{n} = "{html}"\n'])
def test_a_listing_that_quotes_html_keeps_its_markup(line):
    text = "".join(line.format(n=n, html=f"<html><p>{words(n, 20)}</p></html>") for n in range(90))
    assert "<html><p>" in cut(text, 1500)


def test_a_page_keeps_the_text_outside_a_teaser_before_its_menus():
    page = PAGE.replace("<main>", f"<article><p>{words(99, 30)}</p></article>").replace("</main>", "")
    short = cut(page, 3600)
    assert all(text in short for text in PARAGRAPHS)


def test_a_page_with_room_to_spare_keeps_its_links():
    assert "Section 99 </section/99>" in cut(PAGE, 25_000)


def test_a_gap_in_a_page_gives_the_offset_of_its_html():
    short = cut(PAGE, 1200)
    before, offset = re.search(r"Part (\d+): .*\n\[… .*offset=(\d+)", short).groups()
    assert re.sub("<.*?>", "", PAGE[int(offset) :]).startswith(PARAGRAPHS[int(before) + 1])


def test_a_page_that_is_all_script_keeps_the_script():
    page = f"<html><body><div id=app></div><script>{'render(tide);' * 900}</script></body></html>"
    assert "render(tide)" in cut(page, 600)


@pytest.mark.parametrize("encoded", [PICTURE, base64.encodebytes(base64.b64decode(PICTURE)).decode()])
def test_base64_goes_before_any_words(encoded):
    short = cut(f"{PARAGRAPHS[0]}\n{encoded}\n{PARAGRAPHS[1]}\n{encoded}\n{PARAGRAPHS[2]}", 900)
    assert all(text in short for text in [*PARAGRAPHS[:3], POINTER.ref])
    assert PICTURE[:20] not in short


def test_a_gene_is_not_taken_for_base64():
    gene = "".join(random.Random(0).choices("ACGT", k=5000))
    assert cut(gene, 500).startswith(gene[:200])


def test_a_notebook_keeps_every_cell_and_no_picture():
    outputs = [{"output_type": "display_data", "data": {"image/png": PICTURE}}]
    cells = [{"cell_type": "code", "outputs": outputs, "source": [f"plot({n})\n", "show()"]} for n in range(40)]
    shown = json.loads(cut(json.dumps({"cells": cells}, indent=1), 7000))["cells"]
    assert [cell["source"] for cell in shown] == [cell["source"] for cell in cells]
    assert PICTURE[:12] not in str(shown)


def commit(n):
    hunks = (f"diff --git a/{n}/{f}.py b/{n}/{f}.py\n@@ -1 +1,30 @@\n" + f"+edit({n}, {f})\n" * 30 for f in range(6))
    return f"commit {n:040x}\nAuthor: A <a@example.org>\nDate:   today\n\n    Mend part {n}\n\n{''.join(hunks)}"


@pytest.mark.parametrize("chars", [1500, 3000, 9000])
def test_a_git_log_keeps_every_commit_and_each_change_stands_under_its_own(chars):
    short = cut("".join(map(commit, range(10))), chars)
    assert re.findall(r"commit (\w{40})\n[^+]*?Mend part (\d)", short) == [(f"{n:040x}", str(n)) for n in range(10)]
    for edit in re.finditer(r"edit\((\d), (\d)\)", short):
        above = short[: edit.start()]
        assert re.findall(r"Mend part (\d)", above)[-1] == edit[1]
        assert re.findall(r"diff --git a/(\d)/(\d)", above)[-1] == edit.groups()


@pytest.mark.parametrize(("node", "edge"), [("* ", "| "), ("| * ", "| | "), ("*   ", "| | ")])
def test_a_git_log_with_a_graph_keeps_every_subject(node, edge):
    text = "".join(node + edge.join(commit(n).splitlines(keepends=True)) for n in range(10))
    assert re.findall(r"Mend part (\d)", cut(text, 2000)) == list("0123456789")


FILES = [f"src/part{n}/api.py" for n in range(30)]
SEARCHES = {
    "grep -rn": "".join(f"{path}:{n}:    moor(a, b)\n" for path in FILES for n in range(20)),
    "grep -C1": "".join(f"{path}-{n}-wait()\n{path}:{n}:moor()\n--\n" for path in FILES for n in range(20)),
    "grep -A2": "".join(f"{path}:moor()\n{path}-else:\n{path}-    wait()\n--\n" * 20 for path in FILES),
    "ripgrep": "".join(f"{path}\n" + "".join(f"{n}:    moor(a, b)\n" for n in range(20)) + "\n" for path in FILES),
}


@pytest.mark.parametrize("text", SEARCHES.values(), ids=SEARCHES)
def test_a_search_names_every_file_with_its_count(text):
    short = cut(text, 2000)
    assert re.findall(r"^(\S+?\.py)\b.*\[x20\]$", short, re.MULTILINE) == FILES


@pytest.mark.parametrize("between", ["", "\n  "], ids=["one line", "indented"])
def test_a_junit_report_keeps_every_failure_with_its_name(between):
    trace = "\n".join(f"at frame{n}" for n in range(80))
    failures = {n: f'{between}<failure message="tide {n} is low">{trace}</failure>' for n in (130, 131, 290)}
    cases = "".join(f'{between}<testcase name="depth{n}">{failures.get(n, "")}</testcase>' for n in range(400))
    short = cut(f'<?xml version="1.0"?><testsuite tests="400">{cases}</testsuite>', 1200)
    assert all(f'name="depth{n}">{between}<failure message="tide {n} is low"' in short for n in failures)


def test_an_accessibility_tree_keeps_its_form_among_many_like_buttons():
    wares = [f'- listitem [ref=e{n}]:\n  - text: {words(n, 9)}\n  - button "Add" [ref=b{n}]' for n in range(300)]
    form = ['- textbox "Card number" [ref=f1]', '- checkbox "Gift" [ref=f2]', '- button "Pay" [ref=f3]']
    short = cut("\n".join([*wares[:150], *form, *wares[150:]]), 1000)
    assert all(line in short for line in form)


@pytest.mark.parametrize("odd", ["00601", '"1,200"'])
def test_a_column_has_no_range_that_leaves_out_a_row(odd):
    rows = [f"{odd if n % 10 == 0 else 10_000 + n},{n}" for n in range(500)]
    short = cut("\n".join(["zip,homes", *rows]), 800)
    assert "homes: 0 to 499" in short
    assert not re.search(r"zip: \d+ to", short)


PIECES = [
    *("<html>", "<p>", "</p>", "</div>", "<pre>", "<script>", "<a href=x>", "<!--", "\0", "\ud800", "\n", "\r\n"),
    *(PARAGRAPHS[0], PICTURE[:1200], commit(1)[:150], "a.py:1:x\n", "b.py\n", "1:x\n", '- button "x"\n'),
    *('<?xml version="1.0"?>', "<failure>", '<testcase name="x">'),
]


@seeded(200)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=12), st.integers(120, 3000))
def test_any_mixture_of_formats_fits_and_keeps_its_ref(pieces, chars):
    text = "".join(pieces * 12)
    short = cut(text, chars)
    assert short == text or POINTER.ref in short


def test_a_text_that_is_all_base64_keeps_its_first_bytes():
    assert PICTURE[:64] in cut(PICTURE, 1000)
