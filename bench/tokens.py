"""How the scripted model counts."""

import json
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

import tokenizers
from langchain_core.messages import BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

Tokenizer = Callable[[str], int]

_TOKENS_AROUND_A_MESSAGE = 4


@lru_cache(maxsize=20_000)
def smollm2(text: str) -> int:
    return len(_smollm2().encode_batch_fast([text], add_special_tokens=False)[0])


@cache
def _smollm2() -> tokenizers.Tokenizer:
    return tokenizers.Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-360M-Instruct")


def by_bytes(text: str) -> int:
    """For where a real tokenizer's time and memory would hide our own."""
    return len(text.encode()) // 3


def written(message: BaseMessage) -> str:
    """A message as the model reads it."""
    calls = [
        json.dumps([call["name"], call["args"]], ensure_ascii=False) for call in getattr(message, "tool_calls", ())
    ]
    return "\n".join([f"{message.type}:", message.text, *calls])


def prompt_of(messages: Iterable[BaseMessage], tools: Iterable[Any] | None = None) -> list[str]:
    """A request in the order that a provider caches it: tool schemas, then messages."""
    return [*(json.dumps(convert_to_openai_tool(tool)) for tool in tools or ()), *map(written, messages)]


def size_of(prompt: Iterable[str], tokenizer: Tokenizer) -> int:
    return sum(_TOKENS_AROUND_A_MESSAGE + tokenizer(piece) for piece in prompt)
