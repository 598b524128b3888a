"""Anthropic's Messages API, Bedrock's Converse API and Gemini's generateContent."""

import base64
import hashlib
import json
from functools import cache

from boto3 import Session
from botocore.config import Config
from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrock, ChatBedrockConverse
from langchain_google_genai import ChatGoogleGenerativeAI

from tests.support.providers.base import THOUGHT, Answer, Provider

STALE = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
_MAX_BREAKPOINTS = 4


def _signature(*signed):
    return base64.b64encode(hashlib.sha256(json.dumps(signed).encode()).digest()).decode()


class _Claude(Provider):
    """Thinking is signed. From Claude 5.1 on, the signature also covers the system prompt, tools and earlier turns."""

    def claude(self, body, system, messages, tools):
        """The reply and the signature of its thinking. Each message is a role and blocks in Anthropic's shape."""
        if json.dumps(body).count(self.cache_marker) > _MAX_BREAKPOINTS:
            raise self.refusal("A maximum of 4 blocks with cache_control may be provided.")
        if messages[0][0] != "user" or messages[-1][0] != "user" or not all(blocks for _, blocks in messages):
            raise self.refusal("The conversation must start and end with a user message, and none may be empty.")
        turns, waiting = [("system", system)], []
        for role, blocks in messages:
            if waiting != [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]:
                raise self.refusal("`tool_use` ids were found without `tool_result` blocks immediately after.")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                if block["type"] == "thinking" and block["signature"] != self._sign(block["thinking"], turns, tools):
                    raise self.refusal(STALE)
            turns.append((role, "".join(map(_claude_text, blocks))))
        return self.generate(body, turns, tools), self._sign(THOUGHT, turns, tools)

    def _sign(self, thinking, turns, tools):
        return _signature(thinking, turns, tools) if self.name.endswith("5-5") else _signature(thinking)


def _claude_text(block):
    if block["type"] == "tool_result":
        return "".join(map(_claude_text, _blocks(block["content"])))
    return json.dumps(block["input"]) if block["type"] == "tool_use" else block.get(block["type"], "")


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Anthropic(_Claude):
    name = "claude-sonnet-5-5"
    cache_marker = '"cache_control"'

    def model(self, **fields):
        fields = {"model": self.name, "max_tokens": 512, "max_retries": 0, "thinking": {"type": "adaptive"}, **fields}
        return ChatAnthropic(**fields, base_url=self.url, api_key="none")

    def refusal(self, message):
        return Answer(400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})

    def overflow(self, size):
        return self.refusal(f"prompt is too long: {size} tokens > {self.window} maximum")

    def serve(self, path, body):
        system = "".join(map(_claude_text, _blocks(body.get("system", ""))))
        messages = [(message["role"], _blocks(message["content"])) for message in body["messages"]]
        tools = [[tool["name"], tool.get("description"), tool["input_schema"]] for tool in body.get("tools", ())]
        reply, signature = self.claude(body, system, messages, tools)
        call = {"type": "tool_use", "id": f"toolu_{reply.id}", "name": "read", "input": reply.arguments}
        cached = reply.prompt_tokens // 2 if "cache_control" in body else 0  # `input_tokens` leaves these out
        return {
            "id": f"msg_{reply.id}",
            "type": "message",
            "role": "assistant",
            "model": self.name,
            "content": [
                {"type": "thinking", "thinking": THOUGHT, "signature": signature},
                call if reply.arguments else {"type": "text", "text": reply.text},
            ],
            "stop_reason": "max_tokens" if reply.cut_off else "tool_use" if reply.arguments else "end_turn",
            "usage": {
                "input_tokens": reply.prompt_tokens - cached,
                "cache_read_input_tokens": cached,
                "output_tokens": 30,
            },
        }


class Bedrock(_Claude):
    name = "us.anthropic.claude-sonnet-5-5"
    cache_marker = '"cachePoint"'

    def model(self, **fields):
        thinking = {"thinking": {"type": "adaptive"}}
        client = _aws().client("bedrock-runtime", endpoint_url=self.url, config=Config(retries={"max_attempts": 0}))
        fields = {"model": self.name, "additional_model_request_fields": thinking, **fields}
        return ChatBedrockConverse(**fields, client=client, bedrock_client=client, region_name="us-east-1")

    def refusal(self, message):
        return Answer(400, {"message": message}, {"x-amzn-ErrorType": "ValidationException"})

    def overflow(self, size):
        return self.refusal("Input is too long for requested model.")

    def serve(self, path, body):
        system = "".join(block.get("text", "") for block in body.get("system", ()))
        messages = [(message["role"], list(_from_converse(message["content"]))) for message in body["messages"]]
        tools = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool]
        reply, signature = self.claude(body, system, messages, tools)
        call = {"toolUse": {"toolUseId": f"tooluse_{reply.id}", "name": "read", "input": reply.arguments}}
        content = [
            {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": signature}}},
            call if reply.arguments else {"text": reply.text},
        ]
        cached = reply.prompt_tokens // 2 if self.cache_marker in json.dumps(body) else 0
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "max_tokens" if reply.cut_off else "tool_use" if reply.arguments else "end_turn",
            "usage": {
                "inputTokens": reply.prompt_tokens - cached,
                "cacheReadInputTokens": cached,
                "outputTokens": 30,
                "totalTokens": reply.prompt_tokens + 30,
            },
            "metrics": {"latencyMs": 1},
        }


class BedrockInvoke(Bedrock):
    """InvokeModel, which ChatBedrock uses: Anthropic's request and reply inside Bedrock's envelope."""

    cache_marker = Anthropic.cache_marker
    serve = Anthropic.serve

    def model(self, **fields):
        client = _aws().client("bedrock-runtime", endpoint_url=self.url, config=Config(retries={"max_attempts": 0}))
        return ChatBedrock(**{"model": self.name, **fields}, client=client, bedrock_client=client, region="us-east-1")


@cache
def _aws():
    return Session(aws_access_key_id="none", aws_secret_access_key="none", region_name="us-east-1")


def _from_converse(blocks):
    for block in blocks:
        match block:
            case {"text": text}:
                yield {"type": "text", "text": text}
            case {"reasoningContent": {"reasoningText": thought}}:
                yield {"type": "thinking", "thinking": thought["text"], "signature": thought["signature"]}
            case {"toolUse": call}:
                yield {"type": "tool_use", "id": call["toolUseId"], "input": call["input"]}
            case {"toolResult": result}:
                content = list(_from_converse(result["content"]))
                yield {"type": "tool_result", "tool_use_id": result["toolUseId"], "content": content}


class Gemini(Provider):
    """Each function call needs its own signature. The client's stand-in for a lost one is refused too."""

    name = "gemini-3.5-flash"

    def model(self, **fields):
        fields = {"model": self.name, "max_retries": 1, "include_thoughts": True, "thinking_level": "high", **fields}
        return ChatGoogleGenerativeAI(**fields, base_url=self.url, api_key="none", vertexai=False)

    def refusal(self, message):
        return Answer(400, {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}})

    def overflow(self, size):
        return self.refusal(
            f"The input token count ({size}) exceeds the maximum number of tokens allowed ({self.window})."
        )

    def serve(self, path, body):
        turns = []
        for content in [body.get("systemInstruction", {"parts": []}) | {"role": "system"}, *body["contents"]]:
            for part in content["parts"]:
                if "functionCall" in part and turns[-1][0] != "user":
                    raise self.refusal("A function call turn must come right after a user or function response turn.")
                if "functionCall" in part and not _same_bytes(part.get("thoughtSignature", ""), part["functionCall"]):
                    raise self.refusal("Function call is missing a thought_signature in functionCall parts.")
            turns.append((content["role"], "".join(map(_gemini_text, content["parts"]))))
        reply = self.generate(body, turns, body.get("tools"))
        call = {
            "functionCall": {"name": "read", "args": reply.arguments},
            "thoughtSignature": _signature(reply.arguments),
        }
        parts = [{"text": THOUGHT, "thought": True}, call if reply.arguments else {"text": reply.text}]
        size, reason = reply.prompt_tokens, "MAX_TOKENS" if reply.cut_off else "STOP"
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
            "usageMetadata": {"promptTokenCount": size, "candidatesTokenCount": 30, "totalTokenCount": size + 30},
            "modelVersion": self.name,
        }


def _same_bytes(signature, call):
    return base64.urlsafe_b64decode(signature) == base64.b64decode(_signature(call["args"]))


def _gemini_text(part):
    match part:
        case {"functionResponse": {"response": response}}:
            return "".join(map(str, response.values()))
        case {"functionCall": call}:
            return json.dumps(call["args"])
    return part.get("text", "")
