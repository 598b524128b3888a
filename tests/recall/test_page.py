import pytest
from langchain_core.messages import HumanMessage

from lg_compact.core.history import transcript as reading
from lg_compact.core.history.transcript import Transcript
from lg_compact.engine.tools import recall_page
from lg_compact.recall.search import Searcher

MESSAGES = [HumanMessage("x" * 1164 + "walrus 4471")]
REF = Transcript.of(MESSAGES).refs[0]


def page(searcher=None, **arguments):
    return recall_page(searcher or Searcher(), MESSAGES, None, "recall", arguments)


@pytest.mark.parametrize("offset", [1164, 1164.0, "1164", "1164.0", " 1,164 "])
def test_an_offset_is_a_number_however_it_is_written(offset):
    assert ">\nwalrus 4471\n" in page(ref=REF, offset=offset)


@pytest.mark.parametrize("offset", [None, "", "next", -5, True, [], {}, float("nan"), float("inf"), "²", "9" * 5000])
def test_an_offset_that_is_no_count_reads_from_the_start(offset):
    assert page(ref=REF, query=None, offset=offset) == page(ref=REF)


@pytest.mark.parametrize("query", [4471, ["otter", "4471"], {"text": "4471"}])
def test_a_query_need_not_be_text(query):
    assert "walrus 4471" in page(query=query, ref=None)


def test_a_thread_is_hashed_once(monkeypatch):
    searcher = Searcher()
    first = page(searcher, ref=REF)
    monkeypatch.delattr(reading, "fingerprint")
    assert page(searcher, ref=REF) == first


@pytest.mark.parametrize(
    "arguments",
    [
        {"grep": r"\d{4}$", "query": None, "by": "null", "ref": "N/A"},
        {"grep": True, "query": r"\d{4}$"},
        {"grep": "None", "query": "walrus"},
        {"grep": ["otter", "walrus"], "by": ["user", "shell"]},
    ],
)
def test_grep_and_by_may_be_written_loosely(arguments):
    answer = page(**arguments)
    assert answer.startswith("[m")
    assert "walrus 4471" in answer
