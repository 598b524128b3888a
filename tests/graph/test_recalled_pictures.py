import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.agents import CALLING_WAYS, TASK, call, other_talk, reading, rounds, say, with_middleware
from tests.support.model import check_roles, scripted

PICTURE = {"type": "image", "base64": "cGxhbg==", "mime_type": "image/png"}
CAPTION = {"type": "text", "text": "The floor plan."}
FROM_USER = [HumanMessage([CAPTION, PICTURE]), AIMessage("Seen.")]
FROM_TOOL = [
    HumanMessage("Look."),
    reading(99),
    ToolMessage([CAPTION, PICTURE], tool_call_id="call99"),
    AIMessage("Seen."),
]


def read_the_hit(request):
    ref = re.search(r'ref="(\w+)">\n@0 The floor plan', request[-1].text)[1]
    return AIMessage("", tool_calls=[call("recall", "second", ref=ref), call("read", "third", number=1, tokens=20)])


def run(opening, way=with_middleware, **profile):
    search = AIMessage("", tool_calls=[call("recall", "first", grep="floor plan")])
    script = [search, read_the_hit, reading(2, tokens=20)]
    model = scripted(script, window=16384, profile={"max_input_tokens": 16384, **profile})
    messages = [*opening, *other_talk(), HumanMessage(TASK), *rounds(70)]
    return model.requests, say(way(model, checkpointer=InMemorySaver()), messages)


def holders(messages):
    return [message.type for message in messages if isinstance(message.content, list) and PICTURE in message.content]


@pytest.mark.parametrize("way", CALLING_WAYS)
@pytest.mark.parametrize(("opening", "role"), [(FROM_USER, "human"), (FROM_TOOL, "tool")], ids=["user", "tool"])
def test_reading_a_ref_shows_its_picture_again_in_the_role_that_it_came_in(opening, role, way):
    requests, transcript = run(opening, way)
    assert list(map(holders, requests)) == [[], [], [role], [role]]
    check_roles(requests[2])
    assert requests[3][: len(requests[2])] == requests[2]
    assert holders(transcript) == [role]


def test_a_model_that_takes_no_images_is_sent_none():
    requests, _ = run(FROM_USER, image_inputs=False)
    assert "[image image/png]" in requests[2][-2].text
    assert not any(map(holders, requests))
