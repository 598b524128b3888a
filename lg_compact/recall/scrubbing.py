"""Erase a text from a message, wherever the model or `recall` could find it."""

import json
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.core.history.messages import Block, attachment_in, is_media, is_provider_block, is_reasoning
from lg_compact.recall.documents import UnreadableAttachmentError, extract_text

MARK = "[erased]"

_FIELDS = ("tool_calls", "invalid_tool_calls", "additional_kwargs", "response_metadata", "artifact")
# These tie a message together, and encoded data holds any short text by chance.
_LEFT_ALONE = frozenset({"type", "id", "call_id", "tool_use_id", "signature", "base64", "encrypted_content"})


class Scrubber:
    """Finds one text, plain or JSON-escaped, and replaces it with `MARK`."""

    def __init__(self, text: str) -> None:
        self._text = text
        in_json = _as_json([text])
        self._spellings = list(dict.fromkeys([*_as_json(in_json), *in_json, text]))  # JSON is often nested in JSON

    def finds(self, value: object) -> bool:
        """Return whether the text occurs anywhere in this value's printed form."""
        if not isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False, default=_printed, skipkeys=True)
        return any(spelling in value for spelling in self._spellings)

    def message(self, message: BaseMessage) -> BaseMessage:
        """Return a copy without the text, or the same object if it does not hold it."""
        changes = {}
        for name in _FIELDS:
            value = getattr(message, name, "")
            if self.finds(value):
                changes[name] = self._structure(value) if name.endswith("calls") else self._data(value)
        if self.finds(message.name or ""):
            changes["name"] = MARK.strip("[]")  # providers allow no brackets in a name
        changes = {name: value for name, value in changes.items() if value != getattr(message, name)}
        content = self._data(message.content) if isinstance(message.content, str) else self._blocks(message.content)
        if content != message.content:
            changes["content"] = content
        return message.model_copy(update=changes) if changes else message

    def _blocks(self, blocks: list[Block]) -> list[Block]:
        kept: list[Block] = []
        # A provider refuses its own signed blocks once they are changed, and one of a pair without the other.
        loses_provider_blocks = any(is_provider_block(block) and self.finds(block) for block in blocks)
        for block in blocks:
            if (is_reasoning(block) and self.finds(block)) or (is_provider_block(block) and loses_provider_blocks):
                continue
            if isinstance(block, dict) and is_media(block):
                kept.append({"type": "text", "text": MARK} if self._is_in_attachment(block) else block)
            else:
                kept.append(self._structure(block))
        return kept if kept or not blocks else [{"type": "text", "text": MARK}]

    def _is_in_attachment(self, block: dict[str, Any]) -> bool:
        attachment = attachment_in(block)
        if self.finds(json.dumps(block, ensure_ascii=False, default=_printed).replace(attachment.base64 or "\0", "")):
            return True
        try:
            return self._text in extract_text(attachment)
        except UnreadableAttachmentError:
            return False

    def _structure(self, value: Any) -> Any:
        """Scrub a block or a call. Its keys and ids stay, since the provider reads them."""
        if isinstance(value, list):
            return list(map(self._structure, value))
        if not isinstance(value, dict):
            return self._data(value)
        return {key: self._field(key, item) for key, item in value.items()}

    def _field(self, key: object, item: Any) -> Any:
        if key in _LEFT_ALONE:
            return item
        return self._data(item) if key in ("input", "args", "json") else self._structure(item)

    def _data(self, value: Any) -> Any:
        """Scrub what a model or a tool wrote, keys and all."""
        if isinstance(value, list | tuple):
            return list(map(self._data, value)) if self.finds(value) else value
        if isinstance(value, bytes):
            return value.replace(self._text.encode(errors="replace"), MARK.encode())
        if isinstance(value, dict):
            return {self._data(key): self._data(item) for key, item in value.items()}
        if isinstance(value, int | float) and self._text in str(value):  # such as a card number
            return self._data(str(value))
        if isinstance(value, str):
            for spelling in self._spellings:
                value = value.replace(spelling, MARK)
        elif not isinstance(value, int | float | None) and self.finds(value):  # an object that we cannot take apart
            return MARK
        return value


def _as_json(texts: list[str]) -> list[str]:
    return [json.dumps(text, ensure_ascii=escaped)[1:-1] for text in texts for escaped in (True, False)]


def _printed(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
