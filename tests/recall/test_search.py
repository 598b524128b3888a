import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage

from lg_compact.core.history.transcript import Transcript
from lg_compact.engine.thread_caches import ThreadCaches, ThreadName
from lg_compact.recall import passages, search
from lg_compact.recall.search import Searcher
from tests.support.documents import PDF, file_block, pdf
from tests.support.exchanges import exchange

FILLER = [f"Routine entry {n} about the app and its user." for n in range(30)]


def talk(*texts):
    return Transcript.of([HumanMessage(text) if isinstance(text, str) else text for text in texts])


def positions(searcher, transcript, query, **options):
    return [passage.position for passage in searcher.search(transcript, query, **options)]


class Topics(Embeddings):
    def __init__(self):
        self.embedded = []

    def embed_query(self, text):
        return [float("dog" in text or "puppy" in text), 0.1]

    def embed_documents(self, texts):
        self.embedded += texts
        return [self.embed_query(text) for text in texts]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("edited src/app/user.py today", "src/app/user.py"),
        ("code ERR-4471", "err-4471"),
        ("def load_user_profile():", "load user profile"),
        ("call fetchInvoiceTotals()", "invoice totals"),
        ("Le café de Zürich", "cafe zurich"),
        ("Le cafe\u0301", "CAFÉ"),
        (json.dumps({"city": "Kraków"}), "Kraków"),
        (json.dumps("one\nwalrus"), "walrus"),
        ("请检查数据库连接", "数据库在哪里"),
        ("請求書の金額を確認", "金額"),
        ("서버를 재시작했습니다", "서버"),
        ("Пароль изменён", "пароль"),
        ("सर्वर बंद है", "सर्वर"),
        ("she was painting", "paints"),
        ("a\0b \ud800 walrus", "walrus\ud800"),
        ("this AND that NEAR walrus", 'NEAR("walrus" OR * ^text:'),
    ],
)
def test_the_match_comes_first(text, query):
    assert positions(Searcher(), talk(*FILLER, text, *FILLER), query)[0] == 30


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(min_size=1))
def test_any_query_is_text(query):
    assert set(positions(Searcher(), talk(query), query)) <= {0}


def test_arguments_and_documents_are_searched():
    attached = HumanMessage([file_block(pdf(["Policy number QX-7731"]), PDF)])
    transcript, searcher = talk(attached, *exchange("save", "ok", content="the walrus")), Searcher()
    assert positions(searcher, transcript, "QX-7731") == [0]
    assert positions(searcher, transcript, "walrus") == [1]


def test_skipped_tools_and_later_positions_are_left_out():
    transcript, searcher = talk("walrus", *exchange("recall", "walrus", query="walrus"), "walrus again"), Searcher()
    assert sorted(positions(searcher, transcript, "walrus")) == [0, 1, 2, 3]
    assert sorted(positions(searcher, transcript, "walrus", skip_tools=["recall"])) == [0, 3]
    assert positions(searcher, transcript, "walrus", before=1) == [0]


def test_forks_edits_and_removals_give_what_a_new_searcher_gives():
    searcher = Searcher()
    for texts in ([*FILLER, "walrus"], [*FILLER, "otter"], FILLER, ["walrus", *FILLER], [*FILLER[1:], "a walrus"]):
        assert searcher.search(talk(*texts), "walrus entry") == Searcher().search(talk(*texts), "walrus entry")


def test_only_new_messages_are_indexed_after_a_reload(monkeypatch):
    searcher, indexed = Searcher(), []
    searcher.search(talk(*FILLER), "entry")
    monkeypatch.setattr(passages, "indexed", lambda text: indexed.append(text) or text)
    assert positions(searcher, talk(*FILLER, "walrus"), "walrus") == [30]
    assert indexed == ["walrus"]


@pytest.mark.parametrize("bound", ["_MAX_TABLES", "_MAX_BYTES"])
def test_the_least_recently_used_table_is_freed_and_rebuilt_when_needed(monkeypatch, bound):
    searcher = Searcher()
    searcher.search(talk("walrus"), "walrus")
    monkeypatch.setattr(search, bound, 2 if bound == "_MAX_TABLES" else 2.5 * searcher.size)
    for animal in ("otter", "walrus", "seal"):
        searcher.search(talk(animal), animal)
    assert list(map(searcher.count_passages_with, ("otter", "walrus", "seal"))) == [0, 1, 1]
    assert positions(searcher, talk("otter"), "otter") == [0]


def test_a_table_that_is_over_the_bound_is_kept_alone(monkeypatch):
    monkeypatch.setattr(search, "_MAX_BYTES", 1)
    searcher = Searcher()
    for animal in ("otter", "walrus"):
        searcher.search(talk(animal), animal)
    assert list(map(searcher.count_passages_with, ("otter", "walrus"))) == [0, 1]


def test_short_threads_that_search_do_not_push_each_other_out():
    caches = ThreadCaches(None)
    names = [ThreadName("default", str(n)) for n in range(200)]
    for name in names:
        caches.of(name).searcher.search(talk("walrus"), "walrus")
        caches.of(name)  # as the thread's next call does, which records the table's size
    assert caches.of(names[0]).searcher.count_passages_with("walrus") == 1


def test_a_table_is_weighed_with_its_text():
    short, long, text = Searcher(), Searcher(), "walrus " * 5000
    short.search(talk("walrus"), "walrus")
    long.search(talk(text), "walrus")
    assert long.size > short.size + len(text)


def test_the_passages_that_hold_a_text_are_counted_in_every_table():
    searcher, secret = Searcher(), 'key "sk-4471"'
    for transcript in (talk(f"my {secret}", *exchange("save", "ok", text=secret)), talk(secret), talk("key 4471")):
        searcher.search(transcript, "key")
    assert searcher.count_passages_with("") == 0
    assert searcher.count_passages_with(secret) == 3


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("def _sqlite_datetime_parse(dt):", "LITE_DATETIME_PAR"),
        ("a = b ?? c", "??"),
        ("order ab12cd34ef", "2CD3"),
        ("if user.app != entry:", "app != entry"),
        ("the app is its user", '"is its user"'),
        ("İİİ " * 400 + "=> ΟΔΟΣ", "=> οδοσ"),
        ("word " * 139 + "<<- ->> " + "word " * 100, "<<- ->>"),
        (exchange("run", "ok", code='f("")\n@@')[0], '("")\n@@'),
    ],
)
def test_an_exact_string_is_found_as_grep_would(text, query):
    best, *others = Searcher().search(talk(*FILLER, text, *FILLER), query)
    assert (best.position, best.exact) == (30, True)
    assert not any(passage.exact for passage in others)


def test_a_word_comes_before_the_words_that_hold_it():
    assert positions(Searcher(), talk("fine art", "a party", *FILLER), "art") == [0, 1]


def test_threads_that_share_an_opening_find_only_their_own():
    searcher = Searcher()

    def ask(n):
        transcript = talk(*FILLER, f"secret{n}")
        return [positions(searcher, transcript, f"secret{other}") for other in (n, n + 1)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(40))) == [[[30], []]] * 40


def test_slow_indexing_does_not_stall_another_thread():
    entered, release = threading.Event(), threading.Event()

    class Slow(Topics):
        def embed_documents(self, texts):
            if texts == ["slow"]:
                entered.set()
                release.wait(30)
            return super().embed_documents(texts)

    searcher = Searcher(Slow())
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(searcher.search, talk("slow"), "slow")
        entered.wait(30)
        assert positions(searcher, talk("quick"), "quick") == [0]
        assert not slow.done()
        release.set()


def test_embeddings_find_a_paraphrase_and_embed_each_passage_once():
    embeddings, texts = Topics(), [*FILLER, "We adopted a puppy."]
    searcher = Searcher(embeddings)
    assert positions(searcher, talk(*texts), "dog")[0] == 30
    assert positions(searcher, talk(*texts, AIMessage("Code ZX81.")), "dog ZX81")[:2] == [31, 30]
    assert embeddings.embedded == [*texts, "Code ZX81."]


def test_failing_embeddings_leave_keyword_search(caplog):
    class Down(Topics):
        def embed_documents(self, texts):
            raise ConnectionError("down")

    assert positions(Searcher(Down()), talk(*FILLER, "walrus"), "walrus") == [30]
    assert "keywords alone" in caplog.text


def test_a_term_on_too_many_rows_finds_the_newest_and_yields_to_a_rare_one(monkeypatch):
    monkeypatch.setattr(passages, "_MAX_ROWS_SCORED", 5)
    transcript = talk("walrus", *FILLER)
    assert positions(Searcher(), transcript, "entries") == [30, 29, 28, 27, 26]
    assert positions(Searcher(), transcript, "entry walrus") == [0]
