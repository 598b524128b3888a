"""One conversation in each provider's and framework's own format."""

import json
from pathlib import Path

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, convert_to_openai_messages

from lg_compact.cli.transcripts import read_conversation
from lg_compact.core.history.messages import attachments_of, calls_of, reasoning_of, text_of

SYSTEM, ASK, SAYING, ANSWER = "Keep the café's books.", "What is owed?", "Looking.", "Twelve."
RESULTS = {3: '{"owed": 5}', 4: '{"owed": 7}'}
SCHEMA = {"type": "object", "properties": {"dayOfMonth": {"type": "integer"}}}
TOOL = {"name": "read", "description": "Read a day.", "parameters": SCHEMA}
THREAD = [
    SystemMessage(SYSTEM),
    HumanMessage(ASK),
    AIMessage(SAYING, tool_calls=[{"name": "read", "args": {"dayOfMonth": day}, "id": f"c{day}"} for day in RESULTS]),
    *(ToolMessage(result, tool_call_id=f"c{day}") for day, result in RESULTS.items()),
    AIMessage(ANSWER),
]
DUMPED = [message.model_dump() for message in THREAD]
CHAT = convert_to_openai_messages(THREAD)


def each_day(make):
    return [make(f"c{day}", {"dayOfMonth": day}, result) for day, result in RESULTS.items()]


def responses():
    calls = each_day(lambda id, args, _: {"call_id": id, "name": "read", "arguments": json.dumps(args)})
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": ASK}]},
        {"type": "reasoning", "summary": [], "encrypted_content": "AAAA"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": SAYING}]},
        *({"type": "function_call", "id": "fc", **call} for call in calls),
        *each_day(lambda id, _, result: {"type": "function_call_output", "call_id": id, "output": result}),
        {"role": "assistant", "content": ANSWER},
    ]
    return {"instructions": SYSTEM, "input": items, "tools": [{"type": "function", **TOOL}]}


def gemini(call="functionCall", response="functionResponse", **unset):
    calls = each_day(lambda _, args, __: {call: {"name": "read", "args": args}, **unset})
    results = each_day(lambda _, __, result: {response: {"name": "read", "response": json.loads(result)}, **unset})
    return [
        {"parts": [{"text": ASK}]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": SAYING}, *calls]},
        {"role": "user", "parts": results},
        {"role": "model", "parts": [{"text": ANSWER, "thoughtSignature": "AAAA"}]},
    ]


def bedrock():
    calls = each_day(lambda id, args, _: {"toolUse": {"toolUseId": id, "name": "read", "input": args}})
    results = each_day(lambda id, _, text: {"toolResult": {"toolUseId": id, "content": [{"json": json.loads(text)}]}})
    mark = {"cachePoint": {"type": "default"}}
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
    spec = {"name": "read", "description": "Read a day.", "inputSchema": {"json": SCHEMA}}
    messages = [
        {"role": "user", "content": [{"text": ASK}]},
        {"role": "assistant", "content": [thought, {"text": SAYING}, *calls]},
        {"role": "user", "content": [*results, mark]},
        {"role": "assistant", "content": [{"text": ANSWER}]},
    ]
    tools = [{"toolSpec": spec}, mark]
    return {"system": [{"text": SYSTEM}, mark], "messages": messages, "toolConfig": {"tools": tools}}


def pydantic_ai():
    def part(kind, content=None, **fields):
        return {"part_kind": kind, "content": content, **fields}

    calls = each_day(lambda id, args, _: part("tool-call", tool_name="read", args=json.dumps(args), tool_call_id=id))
    results = each_day(lambda id, _, text: part("tool-return", json.loads(text), tool_name="read", tool_call_id=id))
    return [
        {"kind": "request", "instructions": "Outdated.", "parts": [part("user-prompt", ASK)]},
        {"kind": "response", "parts": [part("thinking", "Hm."), part("text", SAYING), *calls]},
        {"kind": "request", "instructions": SYSTEM, "parts": results},
        {"kind": "response", "parts": [part("text", ANSWER)]},
    ]


def llama_factory():
    def turn(role, text, *more):
        return {"role": role, "content": [{"type": "text", "value": text}, *more]}

    calls = each_day(lambda _, args, __: json.dumps({"name": "read", "arguments": args}))
    messages = [
        turn("system", SYSTEM),
        turn("user", ASK),
        turn("assistant", SAYING, *({"type": "tool_call", "value": call} for call in calls)),
        turn("tool", f"[{', '.join(RESULTS.values())}]"),
        turn("assistant", ANSWER),
    ]
    return {"messages": messages, "tools": json.dumps([{"type": "function", "function": TOOL}])}


def record(role, content, id=None, **fields):
    return {"type": role, "message": {"role": role, "content": content, "id": id}, **fields}


def claude_code():
    """The first result is logged before the second call."""
    uses = each_day(lambda id, args, _: [{"type": "tool_use", "id": id, "name": "read", "input": args}])
    results = each_day(lambda id, _, text: [{"type": "tool_result", "tool_use_id": id, "content": text}])
    return [
        record("user", ASK),
        record("assistant", [{"type": "text", "text": SAYING}], "msg_1"),
        record("assistant", uses[0], "msg_1"),
        record("user", results[0], parentUuid="a"),
        record("assistant", uses[1], "msg_1"),
        record("user", results[1], parentUuid="a"),
        record("assistant", ANSWER, "msg_2"),
    ]


CHAT_RUN = {"id": "r", "inputs": {"messages": CHAT[:-1], "tools": [{"function": TOOL}]}}
CHOICES = {"choices": [{"message": CHAT[-1]}]}
WITH_TOOLS = {
    "responses": responses(),
    "gemini": {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "contents": gemini(),
        "tools": [{"functionDeclarations": [TOOL]}],
        "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}},
    },
    "gemini sdk": {
        "contents": gemini("function_call", "function_response", text=None),
        "config": {"system_instruction": SYSTEM, "tools": [{"function_declarations": [TOOL], "google_search": None}]},
    },
    "bedrock": bedrock(),
    "llama factory": llama_factory(),
    "openai run": {**CHAT_RUN, "outputs": CHOICES},
    "run batch": {"post": [{**CHAT_RUN, "outputs": {}}], "patch": [{"id": "r", "inputs": None, "outputs": CHOICES}]},
    "langchain run": {
        "inputs": {"messages": [dumpd(THREAD[:-1])]},
        "outputs": {"generations": [[{"message": dumpd(THREAD[-1])}]]},
        "extra": {"invocation_params": {"tools": [{"type": "function", "function": TOOL}]}},
    },
}
FORMATS = {
    **WITH_TOOLS,
    "thread state": {"values": {"messages": DUMPED}, "next": [], "tasks": []},
    "graph run": {"inputs": {"messages": [["user", ASK]]}, "outputs": {"messages": DUMPED}},
    "pydantic ai": pydantic_ai(),
}


def read(*values):
    Path("talk.json").write_text("\n".join(map(json.dumps, values)))
    return read_conversation(Path("talk.json"))


def essence(messages):
    """With each id as the number of its call, since some formats have none."""
    ids = [call["id"] for message in messages for call in calls_of(message)]
    return [
        (
            message.type,
            text_of(message),
            [(call["name"], call["args"]) for call in calls_of(message)],
            ids.index(message.tool_call_id) if message.type == "tool" else None,
        )
        for message in messages
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_conversation_and_no_note(name, capsys):
    conversation = read(FORMATS[name])
    assert essence(conversation.messages) == essence(THREAD)
    assert [tool["function"] for tool in conversation.tools] == [TOOL] * (name in WITH_TOOLS)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["gemini", "bedrock", "pydantic ai"])
def test_reasoning_stays_reasoning(name):
    assert reasoning_of(read(FORMATS[name]).messages[2]) == "Hm."


def test_each_piece_of_a_reply_keeps_its_reasoning():
    pieces = [
        {"role": "assistant", "id": "r1", "content": "So.", "reasoning_content": each} for each in ("Hm. ", "Ah.")
    ]
    _, reply = read({"role": "user", "content": "Well?"}, *pieces).messages
    assert reasoning_of(reply) == "Hm. Ah."


@pytest.mark.parametrize("wrapped", [True, False])
def test_the_lines_of_one_reply_are_one_reply(wrapped):
    conversation = read(*(line if wrapped else line["message"] for line in claude_code()))
    assert essence(conversation.messages) == essence(THREAD[1:])
    assert conversation.notes == []


def test_a_server_that_gives_every_reply_one_id_still_has_many_replies():
    assert essence(read([{**message, "id": "0"} for message in CHAT]).messages) == essence(THREAD)


def test_a_log_gives_its_main_thread_and_counts_the_rest():
    conversation = read(
        {"type": "summary", "summary": "Books"},
        *claude_code(),
        record("user", "Count the till.", isSidechain=True),
        record("assistant", "Counted.", parent_tool_use_id="c3"),
        record("user", "Pay it.", parentUuid="end"),
        record("assistant", "Paid."),
        record("user", "Do not pay.", parentUuid="end", uuid="u"),
        record("user", "Do not pay.", parentUuid="end", uuid="u"),
        record("user", "So far: books.", isCompactSummary=True),
        {"type": "user", "message": {"role": "user"}},
    )
    assert essence(conversation.messages) == essence([*THREAD[1:], HumanMessage("Do not pay.")])
    assert conversation.notes == [
        "line 1: left out a `summary` record.",
        "line 9 and 1 more: left out a subagent's message.",
        "line 14: left out a record that was logged twice.",
        "line 15: left out Claude Code's own summary, since the log has its originals.",
        "line 11 and 1 more: left out a message that the user rewound.",
        "line 16: left out, because this message lacks `content`.",
    ]


@pytest.mark.parametrize("prompt", ["Keep the receipt.", [{"type": "text", "text": "Keep the receipt."}]])
def test_what_was_typed_while_claude_code_was_busy_is_a_users_message(prompt):
    queued = {"type": "attachment", "attachment": {"type": "queued_command", "commandMode": "prompt", "prompt": prompt}}
    reminder = {"type": "attachment", "attachment": {"type": "todo_reminder", "content": []}}
    conversation = read(*claude_code(), queued, queued | {"isSidechain": True}, reminder)
    assert essence(conversation.messages) == essence([*THREAD[1:], HumanMessage("Keep the receipt.")])
    assert [note.partition(": ")[2] for note in conversation.notes] == [
        "left out a subagent's message.",
        "left out a `attachment` record.",
    ]


def test_a_subagents_own_log_is_read():
    assert essence(read(*({**line, "isSidechain": True} for line in claude_code())).messages) == essence(THREAD[1:])


def test_of_a_trace_the_run_with_the_most_messages_is_read():
    root = {"inputs": {"question": ASK}, "child_runs": [{"inputs": {"messages": CHAT[:2]}}, FORMATS["openai run"]]}
    conversation = read(root)
    assert essence(conversation.messages) == essence(THREAD)
    assert conversation.notes[0].startswith("line 1 and 1 more: left out a run")


def test_responses_items_of_a_clients_tool_are_calls_and_those_of_a_servers_tool_are_blocks():
    search = {"type": "web_search_call", "id": "ws", "action": {"query": "rent"}}
    screenshot = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}
    items = [
        search,
        {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "-1\n+2"},
        {"type": "computer_call", "call_id": "b", "action": {"type": "screenshot"}},
        {"type": "computer_call_output", "call_id": "b", "output": screenshot},
    ]
    reply, result = read({"input": items}).messages
    assert reply.content == [search]
    assert [(call["name"], call["args"]) for call in reply.tool_calls] == [
        ("patch", {"input": "-1\n+2"}),
        ("computer", {"action": {"type": "screenshot"}}),
    ]
    assert attachments_of(result)[0].base64 == "AAAA"


PICTURE = {"kind": "binary", "media_type": "image/png", "data": "-_8="}


@pytest.mark.parametrize(
    "item",
    [
        {"parts": [{"inlineData": {"mimeType": "image/png", "data": "-_8="}}]},
        {"role": "user", "content": [{"text": ""}, {"image": {"format": "png", "source": {"bytes": "+/8="}}}]},
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": [PICTURE]}]},
        {"kind": "request", "parts": [{"part_kind": "tool-return", "tool_name": "draw", "content": PICTURE}]},
    ],
)
def test_a_picture_is_an_attachment_and_not_text(item):
    (message,) = read(item).messages
    assert [(each.kind, each.base64) for each in attachments_of(message)] == [("image", "+/8=")]
    assert text_of(message) == ""


def test_a_call_is_read_from_langchains_blocks_and_from_the_old_fields():
    args = {"dayOfMonth": 3}
    function = {"name": "read", "arguments": json.dumps(args)}
    replies = [
        {"type": "ai", "content": [{"type": "tool_call", "name": "read", "args": args, "id": "c"}]},
        {"type": "ai", "content": "", "additional_kwargs": {"tool_calls": [{"id": "c", "function": function}]}},
        {"role": "assistant", "content": None, "function_call": function},
    ]
    for reply in replies:
        messages = read(reply, {"role": "function", "name": "read", "content": "5"}).messages
        assert essence(messages) == [("ai", "", [("read", args)], None), ("tool", "5", [], 0)]


UNKNOWN = {"role": "assistant", "content": [{"type": "invoke", "tool": "read"}]}


@pytest.mark.parametrize(
    ("values", "note"),
    [
        ([CHAT[1], UNKNOWN, CHAT[1], UNKNOWN], "line 2 and 1 more: kept a `invoke` block as it is"),
        ([CHAT[1], {"parts": [{"executableCode": {}}], "role": "model"}], "line 2: kept a `executable_code` block"),
        ([CHAT[1], {"role": "user", "content": [{"type": "\x1b[2J"}]}], r"line 2: kept a `\x1b[2J` block"),
        ([CHAT[1], CHAT[3]], "line 2: a tool result has no call before it"),
        ([CHAT[1], CHAT[2], CHAT[-1]], "line 2 and 1 more: a tool call has no result"),
        ([{"input": ASK, "previous_response_id": "r"}], "line 1: the provider holds the earlier messages"),
        ([{"messages": CHAT, "tools": "read, write"}], "line 1: left out a tool that has no schema"),
        ([{**CHAT_RUN, "outputs": {"answer": 12}}], "line 1: left out a run's outputs"),
        ([{"inputs": {"prompts": [ASK]}, "outputs": CHOICES}], "line 1: left out a run's inputs"),
        ([CHAT[1], {"kind": "request", "parts": [{"part_kind": "hint"}]}], "line 2: left out a `hint` part"),
    ],
)
def test_what_is_not_understood_is_counted_on_standard_error(run, values, note):
    Path("talk.json").write_text("\n".join(map(json.dumps, values)))
    result = run("replay", "talk.json", "--window", 8192, "--json")
    assert result.json["steps"]
    assert f"Note: talk.json, {note}" in result.err


def test_an_empty_part_is_no_text():
    empty = [{}, {"text": None}]
    request = {"systemInstruction": {"parts": empty}, "contents": [{"parts": [{"text": ASK}, *empty]}]}
    assert essence(read(request).messages) == essence(THREAD[1:2])


def test_an_unknown_block_is_kept_whole():
    assert read(UNKNOWN).messages[0].content == UNKNOWN["content"]


def test_endless_kinds_of_block_take_a_screenful():
    notes = read({"role": "user", "content": [{"type": f"kind{number}"} for number in range(500)]}).notes
    assert (len(notes), notes[-1]) == (21, "480 more of other kinds.")
