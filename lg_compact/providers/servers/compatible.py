"""Queries llama.cpp, vLLM, SGLang and LM Studio, each reached through ChatOpenAI."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from langchain_core.messages import BaseMessage

from lg_compact.core.errors import ServerError
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.counting.counters import Tokenizer
from lg_compact.providers.client_internals import request_payload
from lg_compact.providers.servers.base import Facts, Server
from lg_compact.providers.servers.endpoint import LOADING_SECONDS

_TEMPLATE_FIELDS = ("model", "messages", "tools", "chat_template", "chat_template_kwargs", "reasoning_effort")
# Started without `--parallel`, llama.cpp has four slots in one pool of tokens. `/props` shows only their number.
_DEFAULT_SLOTS = 4


class _TokenizingServer(Server, Tokenizer):
    """A server that renders and tokenizes a request without running it."""

    def tokenizer(self) -> Tokenizer:
        """Return the server itself, which counts tokens through its API."""
        return self

    def no_thinking(self, facts: Facts) -> dict[str, Any]:
        """Return the request field that has the chat template turn reasoning off."""
        return {"chat_template_kwargs": {"enable_thinking": False}}

    def _chat_request(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> dict[str, Any]:
        """Build the body that the template will see, with the same code that builds the real request."""
        model = self.description.model.model_copy(update={"use_responses_api": False})
        payload = request_payload(model, messages, model=self.description.name, tools=list(tools))
        fields = {**payload, **(payload.get("extra_body") or {})}
        return {key: fields[key] for key in _TEMPLATE_FIELDS if fields.get(key)}


class LlamaCpp(_TokenizingServer):
    name = "llama.cpp"

    def facts(self) -> Facts:
        """Read the window and the model's abilities from `/props`."""
        # A server in router mode needs the name, and loads that model to answer.
        props = self.endpoint.ask(f"/props?{urlencode({'model': self.description.name})}", seconds=LOADING_SECONDS)
        abilities = props.get("chat_template_caps", {})
        return Facts(
            window=props.get("default_generation_settings", {}).get("n_ctx"),
            tools=abilities.get("supports_tools") or abilities.get("supports_tool_calls"),
            images=props.get("modalities", {}).get("vision"),
            shares_window=props.get("total_slots") == _DEFAULT_SLOTS,
        )

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
        """Count a prompt's tokens by having the server apply its chat template and tokenize the result."""
        prompt = self.endpoint.ask("/apply-template", self._chat_request(messages, tools))["prompt"]
        request = {"model": self.description.name, "content": prompt, "add_special": True, "parse_special": True}
        return len(self.endpoint.ask("/tokenize", request)["tokens"])


class Vllm(_TokenizingServer):
    name = "vLLM"

    def facts(self) -> Facts:
        """Read the window from `/v1/models`. Raises `ServerError` if the server does not have the model."""
        cards = {card["id"]: card for card in self.endpoint.ask("/v1/models")["data"]}
        card = cards.get(self.description.name)
        if card is None:
            raise ServerError(f"vLLM at {self.endpoint.root} serves only {', '.join(cards)}", refused=True)
        base = cards.get(card.get("parent"), {})  # a LoRA adapter has its base model's window
        return Facts(window=card.get("max_model_len") or base.get("max_model_len"))

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
        """Count a prompt's tokens with the server's `/tokenize`."""
        return int(self.endpoint.ask("/tokenize", self._chat_request(messages, tools))["count"])


class SgLang(Server):
    name = "SGLang"

    def facts(self) -> Facts:
        """Read the window from `/v1/models`."""
        # It serves one model under any name. Its card comes first, and those of LoRA adapters state no window.
        return Facts(window=self.endpoint.ask("/v1/models")["data"][0].get("max_model_len"))

    def no_thinking(self, facts: Facts) -> dict[str, Any]:
        """Return the request field that has the chat template turn reasoning off."""
        return {"chat_template_kwargs": {"enable_thinking": False}}


class LmStudio(Server):
    name = "LM Studio"
    cuts_silently = True
    answers_overflow_with_nothing = True

    def facts(self) -> Facts:
        """Read the loaded model's window and abilities. If it is not loaded, a one-token request loads it first."""
        facts = self._loaded_facts()
        if facts.window:
            return facts
        # The window is chosen when the model loads, and the first request loads it.
        hello = {"model": self.description.name, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
        self.endpoint.ask("/v1/chat/completions", hello, LOADING_SECONDS)
        return self._loaded_facts()

    def _loaded_facts(self) -> Facts:
        """Return the facts of the model as it is loaded now, with no window if it is not loaded."""
        try:
            models = self.endpoint.ask("/api/v1/models")["models"]
        except ServerError as error:
            if not error.refused:
                raise
            return self._loaded_facts_from_v0_api()
        for model in models:
            instances = {each["id"]: each["config"]["context_length"] for each in model["loaded_instances"]}
            if self.description.name in (*instances, model["key"]):
                window = instances.get(self.description.name, min(instances.values(), default=None))
                return Facts(window, images=model.get("capabilities", {}).get("vision"))
        return Facts()

    def _loaded_facts_from_v0_api(self) -> Facts:
        """Return the loaded model's facts from the API that LM Studio had before its version 0.4."""
        models = self.endpoint.ask("/api/v0/models")["data"]
        model: dict[str, Any] = next((each for each in models if each["id"] == self.description.name), {})
        return Facts(model.get("loaded_context_length"), images=model.get("type") == "vlm")
