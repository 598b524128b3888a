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
        in_json = _json_spellings([text])
        in_nested_json = _json_spellings(in_json)
        self._spellings = list(dict.fromkeys([*in_nested_json, *in_json, text]))

    def finds(self, value: object) -> bool:
        """Return whether the text occurs anywhere in this value's printed form."""
        if not isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False, default=_as_text, skipkeys=True)
        return any(spelling in value for spelling in self._spellings)

    def message(self, message: BaseMessage) -> BaseMessage:
        """Return a copy of a message with the text erased from every field, or the same object if it has none.

        Ids, signatures and encoded data stay. Signed blocks and attachments that hold the text are removed whole.
        """
        changes = {}
        for name in _FIELDS:
            value = getattr(message, name, "")
            if self.finds(value):
                changes[name] = self._scrub_structure(value) if name.endswith("calls") else self._scrub_data(value)
        if self.finds(message.name or ""):
            changes["name"] = MARK.strip("[]")  # providers allow no brackets in a name
        changes = {name: value for name, value in changes.items() if value != getattr(message, name)}
        if isinstance(message.content, str):
            content = self._scrub_data(message.content)
        else:
            content = self._scrub_blocks(message.content)
        if content != message.content:
            changes["content"] = content
        return message.model_copy(update=changes) if changes else message

    def _scrub_blocks(self, blocks: list[Block]) -> list[Block]:
        """Erase the text from content blocks. Signed blocks and attachments that hold it are removed whole."""
        kept: list[Block] = []
        # A provider refuses its own signed blocks once they are changed, and one of a pair without the other.
        loses_provider_blocks = any(is_provider_block(block) and self.finds(block) for block in blocks)
        for block in blocks:
            if (is_reasoning(block) and self.finds(block)) or (is_provider_block(block) and loses_provider_blocks):
                continue
            if isinstance(block, dict) and is_media(block):
                kept.append({"type": "text", "text": MARK} if self._is_in_attachment(block) else block)
            else:
                kept.append(self._scrub_structure(block))
        return kept if kept or not blocks else [{"type": "text", "text": MARK}]

    def _is_in_attachment(self, block: dict[str, Any]) -> bool:
        """Return whether the text is in an attachment's fields, such as its name, or in the document itself."""
        attachment = attachment_in(block)
        if self.finds(json.dumps(block, ensure_ascii=False, default=_as_text).replace(attachment.base64 or "\0", "")):
            return True
        try:
            return self._text in extract_text(attachment)
        except UnreadableAttachmentError:
            return False

    def _scrub_structure(self, value: Any) -> Any:
        """Erase the text from a content block or a tool call. Its keys and ids stay, since the provider reads them."""
        if isinstance(value, list):
            return list(map(self._scrub_structure, value))
        if not isinstance(value, dict):
            return self._scrub_data(value)
        return {key: self._scrub_field(key, item) for key, item in value.items()}

    def _scrub_field(self, key: object, item: Any) -> Any:
        """Erase the text from one field of a block or a call, unless it is an id, a signature or encoded data."""
        if key in _LEFT_ALONE:
            return item
        return self._scrub_data(item) if key in ("input", "args", "json") else self._scrub_structure(item)

    def _scrub_data(self, value: Any) -> Any:
        """Erase the text from any value that a model or a tool wrote, including its keys.

        A number that holds it becomes a string, and an object of any other class becomes `MARK` whole.
        """
        if isinstance(value, list | tuple):
            return list(map(self._scrub_data, value)) if self.finds(value) else value
        if isinstance(value, bytes):
            return value.replace(self._text.encode(errors="replace"), MARK.encode())
        if isinstance(value, dict):
            return {self._scrub_data(key): self._scrub_data(item) for key, item in value.items()}
        if isinstance(value, int | float) and self._text in str(value):  # such as a card number
            return self._scrub_data(str(value))
        if isinstance(value, str):
            for spelling in self._spellings:
                value = value.replace(spelling, MARK)
        elif not isinstance(value, int | float | None) and self.finds(value):  # an object that we cannot take apart
            return MARK
        return value


def _json_spellings(texts: list[str]) -> list[str]:
    """Return each text as it appears inside a JSON string, with and without non-ASCII characters escaped."""
    return [json.dumps(text, ensure_ascii=escaped)[1:-1] for text in texts for escaped in (True, False)]


def _as_text(value: object) -> str:
    """Convert to text a value that JSON cannot encode, so that it can be searched."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
