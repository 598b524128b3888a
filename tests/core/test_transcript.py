import gc
import pickle
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact import Compactor
from lg_compact.core.history import cache as cache_module
from lg_compact.core.history import transcript as module
from lg_compact.core.history.cache import TranscriptCache
from lg_compact.core.history.transcript import COMMAND_REPLY, Transcript
from tests.support.agents import history, page, rounds
from tests.support.fuzzing import seeded
from tests.support.model import count, text

KINDS = {
    "user": lambda: HumanMessage("again"),
    "command": lambda: HumanMessage("/usage"),
    "assistant": lambda: AIMessage("again"),
    "tool": lambda: ToolMessage("again", tool_call_id="a"),
    "system": lambda: SystemMessage("again"),
    "answer": lambda: AIMessage("usage", response_metadata={COMMAND_REPLY: "usage"}),
}


def reading_of(transcript):
    return transcript.refs, transcript.sources, transcript.round_starts, transcript.positions, transcript.fingerprints


@seeded(150)
@given(st.lists(st.tuples(st.sampled_from([*KINDS, "remove"]), st.integers(0, 30)), max_size=25))
def test_reading_a_changed_list_gives_what_reading_it_afresh_does(changes):
    cache, messages = TranscriptCache(), [HumanMessage("First.", id="first")]
    for kind, at in changes:
        if kind == "remove":
            del messages[at + 1 : at + 2]
        else:
            messages.insert(at + 1, KINDS[kind]())
        known = cache.read(messages)
        assert reading_of(known) == reading_of(Transcript.of(messages))
        assert len(set(known.refs)) == len(known)


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_call_hashes_only_the_new_messages(monkeypatch, reloaded):
    compactor, messages = Compactor(window=4096), history(50)
    ledger = compactor.maybe_compact(messages).ledger
    hashed, fingerprint = [], module.fingerprint
    monkeypatch.setattr(module, "fingerprint", lambda message: hashed.append(message) or fingerprint(message))
    messages = pickle.loads(pickle.dumps(messages)) if reloaded else messages
    compactor.maybe_compact([*messages, *(new := rounds(1, first=50))], ledger)
    assert hashed == new


@pytest.mark.parametrize(
    "redact",
    [
        lambda messages: setattr(messages[2], "content", page(0, 3000)),
        lambda messages: messages[2].content[0].update(text="gone"),
        lambda messages: messages[2].content.pop(0),
    ],
)
def test_a_result_edited_in_place_is_sent_as_it_now_is(redact):
    blocks = [{"type": "text", "text": "key sesame77"}, {"type": "text", "text": page(0, 3000)}]
    compactor, messages = Compactor(window=4096), [*history(1)[:2], ToolMessage(blocks, tool_call_id="call0")]
    first = compactor.maybe_compact(messages)
    assert "sesame77" in text(first.view)
    redact(messages)
    assert "sesame77" not in text(compactor.maybe_compact(messages, first.ledger).view)


def test_arguments_that_grow_in_place_are_counted():
    compactor, messages = Compactor(window=4096), history(2)
    first = compactor.maybe_compact(messages)
    messages[1].tool_calls[0]["args"]["note"] = page(9, 9000)
    assert count(compactor.maybe_compact(messages, first.ledger).view) < 4096


class Text(str):
    """Unlike a plain string, it can be watched."""


def watched_thread(name):
    messages = history(3)
    messages[0] = HumanMessage(name)
    messages[2].content = Text(page(1))
    return messages, weakref.ref(messages[2].content)


def test_no_message_object_outlives_its_call():
    compactor, messages = Compactor(window=4096), history(3)
    compactor.maybe_compact(messages)
    alive = [weakref.ref(message) for message in messages]
    del messages
    gc.collect()
    assert not any(reference() for reference in alive)


@pytest.mark.parametrize("how", ["cleared", "quiet", "crowded out", "deleted"])
def test_the_text_of_a_finished_thread_is_freed(how, monkeypatch):
    monkeypatch.setattr(cache_module, "_MAX_CHARS", 1_000_000)
    compactor, system = Compactor(window=4096), SystemMessage("Shared by every thread.")
    messages, held = watched_thread("one")
    compactor.maybe_compact([system, *messages])
    del messages
    if how == "cleared":
        compactor.clear_cache()
    elif how == "quiet":
        entries = compactor._engine.threads._caches
        entries.expire(entries.timer() + 3601)
    elif how == "crowded out":
        for number in range(6):
            compactor.maybe_compact([system, *watched_thread(str(number))[0]])
    else:
        del compactor
    gc.collect()
    assert held() is None
