"""Build LangChain messages from turns in the common shape, pairing each tool result with its call.

A turn has a `role` and `content`. Its calls are in `tool_calls` or in blocks. A result is a turn of its own or a
`tool_result` block. Token usage is left behind, as it describes another request.
"""

import json
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact.cli.terminal import brief
from lg_compact.cli.transcripts.chat import blocks_in, role_in
from lg_compact.cli.transcripts.source import Fields, Source, UnreadableError
from lg_compact.core.history.messages import blocks_of, is_media, is_reasoning, to_json
from lg_compact.core.history.transcript import COMMAND_REPLY

FRAGMENT = "is_fragment"
"""The key that marks a turn as part of the reply beside it."""

_CALL_TYPES = ("tool_use", "tool_call", "function_call", "invalid_tool_call")


class Builder:
    """Collects turns into `messages`, joining the parts of a reply that was logged in pieces."""

    def __init__(self, source: Source) -> None:
        self.messages: list[BaseMessage] = []
        self._source = source
        self._item: object = None
        """What the file has for the turn that is being added. Notes give its line."""
        self._reply: AIMessage | None = None
        """The newest reply, as long as nothing but results has followed it."""
        self._reply_turn: Fields = {}
        self._reply_item: object = None
        self._unanswered: dict[str, str] = {}
        """The tool's name, by the id of each of that reply's calls that has no result yet."""
        self._call_ids: set[str] = set()
        self._ids_made = 0

    @property
    def open_calls(self) -> int:
        """How many of the newest reply's calls have no result yet."""
        return len(self._unanswered)

    def add(self, turn: Fields, item: object) -> None:
        """Convert a turn to messages and add them. `item` is its source in the file, for the line number in notes."""
        self._item = item
        role = role_in(turn)
        if role == "assistant":
            self._add_reply(turn)
        elif role == "tool":
            self._add_result(turn["content"], turn.get("tool_call_id"), turn.get("name"), turn.get("status") == "error")
        else:
            self._add_prompt(turn, HumanMessage if role == "user" else SystemMessage)

    def _add_prompt(self, turn: Fields, kind: type[HumanMessage | SystemMessage]) -> None:
        """Add a user or system turn. Any tool results among its blocks become messages before it."""
        content = turn["content"] or ""
        results = [block for block in blocks_in(turn) if _is_tool_result(block)]
        for block in results:
            self._add_result(block.get("content"), block["tool_use_id"], block.get("name"), bool(block.get("is_error")))
        if results:
            content = [block for block in content if not _is_tool_result(block)]
            if not content:
                return
        self._append(kind(content))
        self._reply = None

    def _add_result(self, content: Any, call_id: object, name: str | None, failed: bool) -> None:
        """Add a tool's result, and note it if it has no call. One with no id answers the oldest open call."""
        call_id = self._oldest_open_call(name) if call_id in (None, "") else str(call_id)
        if call_id not in self._call_ids:
            self._source.note("a tool result has no call before it", self._item)
        self._unanswered.pop(call_id, None)
        content = (content or "") if _is_content(content) else to_json(content)
        self._append(ToolMessage(content, tool_call_id=call_id, name=name, status="error" if failed else "success"))

    def _oldest_open_call(self, name: str | None) -> str:
        """Return the id of the oldest unanswered call, to the tool `name` if that is given.

        If there is none, return a new id, or without a name raise `KeyError`.
        """
        for call_id, tool in self._unanswered.items():
            if not name or name == tool:
                return call_id
        if name:
            return self._new_call_id()
        raise KeyError("tool_call_id")

    def _add_reply(self, turn: Fields) -> None:
        """Add an assistant turn, or join it to the reply that it continues.

        A new reply closes the calls that are still unanswered, with a note for each.
        """
        calls = list(map(self._convert_call, _calls_in(turn)))
        may_lack_content = calls or turn.get("refusal")
        content = turn.get("content") if may_lack_content else turn["content"]
        reasoning = turn.get("reasoning_content") or (turn.get("additional_kwargs") or {}).get("reasoning_content")
        metadata = turn.get("response_metadata") or {}
        reply = AIMessage(
            content or turn.get("refusal") or "",
            tool_calls=[call for call in calls if isinstance(call["args"], dict)],
            invalid_tool_calls=[call for call in calls if isinstance(call["args"], str)],
            additional_kwargs={"reasoning_content": reasoning} if reasoning else {},
            response_metadata={key: value for key, value in metadata.items() if key == COMMAND_REPLY},
        )
        if self._reply is not None and self._continues_reply(turn):
            self._note_unknown_blocks(reply)
            _extend_reply(self._reply, reply)
        else:
            for _ in self._unanswered:
                self._source.note("a tool call has no result before the next reply", self._reply_item)
            self._unanswered.clear()
            self._append(reply)
            self._reply, self._reply_item = reply, self._item
        self._reply_turn = turn
        for call in calls:
            self._unanswered[call["id"]] = call["name"]
            self._call_ids.add(call["id"])

    def _continues_reply(self, turn: Fields) -> bool:
        """Tell whether an assistant turn is another piece of the newest reply."""
        is_adjacent = self.messages[-1] is self._reply
        reply_id = turn.get("id")
        if reply_id and reply_id == self._reply_turn.get("id"):
            # Claude Code logs each block on a line, and a quick tool's result between them. Only Anthropic's ids are
            # trusted that far, since some servers give every reply the same one.
            return is_adjacent or str(reply_id).startswith("msg_")
        return is_adjacent and (FRAGMENT in turn or FRAGMENT in self._reply_turn)

    def _convert_call(self, call: Fields) -> Fields:
        """Convert a tool call in any format to LangChain's, and give it an id if it has none.

        Raise `UnreadableError` if its name is not text.
        """
        function = call.get("function") or call.get("custom") or call
        if not isinstance(function["name"], str):
            raise UnreadableError("this message has a tool call without a name")
        arguments = function.get("arguments") or function.get("args") or function.get("input") or {}
        return {
            "name": function["name"],
            "args": _parse_arguments(arguments),
            "id": _call_id_of(call) or self._new_call_id(),
        }

    def _new_call_id(self) -> str:
        self._ids_made += 1
        return f"unnamed_{self._ids_made}"

    def _append(self, message: BaseMessage) -> None:
        """Add a finished message, and note any of its blocks that are not understood."""
        self._note_unknown_blocks(message)
        self.messages.append(message)

    def _note_unknown_blocks(self, message: BaseMessage) -> None:
        """Note each block that is not text, media, reasoning or a tool call."""
        for block in blocks_of(message):
            if isinstance(block, str) or isinstance(block.get("text"), str) or is_media(block) or is_reasoning(block):
                continue
            if isinstance(message, AIMessage) and block.get("type") in _CALL_TYPES:
                continue
            kind = brief(block.get("type") or next(iter(block), "{}"), 40)
            self._source.note(f"kept a `{kind}` block as it is, without reading it as a call or a result", self._item)


def _is_tool_result(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "tool_result"


def _is_content(value: object) -> bool:
    """Tell whether a value is message content. Some logs hold a tool's result as raw JSON instead."""
    if isinstance(value, list):
        return all(isinstance(part, dict) and (isinstance(part.get("type"), str) or is_media(part)) for part in value)
    return value is None or isinstance(value, str)


def _calls_in(turn: Fields) -> list[Fields]:
    """Return a turn's tool calls, each once, though LangChain stores a call both in a field and in a block."""
    calls = [*(turn.get("tool_calls") or ()), *(turn.get("invalid_tool_calls") or ())]
    calls = calls or list((turn.get("additional_kwargs") or {}).get("tool_calls") or ())
    if not calls and turn.get("function_call"):
        calls = [turn["function_call"]]
    known = set(map(_call_id_of, calls))
    blocks = [block for block in blocks_in(turn) if block.get("type") in _CALL_TYPES]
    return calls + [block for block in blocks if not calls or _call_id_of(block) not in {None, *known}]


def _call_id_of(call: Fields) -> str | None:
    call_id = call.get("call_id", call.get("id"))
    return None if call_id in (None, "") else str(call_id)


def _parse_arguments(arguments: object) -> Fields | str:
    """Return a call's arguments as a dict, or as text if the model wrote something that is no JSON object."""
    if isinstance(arguments, dict):
        return arguments
    if not isinstance(arguments, str):
        return to_json(arguments)
    try:
        parsed = json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        return arguments
    return parsed if isinstance(parsed, dict) else arguments


def _extend_reply(reply: AIMessage, rest: AIMessage) -> None:
    """Append the content, reasoning and tool calls of `rest` to `reply`, in place."""
    reply.content = [block for block in (*blocks_of(reply), *blocks_of(rest)) if block] or ""
    for key, reasoning in rest.additional_kwargs.items():
        reply.additional_kwargs[key] = reply.additional_kwargs.get(key, "") + reasoning
    reply.tool_calls += rest.tool_calls
    reply.invalid_tool_calls += rest.invalid_tool_calls
