"""Queries Ollama, through ChatOllama or through its `/v1`.

It has no tokenizer endpoint, but it can render a prompt without running it and it hands out the vocabulary. Every
request here carries the model's own load options, since any other value would make Ollama load the model anew.
"""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from lg_compact.core.history.messages import block_text, blocks_of, role_of
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.counting.counters import Tokenizer
from lg_compact.providers.client_internals import ollama_messages
from lg_compact.providers.description import Description
from lg_compact.providers.servers.base import Facts, Server
from lg_compact.providers.servers.endpoint import LOADING_SECONDS, Endpoint

if TYPE_CHECKING:
    from lg_compact.providers.servers.gguf import Vocabulary

_PLACEHOLDER = "lgcompactplaceholder"
_WEIGHT_DETAILS = ("family", "parameter_size", "quantization_level")


class Ollama(Server, Tokenizer):
    """An Ollama server, which also acts as its model's tokenizer."""

    name = "Ollama"
    cuts_silently = True

    def __init__(self, endpoint: Endpoint, description: Description) -> None:
        super().__init__(endpoint, description)
        self._is_native = description.family == "ollama"
        # `/v1` takes no options, so there the server's defaults are in force.
        self._options = dict(description.load_options) if self._is_native else {}
        self._lock = threading.Lock()
        self._is_remote = False
        self._tokenizer_problem = ""

    def facts(self) -> Facts:
        """Ask for the model's abilities and the window in force. That loads a local model, unless `num_ctx` is set."""
        show_response = self.endpoint.ask("/api/show", {"model": self.description.name})
        window = trained_window(show_response)
        self._is_remote = bool(show_response.get("remote_host")) or self.description.name.endswith((":cloud", "-cloud"))
        if not self._is_remote:  # a cloud model always has its whole window
            asked = self._options.get("num_ctx")
            window = min(asked, window or asked) if asked else self._loaded_window(show_response)
        abilities = show_response.get("capabilities")
        if abilities is None:
            return Facts(window)
        return Facts(window, "tools" in abilities, "vision" in abilities, "thinking" in abilities)

    def tokenizer(self) -> Tokenizer | None:
        """Return this server as the tokenizer, or None for a cloud model."""
        return None if self._is_remote else self

    def no_thinking(self, facts: Facts) -> dict[str, Any]:
        """Return the request fields that turn a thinking model's reasoning off, or to low where it cannot be off."""
        if not facts.thinks:
            return {}
        always_thinks = "gpt-oss" in self.description.name
        if self._is_native:
            return {"reasoning": "low" if always_thinks else False}
        return {"reasoning_effort": "low" if always_thinks else "none"}

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
        """Count a prompt's tokens: the server renders it, and the model's vocabulary tokenizes it here."""
        return self._vocabulary().count(self._rendered_prompt(messages, tools))

    def adapt(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int) -> bool:
        """Look for a splitting rule that gives the server's `reported` count, and return whether one was found."""
        return self._vocabulary().adapt(self._rendered_prompt(messages, tools), reported)

    def _loaded_window(self, show_response: Mapping[str, Any]) -> int | None:
        """Load the model as the agent's request will. Return the window that Ollama gave it, or None if unlisted."""
        self._post_chat({"messages": []})
        loaded = self.endpoint.ask("/api/ps")["models"]
        name = self.description.name.lower()
        ours = [model for model in loaded if model["name"].lower() in (name, f"{name}:latest")]
        if not ours:
            # Models that share their weights share a runner too, which is listed under the name that started it.
            ours = [model for model in loaded if _have_the_same_weights(model, show_response)]
        return min(filter(None, (model.get("context_length") for model in ours)), default=None)

    def _vocabulary(self) -> "Vocabulary":
        """Return the model's tokenizer, downloading it once.

        Raises `ServerError` if the download fails, and `RuntimeError` from then on if the tokenizer cannot be used.
        """
        with self._lock:
            if not self._tokenizer_problem:
                try:
                    return self._downloaded_vocabulary
                except ImportError:
                    self._tokenizer_problem = "it needs: pip install tokenizers"
                except (ValueError, KeyError) as error:
                    self._tokenizer_problem = str(error)
        raise RuntimeError(self._tokenizer_problem)

    @cached_property
    def _downloaded_vocabulary(self) -> "Vocabulary":
        """The tokenizer built from the vocabulary that a verbose `/api/show` returns."""
        from lg_compact.providers.servers.gguf import Vocabulary

        show_response = self.endpoint.ask("/api/show", {"model": self.description.name, "verbose": True})
        return Vocabulary(show_response["model_info"])

    def _rendered_prompt(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> str:
        """Return the prompt that the chat template makes. For a single user message, fill in a cached one."""
        match messages:
            case [HumanMessage(content=str(text))] if not tools:
                return self._lone_message_prompt.replace(_PLACEHOLDER, text)
        return self._render(messages, tools)

    @cached_property
    def _lone_message_prompt(self) -> str:
        """The prompt around one user message, cached because texts are sized often and a round trip takes 0.1 s."""
        return self._render([HumanMessage(_PLACEHOLDER)], [])

    def _render(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> str:
        """Ask Ollama to apply its chat template to a request without running it.

        Raises `RuntimeError` if this version cannot, which also turns the tokenizer off for good.
        """
        request = self._native_request(messages, tools) if self._is_native else _translated_request(messages, tools)
        # A version that ignores the switch would answer the request, so the answer is kept short and asked for once.
        answer = self._post_chat({**request, "truncate": False, "_debug_render_only": True}, num_predict=1)
        if "_debug_info" not in answer:
            self._tokenizer_problem = "this version of Ollama cannot render a prompt"
            raise RuntimeError(self._tokenizer_problem)
        return str(answer["_debug_info"]["rendered_template"])

    def _native_request(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> dict[str, Any]:
        """Build the messages, tools and thinking switch that ChatOllama would send to `/api/chat`."""
        from ollama import Tool  # it drops what it does not know of a schema, as it will from the real request

        model = self.description.model
        return {
            "messages": ollama_messages(model, messages),
            "tools": [Tool.model_validate(tool).model_dump(exclude_none=True) for tool in tools],
            "think": model.reasoning,
        }

    def _post_chat(self, request: dict[str, Any], **options: int) -> dict[str, Any]:
        """Post a request to `/api/chat` with the model's load options and these, and return the answer."""
        common = {"model": self.description.name, "stream": False, "options": self._options | options}
        return self.endpoint.ask("/api/chat", common | request, LOADING_SECONDS)


def trained_window(show_response: Mapping[str, Any]) -> int | None:
    """Return the model's own window from an answer of `/api/show`, or None. A local server may load it with less."""
    details = show_response.get("model_info") or {}
    return details.get(f"{details.get('general.architecture')}.context_length")


def _have_the_same_weights(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Tell whether two of Ollama's model listings agree in family, size and quantization."""
    return all(first["details"].get(key) == second["details"].get(key) for key in _WEIGHT_DETAILS)


def _translated_request(messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> dict[str, Any]:
    """Build the `/api/chat` request into which Ollama converts an OpenAI-style one: a message for each block."""
    turns: list[dict[str, Any]] = []
    names: dict[str | None, str] = {}
    for message in messages:
        texts = list(filter(None, map(block_text, blocks_of(message)))) or [""]
        turns += ({"role": role_of(message), "content": text} for text in texts)
        if isinstance(message, AIMessage):
            names |= {call["id"]: call["name"] for call in message.tool_calls}
            turns[-1]["tool_calls"] = [
                {"id": call["id"], "function": {"name": call["name"], "arguments": call["args"]}}
                for call in message.tool_calls
            ]
        elif isinstance(message, ToolMessage):
            turns[-1] |= {"tool_call_id": message.tool_call_id, "tool_name": names.get(message.tool_call_id, "")}
    return {"messages": turns, "tools": list(tools)}
