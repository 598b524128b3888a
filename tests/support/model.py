"""A scripted chat model that keeps every request, and refuses those that a strict provider would."""

import json
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

FACT = re.compile(r"FACT \w+ = \w+")
MEDIA_TOKENS = 300


def text(messages):
    """Everything in these messages that a model would read as text."""
    return "\n".join(
        str(m.text)
        + "".join(c["name"] + json.dumps(c["args"], ensure_ascii=False) for c in getattr(m, "tool_calls", ()))
        for m in messages
    )


def count(messages, tools=()):
    """This model's tokenizer: four bytes a token, and four tokens around each message."""
    blocks = [block for m in messages if isinstance(m.content, list) for block in m.content if isinstance(block, dict)]
    media = sum(block["type"] in ("image", "image_url", "audio", "file") for block in blocks)
    schemas = sum(len(json.dumps(convert_to_openai_tool(tool))) // 4 for tool in tools)
    return schemas + MEDIA_TOKENS * media + sum(4 + len(text([m]).encode(errors="replace")) // 4 for m in messages)


def check_pairs(messages):
    waiting = []
    for message in messages:
        if message.type == "tool":
            assert message.tool_call_id in waiting, "a result without its call"
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting, "a call without its result"
            waiting = [
                call["id"]
                for call in (*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ()))
            ]
    assert not waiting, "a call without its result"


def check_roles(messages):
    """What the strictest chat templates demand."""
    body = messages[1:] if messages[0].type == "system" else messages
    turns = [m.type for m in body if m.type != "tool" and not getattr(m, "tool_calls", None)]
    assert body[0].type == "human", "the conversation does not open with a user turn"
    assert "system" not in turns, "a system message that is not first"
    assert all(a != b for a, b in pairwise(turns)), f"roles do not alternate: {turns}"


def repeat_facts(messages):
    return "\n".join(["Work went on.", *dict.fromkeys(FACT.findall(text(messages)))])


@dataclass
class Log:
    """Shared by every copy of one model."""

    script: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    tools: list = field(default_factory=list)
    summary_requests: list = field(default_factory=list)
    refused: list = field(default_factory=list)


class ScriptedModel(BaseChatModel):
    """Plays its script, then says "Done.". A call tagged `nostream` is a request for a summary.

    A script's step, like the result of `summarize(messages)`, is a message, a text or an exception to raise.
    A step may also be a function from the request to one of those.
    """

    model_name: str = "scripted"
    window: int
    summarize: Any = repeat_facts
    counter: Any = count
    reports_usage: bool = True
    max_tokens: int | None = None
    log: Any = Field(default_factory=Log)

    @property
    def _llm_type(self):
        return "scripted"

    @property
    def requests(self):
        return self.log.requests

    @property
    def summary_requests(self):
        return self.log.summary_requests

    @property
    def seen(self):
        """The text of the agent's last request."""
        return text(self.requests[-1])

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        summarizing = "nostream" in getattr(run_manager, "tags", ())
        check_pairs(messages)
        if (tokens := self.counter(messages, tools)) > self.window:
            self.log.refused.append(messages)
            raise ContextOverflowError(f"prompt is too long: {tokens} tokens > {self.window} maximum")
        if summarizing:
            self.summary_requests.append(messages)
            step = self.summarize
        else:
            self.requests.append(messages)
            self.log.tools.append([tool["function"]["name"] for tool in tools])
            step = self.log.script.pop(0) if self.log.script else "Done."
        answer = step(messages) if callable(step) else step
        if isinstance(answer, BaseException):
            raise answer
        reply = AIMessage(answer) if isinstance(answer, str) else answer.model_copy(deep=True)
        if self.reports_usage:
            reply.usage_metadata = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
        return ChatResult(generations=[ChatGeneration(message=reply)])


def scripted(script=(), window=4096, **fields):
    """A model whose profile gives its window."""
    fields.setdefault("profile", {"max_input_tokens": window})
    return ScriptedModel(window=window, log=Log(list(script)), **fields)


class StreamingModel(ScriptedModel):
    """Streams its reply: each word of the text, and then the tool calls with the usage."""

    def _should_stream(self, *, run_manager=None, **kwargs):
        """`_stream` is not told the tags, and so could not tell a summary request."""
        is_summary = "nostream" in getattr(run_manager, "tags", ())
        return not is_summary and super()._should_stream(run_manager=run_manager, **kwargs)

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self._generate(messages, stop, run_manager, **kwargs).generations[0].message
        for word in re.findall(r"\s*\S+", reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        yield ChatGenerationChunk(
            message=AIMessageChunk("", tool_calls=reply.tool_calls, usage_metadata=reply.usage_metadata)
        )


def streaming(script=(), window=4096, **fields):
    return StreamingModel(window=window, log=Log(list(script)), profile={"max_input_tokens": window}, **fields)
