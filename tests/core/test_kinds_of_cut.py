import argparse
import inspect
import json
import random
import re
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_compact.core.cutting.cuts import Pointer, cut_text
from lg_compact.core.cutting.edits import edited
from lg_compact.core.cutting.shortening import shorten
from lg_compact.core.history.ledger import Edit
from lg_compact.core.history.messages import text_of
from tests.support.fuzzing import seeded

POINTER = Pointer("m123abc", "recall")
SOURCE = inspect.getsource(argparse)
GAP = re.compile(r"\[… .*offset=(\d+).*\]")


def cut(text, chars):
    short = shorten(text, chars, POINTER, offsets=True)
    assert len(short) <= chars
    return short


def log(events):
    lines = (events.get(n, f"INFO served request {n} in {n % 90} ms") for n in range(3000))
    return "".join(f"2025-03-01 10:{n // 60:02}:{n % 60:02},000 {line}\n" for n, line in enumerate(lines))


LOG = log(
    {n: f"WARN pool {n % 3} is slow" for n in range(400, 2400, 50)}
    | {1234: "ERROR disk /dev/sdb is full", 1777: "INFO settings reloaded"}
)
RUN = "\n".join(
    [
        "FAIL: test_tide (tests.Harbour)",
        *(f"test_{n} (tests.Quay) ... ok" for n in range(300)),
        "Traceback (most recent call last):",
        '  File "harbour.py", line 7, in depth',
        "    return tides[day]",
        "harbour.NoTide: Sunday",
        "Ran 601 tests in 2.1s",
        "FAILED (errors=1)",
        *(f"test_{n} (tests.Pier) ... ok" for n in range(300)),
    ]
)
ROWS = [{"id": n, "status": "lost" if n == 417 else "paid", "euros": 9000 if n == 650 else n % 50} for n in range(1000)]


def table(delimiter):
    return "\n".join(delimiter.join(map(str, cells)) for cells in [ROWS[0].keys(), *(row.values() for row in ROWS)])


MARKDOWN = "\n".join(f"| {line} |" for line in table(" | ").replace("\n", "\n--- | --- | ---\n", 1).split("\n"))
TABLES = {
    "csv": table(","),
    "csv from a spreadsheet": "\ufeff" + table(";").replace("\n", "\r\n"),
    "tsv in tags": f"<output>\n{table(chr(9))}\n</output>",
    "markdown": MARKDOWN,
    "aligned": table("    "),
    "boxed": "┌──┬──┐\n" + MARKDOWN.replace("|", "│").replace("-", "─") + "\n└──┴──┘",
    "printed dicts": str(ROWS),
    "printed tuples": str([(date(2025, 3, 1), row["id"], row["status"], Decimal(row["euros"])) for row in ROWS]),
    "json lines": "\n".join(map(json.dumps, ROWS)),
    "json": json.dumps({"orders": ROWS}, indent=2),
}


def test_a_log_shows_each_kind_of_line_with_its_count():
    short = cut(LOG, 1200)
    assert short.startswith(LOG[:50])
    assert "ERROR disk /dev/sdb is full" in short
    assert "is slow [x40]" in short
    assert "settings reloaded" in short


def test_failures_come_before_warnings_and_before_their_own_time_stamps():
    names = ["".join(random.Random(n).choices("abcdefgh", k=6)) for n in range(60)]
    events = {100 + 40 * n: f"{'WARN' if n % 2 else 'ERROR'} {name} is down" for n, name in enumerate(names)}
    short = cut(log(events), 1800)
    assert all(f"ERROR {name} is down" in short for name in names[::2])
    assert not all(name in short for name in names[1::2])


def test_a_bad_status_is_not_just_another_number():
    lines = (f'10.0.0.{n % 9} [01/Mar/2025:10:00:00] "GET / HTTP/1.1" {503 if n == 500 else 200} 9' for n in range(999))
    assert '" 503 9' in cut("\n".join(lines), 800)


@pytest.mark.parametrize("chars", [200, 600, 4000])
def test_a_failed_run_never_ends_in_ok(chars):
    assert "FAILED (errors=1)" in cut(RUN, chars).splitlines()[-1]


def test_a_traceback_keeps_its_exception_and_last_frame():
    assert "line 7, in depth\n    return tides[day]\nharbour.NoTide: Sunday" in cut(RUN, 900)


def test_a_run_that_passed_is_not_said_to_have_failed():
    run = "\n".join(
        [*(f"test_error_{n} ... ok" for n in range(500)), "Ran 500 tests in 1s", "OK (expected failures=1)"]
    )
    assert cut(run, 600).endswith("OK (expected failures=1)")


@pytest.mark.parametrize("wrapper", ["{}", "<returncode>0</returncode>\n<output>\n{}</output>"])
def test_source_code_keeps_its_outline_with_the_files_line_numbers(wrapper):
    short = cut(wrapper.format(SOURCE), 4000)
    lines = SOURCE.split("\n")
    assert all(line in short for line in lines if line.startswith("class "))
    numbered = re.findall(r"^(.*)  \[line (\d+)\]$", short, re.MULTILINE)
    assert len(numbered) > 20
    assert all(lines[int(number) - 1] == line for line, number in numbered)


def test_numbered_source_keeps_its_own_numbers():
    lines = [f"{number:6}\t{line}" for number, line in enumerate(SOURCE.split("\n"), 500)]
    short = cut("\n".join(lines), 4000)
    assert all(line in short for line in lines if "\tclass " in line)
    assert "[line " not in short


@pytest.mark.parametrize(
    "opening",
    ["func (s *Quay) Moor{}(n int) error {{", "pub async fn moor{}() {{", "static int moor{}(void)\n{{"],
    ids=["Go", "Rust", "C"],
)
def test_other_languages_have_outlines(opening):
    body = "\n    if (tide) {\n        wait(tide);\n    }" * 20
    short = cut("\n".join(opening.format(n) + body + "\n}" for n in range(15)), 1800)
    assert all(opening.format(n).split("\n")[0] in short for n in range(15))


def test_a_diff_shows_some_of_every_file():
    added = "+    a new line\n" * 200
    short = cut("".join(f"diff --git a/{n}.py b/{n}.py\n@@ -0,0 +1,200 @@\n{added}" for n in range(9)), 1200)
    assert all(f"b/{n}.py\n@@ -0,0 +1,200 @@\n+    a new line" in short for n in range(9))


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_rows_keep_their_totals_and_the_odd_ones(text):
    short = cut(text, 1000)
    assert "paid x999, lost x1" in short
    assert f"0 to 9000, sum {sum(row['euros'] for row in ROWS)}" in short
    assert re.search(r"417\W+(status\W+)?lost", short)
    assert re.search(r"650\W+(status\W+)?paid", short)


@pytest.mark.parametrize("row", ["(1, 'a), (b')", "(1, <Row>)", f"(0x{'f' * 5000},)"], ids=["split", "object", "huge"])
def test_printed_rows_that_cannot_be_read_keep_their_head_and_tail(row):
    text = f"[{', '.join([row] * 99)}]"
    assert cut(text, 500) == cut_text(text, 500, POINTER, offsets=True)


def test_a_gap_in_json_gives_the_offset_of_its_first_row():
    text = TABLES["json"]
    shown = json.loads(cut(text, 1000))["orders"]
    gaps = [at for at, row in enumerate(shown) if isinstance(row, str)]
    assert len(gaps) == 3
    for at in gaps:
        row, _ = json.JSONDecoder().raw_decode(text, int(GAP.search(shown[at])[1]))
        assert row["id"] == shown[at - 1]["id"] + 1


def test_a_log_inside_json_is_cut_as_a_log():
    assert "disk /dev/sdb is full" in json.loads(cut(json.dumps({"code": 1, "stdout": LOG}), 1200))["stdout"]


@pytest.mark.parametrize(
    "alarm",
    [
        "TideTest > depth() FAILED",
        "  Failed Tide_depth [3 ms]",
        "3/9 Test #3: depth ...***Failed",
        "#8 44.1 ERROR: No matching distribution found",
        "│ Error: creating the bucket",
        "dpkg: error processing package tide",
        "warning: unused variable",
    ],
)
def test_output_of_no_known_form_keeps_a_line_that_calls_for_attention(alarm):
    steps = ["Building " + "".join(random.Random(n).choices("abcdefgh", k=9)) for n in range(400)]
    short = cut("\n".join([*steps[:200], alarm, "  at the quay", *steps[200:]]), 1000)
    assert f"{alarm}\n  at the quay" in short
    assert "\n".join(steps[:12]) in short


def test_prose_keeps_its_head_and_tail():
    words = ["the", "clerk", "saw", "an", "error", "in", "crates", "of", "tea,", "rope", "and", "oil"]
    prose = "\n".join(" ".join(random.Random(n).choices(words, k=14)) + "." for n in range(400))
    assert cut(prose, 1000) == cut_text(prose, 1000, POINTER, offsets=True)


@seeded(100)
@given(st.sampled_from([LOG, RUN, SOURCE, MARKDOWN, LOG.replace("full", "full " * 999)]), st.integers(300, 9000))
def test_each_gap_gives_the_offset_at_which_the_text_before_it_stopped(text, chars):
    lines = cut(text, chars).split("\n")
    gaps = [(lines[at - 1], int(gap[1])) for at, gap in enumerate(map(GAP.fullmatch, lines)) if gap]
    assert gaps
    for before, offset in gaps:
        said = re.sub(r" \[x\d+\]$|  \[line \d+\]$|^… ", "", before)
        assert text[:offset].endswith((said, said + "\n"))


PIECES = ["", "ERROR: x", "a,b", "1,2", "def f():", "10:00:00 1 WARN ", "E   ", "t ... ok", "{}", "y" * 700, "\r", "é"]


@seeded(200)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=3).map("".join), min_size=9), st.integers(120, 3000))
def test_any_lines_fit_and_cutting_twice_changes_nothing(lines, chars):
    text = "\n".join(lines * 4)
    short = cut(text, chars)
    assert cut(short, chars) == short
    assert short == text or POINTER.ref in short


def test_many_blocks_are_cut_as_one_text():
    result = ToolMessage([{"type": "text", "text": line} for line in LOG.splitlines()], tool_call_id="1")
    [block] = edited(result, Edit(chars=1200), POINTER).content
    assert block["text"] == cut(text_of(result), 1200)


def test_offsets_in_a_later_block_count_from_the_start_of_the_message():
    result = ToolMessage(["A title", SOURCE], tool_call_id="1")
    before, offset = re.search(r"(.*\n)" + GAP.pattern, edited(result, Edit(chars=900), POINTER).content[1]).groups()
    assert text_of(result)[: int(offset)].endswith(before)


def test_the_words_around_a_pasted_file_stay():
    wish = "Please make it faster, and keep every name as it is. " * 10
    assert wish in edited(HumanMessage(f"Here it is.\n{SOURCE}\n{wish}\nThanks."), Edit(chars=2000), POINTER).content


def test_a_cut_argument_cannot_be_sent_again_as_the_files_text():
    asked = AIMessage("", tool_calls=[{"name": "write", "id": "1", "args": {"path": "a.py", "content": SOURCE}}])
    arguments = edited(asked, Edit(chars=600), POINTER).tool_calls[0]["args"]
    assert list(arguments) == ["path", "content_excerpt"]
    assert POINTER.ref in arguments["content_excerpt"]
    assert len(json.dumps(arguments, ensure_ascii=False)) <= 600
