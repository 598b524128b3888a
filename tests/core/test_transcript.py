import gc
import weakref

from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact.core.history import transcript as module
from lg_compact.core.history.transcript import COMMAND_REPLY, Transcript
from tests.support.agents import history, rounds
from tests.support.fuzzing import seeded

KINDS = {
    "user": lambda: HumanMessage("again"),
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
    messages = []
    for kind, at in changes:
        if kind == "remove":
            del messages[at : at + 1]
        else:
            messages.insert(at, KINDS[kind]())
        known, fresh = Transcript.of(messages), Transcript.of([message.model_copy() for message in messages])
        assert reading_of(known) == reading_of(fresh)
        assert len(set(known.refs)) == len(known)


def test_a_step_hashes_only_the_new_messages(monkeypatch):
    messages = history(50)
    Transcript.of(messages)
    hashed, fingerprint = [], module.fingerprint
    monkeypatch.setattr(module, "fingerprint", lambda message: hashed.append(message) or fingerprint(message))
    Transcript.of([*messages, *(new := rounds(1, first=50))])
    assert hashed == new


def test_content_changed_in_place_is_noticed():
    messages = history(3)
    before = Transcript.of(messages).refs
    messages[2].content = "changed"
    assert [old == new for old, new in zip(before, Transcript.of(messages).refs, strict=True)].count(False) == 1


def test_no_message_outlives_its_thread():
    messages = history(3)
    Transcript.of(messages)
    alive = [weakref.ref(message) for message in messages]
    del messages
    gc.collect()
    assert not any(reference() for reference in alive)
