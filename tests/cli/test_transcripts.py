import json
from pathlib import Path

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, messages_to_dict

from lg_compact.cli.transcripts import read_conversation
from lg_compact.core.history.messages import calls_of, text_of

LANGCHAIN = [
    SystemMessage("Keep the café's books."),
    HumanMessage("What is owed?"),
    AIMessage("Looking.", tool_calls=[{"name": "read", "args": {"day": 3}, "id": "c1"}]),
    ToolMessage("12 €\u2028by Zoë", tool_call_id="c1"),
    AIMessage("Twelve."),
]
SYSTEM, USER, _, RESULT, ANSWER = (message.text for message in LANGCHAIN)
OPENAI = [
    {"role": "developer", "content": SYSTEM},
    {"role": "user", "content": USER},
    {
        "role": "assistant",
        "content": "Looking.",
        "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "read", "arguments": '{"day": 3}'}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": RESULT},
    {"role": "assistant", "content": ANSWER, "tool_calls": None},
]
RESPONSES = [
    *OPENAI[:2],
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Read first."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
    {"type": "function_call", "call_id": "c1", "name": "read", "arguments": '{"day": 3}'},
    {"type": "function_call_output", "call_id": "c1", "output": RESULT},
    OPENAI[-1],
]
ANTHROPIC = {
    "system": [{"type": "text", "text": SYSTEM}],
    "messages": [
        OPENAI[1],
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": "Looking."},
                {"type": "tool_use", "id": "c1", "name": "read", "input": {"day": 3}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]},
        OPENAI[-1],
    ],
}
LISTS = {
    "openai": OPENAI,
    "responses": RESPONSES,
    "messages_to_dict": messages_to_dict(LANGCHAIN),
    "dumpd": dumpd(LANGCHAIN),
    "model_dump": [message.model_dump() for message in LANGCHAIN],
    "loose roles": [{**message, "role": f" {message['role'].upper()} "} for message in OPENAI],
}


def lines(items, newline="\n"):
    return "".join(json.dumps(item, ensure_ascii=False) + newline for item in items)


def read(content):
    Path("talk.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_conversation(Path("talk.json"))


def essence(messages):
    return [(m.type, text_of(m), calls_of(m), getattr(m, "tool_call_id", None)) for m in messages]


@pytest.mark.parametrize("items", LISTS.values(), ids=LISTS)
@pytest.mark.parametrize("write", [json.dumps, lines, lambda items: json.dumps({"messages": items})])
def test_every_format_gives_the_same_messages(items, write):
    assert essence(read(write(items)).messages) == essence(LANGCHAIN)


def test_an_anthropic_request_gives_its_system_prompt_and_tools():
    schema = {"type": "object", "properties": {"day": {"type": "integer"}}}
    conversation = read(json.dumps({**ANTHROPIC, "tools": [{"name": "read", "input_schema": schema}]}))
    assert essence(conversation.messages) == essence(LANGCHAIN)
    assert conversation.tools[0]["function"] == {"name": "read", "description": "", "parameters": schema}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_with_blank_lines_is_the_same(encoding):
    assert essence(read(lines(OPENAI, "\r\n\r\n").encode(encoding)).messages) == essence(LANGCHAIN)


def test_arguments_that_are_not_json_and_results_that_are_not_text_are_kept():
    call = {"id": "c1", "function": {"name": "read", "arguments": '{"day": '}}
    items = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c1", "content": {"a": 1}}]
    reply, result = read(lines(items)).messages
    assert reply.invalid_tool_calls[0]["args"] == '{"day": '
    assert result.text == '{"a": 1}'


NAMELESS = {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": None}}]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no messages"),
        ("name,price\nbread,2", "line 1: not valid JSON at `name,price`"),
        (f"```json\n{json.dumps(OPENAI)}\n```", "line 1: not valid JSON at ````json`"),
        (lines(OPENAI)[:-9], "line 5: not valid JSON"),
        (lines([*OPENAI, {"price": 2}]), "line 6: this object has no `role`"),
        (lines([OPENAI[1], 7]), "line 2: 7 is not a message"),
        (lines([OPENAI[1], NAMELESS]), "line 2: this message has a tool call without a name"),
        (lines([{"role": "tool", "content": ""}]), "line 1: this message lacks `tool_call_id`"),
        (lines([{"role": "user", "content": 7}]), "line 1: this message's content or tool calls have an unknown"),
        (json.dumps([{"role": "user", "content": "{"}, {"role": "judge"}], indent=1), "line 6: the role 'judge'"),
        (lines([{"messages": OPENAI}] * 2), "line 2: a second conversation begins"),
        (lines(OPENAI[1:2]).encode() + "café".encode("cp1252"), "line 2: not Unicode text"),
        ("[" * 100_000, "nested too deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_transcript_is_refused_in_one_line(run, content, cause):
    Path("talk.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in run("replay", "talk.json", "--window", 4096).error


def test_a_file_past_the_limit_is_refused_unread(run):
    with Path("talk.json").open("wb") as file:
        file.truncate(200_000_001)
    assert "larger than 200,000,000 bytes" in run("replay", "talk.json", "--window", 4096).error
