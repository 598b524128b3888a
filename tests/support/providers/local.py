"""Self-hosted servers, each of which states the window that it has loaded."""

import json

from langchain_ollama import ChatOllama

from tests.support.providers.base import THOUGHT, TOKENIZER, TOKENIZER_JSON, Answer, Provider, render, tokens
from tests.support.providers.openai import OpenAI, events, refusal, turns_in

DECLARED_WINDOW = 40_960


class _Templated(OpenAI):
    name = "qwen3"
    takes_tools = True

    def check(self, messages):
        """Raises `ValueError` for what the chat template refuses."""

    def prompt(self, body):
        try:
            self.check(body["messages"])
        except ValueError as error:
            raise refusal(f"Jinja Exception: {error}", 500) from None
        return render(turns_in(body["messages"]), body.get("tools"))

    def chat(self, body):
        self.prompt(body)
        return super().chat(body)


class LlamaCpp(_Templated):
    owner = "llamacpp"

    def serve(self, path, body):
        if path == "/props":
            abilities = dict.fromkeys(("supports_tools", "supports_tool_calls"), self.takes_tools)
            return {"default_generation_settings": {"n_ctx": self.window}, "chat_template_caps": abilities}
        if path == "/apply-template":
            return {"prompt": self.prompt(body)}
        if path == "/tokenize":
            return {"tokens": TOKENIZER.encode(body["content"]).ids}
        return super().serve(path, body)

    def overflow(self, size):
        message = f"request ({size} tokens) exceeds the available context size ({self.window} tokens)"
        return refusal(message, code=400, type="exceed_context_size_error", n_prompt_tokens=size, n_ctx=self.window)


class Vllm(_Templated):
    owner = "vllm"

    def card(self):
        return super().card() | {"max_model_len": self.window, "parent": None}

    def serve(self, path, body):
        if path == "/tokenize":
            ids = TOKENIZER.encode(self.prompt(body)).ids
            return {"count": len(ids), "max_model_len": self.window, "tokens": ids}
        return super().serve(path, body)

    def chat(self, body):
        if body.get("tools") and not self.takes_tools:
            raise refusal('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
        return super().chat(body)

    def overflow(self, size):
        return refusal(
            f"This model's maximum context length is {self.window} tokens. However, you requested 0 output tokens and "
            f"your prompt contains at least {self.window + 1} input tokens."
        )


class LmStudio(OpenAI):
    """It loads a model at the first request, and answers 200 to an unknown path and to a stream that is too long."""

    name = "qwen/qwen3-8b"
    owner = "organization_owner"
    loaded = False
    has_v1 = True

    def serve(self, path, body):
        if path == "/api/v1/models" and self.has_v1:
            instances = [{"id": self.name, "config": {"context_length": self.window}}] * self.loaded
            return {
                "models": [{"key": self.name, "max_context_length": DECLARED_WINDOW, "loaded_instances": instances}]
            }
        if path == "/api/v0/models":
            loaded = {"loaded_context_length": self.window} if self.loaded else {}
            return {"data": [{"id": self.name, "type": "llm", "max_context_length": DECLARED_WINDOW, **loaded}]}
        if not path.startswith("/v1/"):
            return {"error": f"Unexpected endpoint or method. (GET {path})"}
        return super().serve(path, body)

    def chat(self, body):
        self.loaded, self._streaming = True, body.get("stream")
        return super().chat(body)

    def overflow(self, size):
        message = (
            f"Trying to keep the first {size} tokens when context the overflows. However, the model is loaded with "
            f"context length of only {self.window} tokens, which is not enough."
        )
        return events() if self._streaming else Answer(400, {"error": message})


class Ollama(Provider):
    """A model that declares a large window and is loaded with a small one. What is too long is cut, with a 200."""

    name = "qwen3"
    takes_tools = True
    can_render = True
    runner = "qwen3:latest"
    """The name under which the weights were first loaded."""

    def model(self, **fields):
        return ChatOllama(**{"model": self.name, "reasoning": True, **fields}, base_url=self.url)

    def serve(self, path, body):
        details = {"family": "qwen3", "parameter_size": "8.2B", "quantization_level": "Q4_K_M"}
        if path == "/api/ps":
            other = {"name": "embed:latest", "details": {"family": "bert"}, "context_length": 512}
            return {"models": [other, {"name": self.runner, "details": details, "context_length": self.window}]}
        if body["model"].removesuffix(":latest") != self.name:
            return Answer(404, {"error": f"model '{body['model']}' not found"})
        if path == "/api/show":
            info = {"general.architecture": "qwen3", "qwen3.context_length": DECLARED_WINDOW}
            abilities = ["completion", "thinking", *["tools"] * self.takes_tools]
            info |= vocabulary() if body.get("verbose") else {}
            return {"details": details, "model_info": info, "capabilities": abilities}
        return self.chat(body)

    def overflow(self, size):
        return self._answer({"content": "I saw only the end of that."}, self.window // 2)

    def chat(self, body):
        self.window = body.get("options", {}).get("num_ctx") or self.window
        if not body["messages"]:
            return {"done": True, "done_reason": "load"}
        if body.get("tools") and not self.takes_tools:
            return Answer(400, {"error": f"{self.name} does not support tools"})
        turns = [(m["role"], (m.get("content") or "") + _arguments_in(m)) for m in body["messages"]]
        tools = json.loads(json.dumps(body.get("tools"), sort_keys=True))
        if body.get("_debug_render_only"):
            rendered = {"_debug_info": {"rendered_template": render(turns, tools)}}
            return rendered if self.can_render else self._answer({"content": "I"}, tokens(render(turns, tools)))
        reply = self.generate(body, turns, tools)
        message = {"content": reply.text, "thinking": THOUGHT if body.get("think") else None}
        if reply.arguments:
            message["tool_calls"] = [{"function": {"name": "read", "arguments": reply.arguments}}]
        return self._answer(message, reply.prompt_tokens, "length" if reply.cut_off else "stop")

    def _answer(self, message, prompt_tokens, reason="stop"):
        ending = {"done": True, "done_reason": reason, "prompt_eval_count": prompt_tokens, "eval_count": 9}
        return Answer(200, {"model": self.name, "message": {"role": "assistant", **message}, **ending})


def _arguments_in(message):
    return "".join(json.dumps(call["function"]["arguments"]) for call in message.get("tool_calls") or ())


def vocabulary():
    """The tokenizer as a GGUF file's metadata has it."""
    model = json.loads(TOKENIZER_JSON)["model"]
    fields = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": sorted(model["vocab"], key=model["vocab"].get),
        "token_type": [1] * len(model["vocab"]),
        "merges": [" ".join(pair) for pair in model["merges"]],
    }
    return {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
