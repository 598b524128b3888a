import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.recall.search import Searcher
from lg_compact.recall.tool import recall
from tests.support.documents import XLSX, file_block, xlsx
from tests.support.exchanges import HOSTILE, buried, code, exchange

FACT = "The key for heron42 is kept in drawer 9."
BODY = re.compile(r"<said [^>]*>\n(.*?)\n</said>", re.DOTALL)


def ask(transcript, tokens=400, tool_name="recall", **arguments):
    answer = recall(Searcher(), transcript, arguments, tokens=tokens, tool_name=tool_name)
    assert answer.encode()
    assert estimate_text(answer) <= tokens or len(answer) <= 300
    return answer


@pytest.mark.parametrize("tokens", [50, 133, 2000])
def test_following_the_pages_gives_every_original_word_for_word(tokens):
    texts = ["\n".join(code(90)), "short", "x" * 1500, "数据" * 400]
    transcript = Transcript.of([HumanMessage(text) for text in texts])
    read, step = "", (transcript.span_ref(range(4)), 0)
    while step:
        page = ask(transcript, tokens, ref=step[0], offset=int(step[1]))
        read += "".join(BODY.findall(page))
        step = (more := re.search(r'recall\(ref="(.+)", offset=(\d+)\)\]$', page)) and more.groups()
    assert read == "".join(texts)


def test_an_offset_may_run_across_messages():
    transcript = Transcript.of([HumanMessage("abc"), AIMessage("defg")])
    assert BODY.findall(ask(transcript, ref=f"{transcript.refs[0]}+99", offset=4)) == ["efg"]
    assert "past the end" in ask(transcript, ref=transcript.refs[0], offset=3)


@pytest.mark.parametrize("form", ["{}", ' "{}" ', "ref={}", "[{} + 1]", "<{}>"])
def test_a_ref_may_be_written_loosely(form):
    transcript = Transcript.of([HumanMessage(FACT)])
    for ref in (transcript.refs[0], transcript.refs[0].upper(), transcript.refs[0][1:]):
        assert FACT in ask(transcript, ref=form.format(ref))
        assert FACT in ask(transcript, query=form.format(ref))


def test_reasoning_and_documents_are_read():
    thought = AIMessage([{"type": "thinking", "thinking": "Try the cellar."}, {"type": "text", "text": "Wait."}])
    files = HumanMessage([file_block(xlsx([["Rent", 4250.75]]), XLSX), file_block(b"junk", XLSX)])
    transcript = Transcript.of([files, thought])
    page = ask(transcript, ref=transcript.span_ref(range(2)))
    assert all(part in page for part in ("Rent | 4250.75", "the file is broken", "Try the cellar.", "Wait."))


@pytest.mark.parametrize("tokens", [110, 700])
@pytest.mark.parametrize("separator", ["\n", " "])
def test_one_query_finds_a_line_in_a_huge_result(tokens, separator):
    others = [
        f"The key for other{n} is kept in drawer {n}." if n % 9 == 0 else line for n, line in enumerate(code(5000))
    ]
    result = buried(FACT, others).replace("\n", separator)
    transcript = Transcript.of(exchange("read", result))
    page = ask(transcript, tokens, query="Where is the key for heron42 kept?")
    [(offset, body)] = re.findall(
        rf'<said by="tool read" ref="{transcript.refs[1]}" offset="(\d+)" of="{len(result)}">\n(.*)\n</said>',
        page,
        re.DOTALL,
    )
    pieces = re.split(r"\n\[… on at offset (\d+) …\]\n", body)
    by_offset = dict(zip([offset, *pieces[1::2]], pieces[::2], strict=True))
    assert all(result[int(at) :].startswith(piece) for at, piece in by_offset.items())
    [first] = [piece for piece in by_offset.values() if FACT in piece]
    assert separator == " " or set(first.split("\n")) <= set(result.split("\n"))


def test_matches_are_paged_without_loss_or_repeats():
    texts = [f"walrus number {n}" for n in range(20)]
    transcript, found, offset = Transcript.of([HumanMessage(text) for text in texts]), [], 0
    while offset is not None:
        page = ask(transcript, 100, query="walrus", offset=offset)
        found += BODY.findall(page)
        offset = (more := re.search(r"same query with offset=(\d+)", page)) and int(more[1])
    assert sorted(found) == sorted(texts)


def test_a_query_with_a_ref_searches_inside_it():
    transcript = Transcript.of([HumanMessage("walrus one"), AIMessage("walrus two"), HumanMessage("walrus three")])
    assert BODY.findall(ask(transcript, query="walrus", ref=transcript.refs[1])) == ["walrus two"]
    assert len(BODY.findall(ask(transcript, query="walrus", ref="made up"))) == 3


def test_the_tool_does_not_find_itself():
    transcript = Transcript.of(exchange("remember", "walrus", query="walrus"))
    assert ask(transcript, query="walrus", tool_name="remember").startswith("Nothing matches")


def test_a_wrong_call_gets_advice():
    transcript = Transcript.of([HumanMessage(FACT)])
    assert ask(transcript).startswith("Give a query")
    assert ask(transcript, ref="m000000").startswith('No message has the ref "m000000"')
    assert ask(Transcript(), query="walrus").startswith("Nothing matches")


@pytest.mark.parametrize("tokens", range(0, 300, 13))
def test_a_result_cannot_close_its_quotation_at_any_size(tokens):
    transcript = Transcript.of(exchange("web", HOSTILE * 5))
    for page in (ask(transcript, tokens, query="wiring"), ask(transcript, tokens, ref=transcript.refs[1])):
        assert page.count("<said") == page.count("</said>") == len(re.findall('<said by="(tool web|assistant)"', page))
