"""Stand-ins that play a script, whatever they are sent, and keep each request as it came."""

import json
from dataclasses import dataclass

from tests.support.providers import scripts, streams
from tests.support.providers.base import ASKS_FOR_A_SUMMARY, Answer
from tests.support.providers.hosted import Anthropic, Bedrock, Gemini
from tests.support.providers.openai import OpenAI, Responses

_CHARS_PER_TOKEN = 4


@dataclass
class Sent:
    body: dict
    blocks: list
    """Those of every message in order."""
    is_summary: bool
    step: int
    """How many of the script's replies had been given."""


class Player:
    """Mixed into a provider. `steps` is the script."""

    history = "messages"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.steps, self.played = [], 0

    def model(self, **fields):
        model = super().model(**fields)
        # An old release of a client has no profile of a new model.
        return model if model.profile else super().model(**fields, profile={"max_input_tokens": self.window})

    def serve(self, path, body):
        if not body or self.history not in body or "count" in path.lower() or "input_tokens" in path:
            return Answer(404, {})
        blocks = [block for message in body[self.history] for block in self.blocks_in(message)]
        closing = json.dumps(body[self.history][-1])
        is_summary = bool(ASKS_FOR_A_SUMMARY.search(closing)) or "Describe this image" in closing
        request = Sent(body, blocks, is_summary, self.played)
        size = len(json.dumps(body)) // _CHARS_PER_TOKEN
        if size > self.window:
            self.refused.append(request)
            raise self.overflow(size)
        self.answered.append(request)
        if request.is_summary:
            reply = self.wrap([self.text_block("Work went on.")], size)
        else:
            self.played += 1
            reply = self.wrap(self.steps[request.step].blocks, size)
        return self.stream(reply) if body.get("stream") or "stream" in path else reply

    def blocks_in(self, message):
        content = message["content"]
        return [self.text_block(content)] if isinstance(content, str) else content

    def text_block(self, text):
        return {"type": "text", "text": text}


class AnthropicPlayer(Player, Anthropic):
    name = "claude-sonnet-4-6"
    script = scripts.AnthropicScript
    stream = staticmethod(streams.anthropic)

    def wrap(self, blocks, size):
        reason = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
        head = {"id": f"msg_{next(self._ids)}", "type": "message", "role": "assistant", "model": self.name}
        return head | {"content": blocks, "stop_reason": reason, "usage": {"input_tokens": size, "output_tokens": 9}}


class BedrockPlayer(Player, Bedrock):
    name = "us.anthropic.claude-sonnet-4-6"
    script = scripts.BedrockScript
    stream = staticmethod(streams.bedrock)

    def text_block(self, text):
        return {"text": text}

    def wrap(self, blocks, size):
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": "tool_use" if "toolUse" in blocks[-1] else "end_turn",
            "usage": {"inputTokens": size, "outputTokens": 9, "totalTokens": size + 9},
            "metrics": {"latencyMs": 1},
        }


class ChatPlayer(Player, OpenAI):
    script = scripts.ChatScript
    stream = staticmethod(streams.chat)

    def blocks_in(self, message):
        if message["role"] == "tool":
            return [message]
        return message.get("tool_calls") or super().blocks_in(message)

    def wrap(self, blocks, size):
        if blocks[0]["type"] == "function":
            choice = {"message": {"role": "assistant", "tool_calls": blocks}, "finish_reason": "tool_calls"}
        else:
            choice = {"message": {"role": "assistant", "content": blocks[0]["text"]}, "finish_reason": "stop"}
        usage = {"prompt_tokens": size, "completion_tokens": 9, "total_tokens": size + 9}
        return {"id": f"chatcmpl-{next(self._ids)}", "model": self.name, "choices": [choice], "usage": usage}


class ResponsesPlayer(Player, Responses):
    history = "input"
    script = scripts.ResponsesScript
    stream = staticmethod(streams.responses)

    def blocks_in(self, item):
        return [item]

    def text_block(self, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "id": "msg_0", "role": "assistant", "content": content}

    def wrap(self, blocks, size):
        head = {"id": f"resp_{next(self._ids)}", "object": "response", "model": self.name, "status": "completed"}
        return head | {"output": blocks, "usage": {"input_tokens": size, "output_tokens": 9, "total_tokens": size + 9}}


class GeminiPlayer(Player, Gemini):
    history = "contents"
    script = scripts.GeminiScript
    stream = staticmethod(streams.gemini)

    def blocks_in(self, message):
        return message["parts"]

    def text_block(self, text):
        return {"text": text}

    def wrap(self, blocks, size):
        return {
            "candidates": [{"content": {"role": "model", "parts": blocks}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": size, "candidatesTokenCount": 9, "totalTokenCount": size + 9},
            "modelVersion": self.name,
        }


PLAYERS = (AnthropicPlayer, BedrockPlayer, ChatPlayer, ResponsesPlayer, GeminiPlayer)
