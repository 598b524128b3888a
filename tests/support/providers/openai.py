"""OpenAI's Chat Completions and Responses APIs."""

import json
from itertools import pairwise

from langchain_openai import ChatOpenAI

from tests.support.providers.base import THOUGHT, Answer, Provider


def refusal(message, status=400, **fields):
    return Answer(status, {"error": {"message": message, "type": "invalid_request_error", "code": None} | fields})


def text_in(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def turns_in(messages):
    return [
        (m["role"], text_in(m.get("content")) + "".join(json.dumps(c["function"]) for c in m.get("tool_calls", ())))
        for m in messages
    ]


def events(*chunks):
    lines = (f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))
    return Answer(200, "".join(lines), {"Content-Type": "text/event-stream"})


class OpenAI(Provider):
    name = "gpt-5.4"
    owner = "openai"

    def model(self, **fields):
        return ChatOpenAI(**{"model": self.name, "max_retries": 0, **fields}, base_url=f"{self.url}/v1", api_key="none")

    def serve(self, path, body):
        if path == "/v1/models":
            return {"object": "list", "data": [self.card()]}
        return self.chat(body) if path == "/v1/chat/completions" else refusal("Unknown request URL", 404)

    def card(self):
        return {"id": self.name, "object": "model", "owned_by": self.owner}

    def overflow(self, size):
        message = (
            f"This model's maximum context length is {self.window} tokens. However, your messages resulted in {size} "
            "tokens. Please reduce the length of the messages."
        )
        return refusal(message, code="context_length_exceeded")

    def chat(self, body):
        waiting = []
        for message in [*body["messages"], {"role": "end"}]:
            if message["role"] == "tool" and message["tool_call_id"] in waiting:
                waiting.remove(message["tool_call_id"])
            elif message["role"] == "tool" or waiting:
                raise refusal("Each 'tool_call_id' must have one tool message, straight after its call.")
            else:
                waiting = [call["id"] for call in message.get("tool_calls", ())]
        return self.completion(body, self.generate(body, turns_in(body["messages"]), body.get("tools")))

    def completion(self, body, reply):
        message = {"role": "assistant", "content": reply.text or None}
        if reply.arguments:
            function = {"name": "read", "arguments": json.dumps(reply.arguments)}
            message["tool_calls"] = [{"index": 0, "id": f"call_{reply.id}", "type": "function", "function": function}]
        reason = "length" if reply.cut_off else "tool_calls" if reply.arguments else "stop"
        head, choice = {"id": f"chatcmpl-{reply.id}", "model": self.name}, {"index": 0, "finish_reason": reason}
        size = reply.prompt_tokens
        usage = {"usage": {"prompt_tokens": size, "completion_tokens": 9, "total_tokens": size + 9}}
        if not body.get("stream"):
            return head | {"choices": [choice | {"message": message}]} | usage
        last = [head | {"choices": []} | usage] if body.get("stream_options", {}).get("include_usage") else []
        return events(head | {"choices": [choice | {"delta": message}]}, *last)


class Responses(OpenAI):
    """Every reply opens with a reasoning item, and neither it nor the item after it may come back alone."""

    def model(self, **fields):
        return super().model(**{"use_responses_api": True, "reasoning": {"effort": "high"}, **fields})

    def serve(self, path, body):
        return self.respond(body) if path == "/v1/responses" else super().serve(path, body)

    def overflow(self, size):
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return refusal(message, code="context_length_exceeded")

    def respond(self, body):
        items = body["input"]
        for before, after in pairwise(["", *(item.get("id") or "" for item in items), ""]):
            if before.startswith("rs_") and after not in (f"fc_{before[3:]}", f"msg_{before[3:]}"):
                raise refusal(f"Item '{before}' of type 'reasoning' was provided without its required following item.")
            if after.startswith(("fc_", "msg_")) and before != f"rs_{after.partition('_')[2]}":
                raise refusal(f"Item '{after}' was provided without its required 'reasoning' item.")
        calls, results = ([i["call_id"] for i in items if i.get("type") == kind] for kind in _CALL_AND_RESULT)
        if calls != results:
            raise refusal("No tool output found for function call.")
        reply = self.generate(body, list(map(_turn, items)), body.get("tools"))
        if reply.arguments:
            item = {"type": "function_call", "id": f"fc_{reply.id}", "call_id": f"call_{reply.id}", "name": "read"}
            item["arguments"] = json.dumps(reply.arguments)
        else:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            item = {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "content": content}
        reasoning = {
            "type": "reasoning",
            "id": f"rs_{reply.id}",
            "summary": [{"type": "summary_text", "text": THOUGHT}],
        }
        return {
            "id": f"resp_{reply.id}",
            "object": "response",
            "model": self.name,
            "status": "incomplete" if reply.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
            "output": [reasoning, item],
            "usage": {
                "input_tokens": reply.prompt_tokens,
                "output_tokens": 30,
                "output_tokens_details": {"reasoning_tokens": 21},
                "total_tokens": reply.prompt_tokens + 30,
            },
        }


_CALL_AND_RESULT = ("function_call", "function_call_output")


def _turn(item):
    content = item.get("content") or item.get("summary") or item.get("arguments") or item.get("output")
    return item.get("role") or item["type"], text_in(content)
