"""The reducer that replays a thread's messages from their deltas."""

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.graph import add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from lg_compact.graph.channels import DELTA_MESSAGES, add_message_deltas
from lg_compact.graph.langgraph_internals import READS_DELTAS

ids = st.sampled_from("abcd")
messages = st.builds(lambda name, text: HumanMessage(text, id=name), ids, st.sampled_from("xyz"))
removals = st.builds(lambda name: RemoveMessage(id=name), ids | st.just(REMOVE_ALL_MESSAGES))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(messages | removals, max_size=12), st.integers(0, 12))
def test_batches_of_any_size_give_what_add_messages_gives(writes, split):
    expected = []
    for write in writes:
        if not isinstance(write, RemoveMessage) or write.id in (REMOVE_ALL_MESSAGES, *(each.id for each in expected)):
            expected = add_messages(expected, [write])

    first = add_message_deltas(None, writes[:split])
    untouched = list(first)

    assert add_message_deltas(first, [writes[split:]]) == expected
    assert first == untouched
    if READS_DELTAS:  # the channel may use LangGraph's indexed reducer in place of ours
        channel = DELTA_MESSAGES.from_checkpoint([])
        for batch in (writes[:split], writes[split:]):
            channel.update([batch])
        assert channel.get() == expected


def test_messages_in_any_form_are_appended_and_given_no_id():
    stored = [{"role": "user", "content": "Hi."}]
    replayed = add_message_deltas(stored, ["Hi.", ("ai", "Hello."), [{"role": "user", "content": "Hi."}]])
    assert [(message.type, message.id) for message in replayed] == [
        ("human", None),
        ("human", None),
        ("ai", None),
        ("human", None),
    ]
