import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lg_compact.core.cutting.cuts import MAX_JSON_CHARS, Pointer, share_out
from lg_compact.core.cutting.shortening import shorten, without_terminal_noise
from tests.support.fuzzing import json_values, long_text, seeded

POINTER = Pointer("m123abc", "recall")
SHORTEST = 120


def test_the_notice_counts_toward_the_cap_and_capping_twice_changes_nothing():
    text = "HEAD" + "x" * 2492 + "TAIL"
    once = shorten(text, 2000, POINTER)
    assert len(once) <= 2000
    assert once.startswith("HEAD")
    assert once.endswith("TAIL")
    assert "recall(ref='m123abc')" in once
    assert shorten(once, 2000, POINTER) == once


@seeded(200)
@given(long_text, st.integers(SHORTEST, 2000))
def test_any_text_fits_its_cap(text, chars):
    short = shorten(text, chars, POINTER)
    assert len(short) <= chars
    assert shorten(short, chars, POINTER) == short
    assert short == text or POINTER.ref in short or json.loads(short) == json.loads(text)


@seeded(200)
@given(
    st.lists(json_values, max_size=3) | st.dictionaries(st.text(max_size=4), json_values, max_size=3),
    st.integers(SHORTEST, 1500),
)
def test_json_stays_valid_json(value, chars):
    short = shorten(json.dumps(value, indent=1), chars, POINTER)
    assert len(short) <= chars
    assert json.loads(short) == value or POINTER.ref in short
    assert shorten(short, chars, POINTER) == short


@pytest.mark.parametrize("value", [[], {}, {"note": "x" * 70, "rows": [1, 2, 3, 4, 5, 6]}, [0] * 40])
def test_json_that_fits_without_its_padding_stays_whole(value):
    padded = json.dumps(value, indent=4) + " " * SHORTEST
    assert json.loads(shorten(padded, SHORTEST, POINTER)) == value


def test_a_json_array_keeps_its_first_and_last_rows():
    rows = json.loads(shorten(json.dumps([{"id": n} for n in range(1000)]), 600, POINTER))
    assert (rows[0], rows[-1]) == ({"id": 0}, {"id": 999})
    assert [f"{1000 - len(rows) + 1} items cut" in row for row in rows if isinstance(row, str)] == [True]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("[" * 10_000 + "]" * 10_000, id="nested 10,000 deep"),
        pytest.param("[" * 400 + '"' + "x" * 9000 + '"' + "]" * 400, id="nested 400 deep"),
        pytest.param("[" + "9" * 5000 + "]", id="an integer too long for Python"),
        pytest.param(json.dumps(["x" * 2000])[:-1] + ", 1e999]", id="a float too large for Python"),
        pytest.param('["' + "x" * MAX_JSON_CHARS + '"]', id="past the parsing limit"),
    ],
)
def test_json_that_cannot_be_restructured_is_wrapped(text):
    short = shorten(text, 500, POINTER)
    assert len(short) <= 500
    assert POINTER.ref in json.loads(short)["excerpt"]


def test_terminal_noise_goes_and_what_the_screen_showed_stays():
    progress = "".join(f"\r{percent}% done" for percent in range(101))
    text = f"\x1b[31mFAILED\x1b[0m test_a\r\n{progress}\n" + "retrying\n" * 50 + "exit 1"
    assert without_terminal_noise(text, POINTER).splitlines()[:-1] == [
        "FAILED test_a",
        "100% done",
        "retrying",
        "[… the same line 49 more times …]",
        "exit 1",
    ]


def test_small_parts_stay_whole_when_room_is_shared_out():
    assert share_out(100, [10, 500, 700]) == 45
    assert share_out(100, [10, 20]) == 20
