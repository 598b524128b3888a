"""Reading a saved conversation: OpenAI, Anthropic or LangChain messages, as JSON or JSON Lines.

Nothing is skipped in silence. What is not a message stops the reading, and the error gives its line.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from lg_compact.cli.errors import CommandError
from lg_compact.cli.formats import NotAMessageError, messages_in
from lg_compact.cli.terminal import brief
from lg_compact.core.history.messages import blocks_of, plain

_MOST_BYTES = 200_000_000
_BLANK = re.compile(r"\s*")
_SHAPE = "A transcript is a list of messages, bare or under `messages`, or one message a line."


@dataclass(frozen=True)
class Conversation:
    messages: list[BaseMessage]
    tools: list[dict[str, Any]] = field(default_factory=list)


class _Object(dict[str, Any]):
    """A JSON object that knows how many others were closed before it, from which its line can be found."""

    ordinal: int


def read_conversation(path: Path) -> Conversation:
    text = _text_in(path)
    try:
        values = list(_values_in(text))
    except json.JSONDecodeError as error:
        found = brief(text[error.pos : error.pos + 80].partition("\n")[0], 20)
        place = f"at `{found}`" if found else "where it ends"
        raise CommandError(f"{path}, line {error.lineno}: not valid JSON {place} ({error.msg}). {_SHAPE}") from None
    except (RecursionError, ValueError):
        raise CommandError(f"{path}: its JSON is nested too deep or holds an endless number. {_SHAPE}") from None
    requests = [value for _, value in values if isinstance(value, dict) and "messages" in value]
    if requests and len(values) > 1:
        line = text.count("\n", 0, values[1][0]) + 1
        raise CommandError(f"{path}, line {line}: a second conversation begins. Save each in a file of its own.")
    request = requests[0] if requests else {}
    messages: list[BaseMessage] = []
    for start, value in values:
        items = request.get("messages", value)
        for item in items if isinstance(items, list) else [items]:
            try:
                _append(messages, item)
            except NotAMessageError as error:
                line = text.count("\n", 0, _start_of(item, text) if isinstance(item, _Object) else start) + 1
                raise CommandError(f"{path}, line {line}: {error}. {_SHAPE}") from None
    if not messages:
        raise CommandError(f"{path} holds no messages. {_SHAPE}")
    if isinstance(system := request.get("system"), str | list) and system:  # Anthropic keeps it beside the messages
        messages.insert(0, SystemMessage(system if isinstance(system, str) else "\n".join(map(_text_of, system))))
    tools = request.get("tools")
    return Conversation(messages, [_schema(t) for t in tools if isinstance(t, dict)] if isinstance(tools, list) else [])


def _append(messages: list[BaseMessage], item: Any) -> None:
    new = messages_in(item)
    # The Responses API lists the reasoning, the text and each call of one reply as items of their own.
    last, is_call = messages[-1] if messages else None, isinstance(item, dict) and item.get("type") == "function_call"
    if isinstance(last, AIMessage) and isinstance(reply := new[0], AIMessage) and (is_call or not plain(last)):
        new[0] = AIMessage(
            [block for block in (*blocks_of(messages.pop()), *blocks_of(reply)) if block] or "",
            tool_calls=last.tool_calls + reply.tool_calls,
            invalid_tool_calls=last.invalid_tool_calls + reply.invalid_tool_calls,
        )
    messages += new


def _text_in(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1) if path.stat().st_size <= _MOST_BYTES else None
    if data is None or len(data) > _MOST_BYTES:
        raise CommandError(f"{path} is larger than {_MOST_BYTES:,} bytes. Replay a part of it.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CommandError(f"{path}, line {line}: not Unicode text. Save the transcript as UTF-8 JSON.") from None


def _values_in(text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with its offset. JSON has one and JSON Lines many."""
    closed = 0

    def numbered(plain: dict[str, Any]) -> _Object:
        nonlocal closed
        made = _Object(plain)
        made.ordinal, closed = closed, closed + 1
        return made

    decoder, end = json.JSONDecoder(object_hook=numbered), 0
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        value, end = decoder.raw_decode(text, start)
        yield start, value


def _start_of(item: _Object, text: str) -> int:
    opened, closed = [], []
    for token in re.finditer(r'"(?:[^"\\]++|\\.)*+"|[{}]', text):
        if token[0] == "{":
            opened.append(token.start())
        elif token[0] == "}":
            closed.append(opened.pop())
    return closed[item.ordinal]


def _text_of(block: object) -> str:
    return str(block.get("text", "") if isinstance(block, dict) else block)


def _schema(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool in any provider's shape, as OpenAI's."""
    described = tool["function"] if isinstance(tool.get("function"), dict) else tool
    function = {
        "name": str(described.get("name") or described.get("type")),
        "description": str(described.get("description") or ""),
        "parameters": described.get("parameters") or described.get("input_schema") or {},
    }
    return {"type": "function", "function": function}
