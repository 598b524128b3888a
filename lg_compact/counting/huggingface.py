"""Counts with a Hugging Face model's own chat template and tokenizer. No weights are loaded."""

import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from lg_compact.core.errors import SettingsError
from lg_compact.core.history.messages import calls_of, encodable, reasoning_of, role_of, text_of, to_json
from lg_compact.core.tokens.counting import ToolSchema
from lg_compact.counting.counters import Tokenizer


class HuggingFaceTokenizer(Tokenizer):
    """The tokenizer and chat template of a Hugging Face model, given by its name or folder."""

    def __init__(self, source: str | Path) -> None:
        """Load a tokenizer by its name or path. Raise `SettingsError` if that fails or it has no chat template."""
        try:
            from transformers import AutoTokenizer
        except ImportError as error:
            raise SettingsError(f"counter={str(source)!r} needs: pip install transformers") from error
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(
                Path(source).expanduser() if str(source).startswith("~") else source, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise SettingsError(
                f"counter={str(source)!r} is not 'estimate', 'tiktoken' or a Hugging Face tokenizer that loads: {error}"
            ) from error
        if not self._tokenizer.chat_template:
            raise SettingsError(f"counter={str(source)!r} has no chat template. Name the chat or instruct model.")
        self.name = str(source)
        self._lock = threading.Lock()  # transformers reconfigures the tokenizer as it encodes

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
        """Count a prompt's tokens by applying the chat template and encoding the result."""
        request = json.loads(
            encodable(
                to_json({"conversation": list(map(_to_template_message, messages)), "tools": list(tools) or None})
            )
        )
        with self._lock:
            prompt = self._tokenizer.apply_chat_template(**request, add_generation_prompt=True, tokenize=False)
            return len(self._tokenizer.encode(prompt, add_special_tokens=False, verbose=False))


def _to_template_message(message: BaseMessage) -> dict[str, Any]:
    """Convert a message for a chat template: like OpenAI's, with text for content and objects for arguments."""
    turn: dict[str, Any] = {"role": role_of(message), "content": text_of(message)}
    calls, reasoning = calls_of(message), reasoning_of(message)
    if calls:
        turn["tool_calls"] = [
            {"type": "function", "id": call["id"], "function": {"name": call["name"], "arguments": call["args"]}}
            for call in calls
        ]
    if reasoning:
        turn["reasoning_content"] = reasoning
    if isinstance(message, ToolMessage):
        turn |= {"tool_call_id": message.tool_call_id, "name": message.name or ""}
    return turn
