"""The demo's scripted model. Like a real one, it knows only what each request shows it."""

import re
from collections.abc import Sequence
from typing import Any, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

QUESTION = "One line of {file} begins with «{opening}». Use recall to find it, and quote the whole line."

_OPENING = re.compile(r"begins with «(.+)»\. Use recall[^\n]*\Z")
_PAGE = re.compile(r"Page (\d+) of (\d+)")


class ScriptedReader(BaseChatModel):
    """Reads page after page. Asked about a line, it calls `recall` and copies the line from the result."""

    model_name: str = "scripted reader"

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=_reply_to(messages))])


def _reply_to(messages: list[BaseMessage]) -> AIMessage:
    """Choose the scripted reply: read the next page, call `recall`, or quote the line that it returned."""
    last = messages[-1]
    request = next(message for message in reversed(messages) if message.type == "human")
    asked = _OPENING.search(request.text)
    if asked:
        if not isinstance(last, ToolMessage):
            return _tool_call_message("recall", query=asked[1])
        lines = map(str.strip, last.text.split("\n"))
        return AIMessage(next((line for line in lines if line.startswith(asked[1])), "Not found."))
    page = _PAGE.match(last.text)
    if not page:
        return _tool_call_message("read_page", number=1)
    number, total = page.groups()
    if number == total:
        return AIMessage("I have read every page.")
    return _tool_call_message("read_page", number=int(number) + 1)


def _tool_call_message(name: str, **arguments: object) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex[:12]}])
