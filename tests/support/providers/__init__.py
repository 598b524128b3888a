"""Loopback stand-ins for providers, reached through their real client packages.

Each speaks its provider's wire format and refuses what that provider's documentation says it refuses. The model
behind all of them is one script, and the tokenizer is one small BPE that the library knows nothing of.
"""

from tests.support.providers.base import DROP, TOKENIZER, Answer, Provider
from tests.support.providers.hosted import Anthropic, Bedrock, BedrockInvoke, Gemini
from tests.support.providers.local import LlamaCpp, LmStudio, Ollama, Vllm
from tests.support.providers.openai import OpenAI, Responses

HOSTED = (OpenAI, Responses, Anthropic, Bedrock, Gemini)
LOCAL = (LlamaCpp, Vllm, LmStudio, Ollama)

__all__ = [
    "DROP",
    "HOSTED",
    "LOCAL",
    "TOKENIZER",
    "Answer",
    "Anthropic",
    "Bedrock",
    "BedrockInvoke",
    "Gemini",
    "LlamaCpp",
    "LmStudio",
    "Ollama",
    "OpenAI",
    "Provider",
    "Responses",
    "Vllm",
]
