"""Read and cut a tool's result. The CLI discards a replacement whose shape differs, so only its strings are cut."""

from collections.abc import Callable
from typing import Any

from lg_compact.core.cutting.cuts import Pointer, cut_text, share_out
from lg_compact.core.cutting.shortening import distilled, shorten

_MIN_STRING_CHARS = 200  # paths, ids and the names of variants stay whole


def strings_in(value: Any) -> list[str]:
    """Return the strings in a result, without its media."""
    texts: list[str] = []

    def collect(text: str, is_list: bool) -> str:
        """Add a string to `texts`, and leave it unchanged."""
        texts.append(text)
        return text

    _map_strings(value, collect)
    return texts


def cut_result(value: Any, chars: int, pointer: Pointer) -> Any:
    """Return the result with about `chars` characters of text. The longest strings are cut first.

    Short strings stay whole, so a result that has many may remain larger.
    """
    texts = strings_in(value)
    max_chars = max(_MIN_STRING_CHARS, share_out(chars, list(map(len, texts))))

    def cut_string(text: str, is_list: bool) -> str:
        """Cut one string to its share. `is_list` marks a list of strings that was joined into lines."""
        if is_list:
            return cut_text(text, max_chars, pointer)
        short = distilled(text, pointer)
        return shorten(short, max_chars, pointer, offsets=short == texts[0])

    return _map_strings(value, cut_string)


def _map_strings(value: Any, change: Callable[[str, bool], str]) -> Any:
    """Return a result with `change(text, is_list)` applied to each string. A list of strings is passed as one text."""
    if isinstance(value, str):
        return change(value, False) if value else value
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        # File names, for instance. They are cut as one text of lines.
        text = "\n".join(value)
        lines = change(text, True)
        return value if lines == text else lines.split("\n")
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    if isinstance(value, dict) and not _is_media(value):
        return {key: item if key == "type" else _map_strings(item, change) for key, item in value.items()}
    return value


def _is_media(value: dict[str, Any]) -> bool:
    return value.get("type") in ("image", "audio", "document", "pdf") or bool(value.get("isImage") or value.get("blob"))
