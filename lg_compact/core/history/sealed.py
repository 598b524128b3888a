"""Separates the readable part of a provider's own block from its ciphertext and encoded files."""

import re
from typing import Any

# Links between blocks and proofs of origin. They tell a reader nothing, and are not in the prompt.
_BOOKKEEPING = frozenset(
    {"id", "index", "tool_use_id", "tool_call_id", "call_id", "cache_control", "signature", "thought_signature"}
)
_FILE_FIELDS = frozenset({"data", "base64", "bytes", "blob"})
# No word, path or hash is this long, so an unknown field that opens like this is encoded.
_ENCODED = re.compile(r"(data:[^,]{0,200},)?[A-Za-z0-9+/_=-]{200}")
# A shorter one is encoded if it is all base64 and mixes its cases as words, paths and hashes do not.
_SHORT_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{64,200}={0,2}")
_SHARE_OF_CAPITALS = (0.2, 0.7)  # 0.4 is expected
# Ciphertext is its text in base64, about five characters a token. Four errs high, as estimates should.
_CIPHERTEXT_CHARS_PER_TOKEN = 4
_FILE_CHARS_PER_TOKEN = 25  # as for an attached file


def unsealed(block: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Return the block without ciphertext or encoded files, and an estimate of the tokens that those cost."""
    tokens = 0

    def readable(value: Any, field: str) -> Any:
        """Return the value of `field` without its encoded parts, whose estimated cost is added to `tokens`."""
        nonlocal tokens
        if isinstance(value, dict):
            fields = {key: readable(item, str(key)) for key, item in value.items() if key not in _BOOKKEEPING}
            return {key: item for key, item in fields.items() if item is not None}
        if isinstance(value, list):
            return [readable(item, field) for item in value]
        if not isinstance(value, str | bytes) or not _is_sealed(value, field):
            return value
        is_file = field in _FILE_FIELDS or value[:5] == "data:"
        tokens += len(value) // (_FILE_CHARS_PER_TOKEN if is_file else _CIPHERTEXT_CHARS_PER_TOKEN)
        return None

    return readable(block, ""), tokens


def _is_sealed(value: str | bytes, field: str) -> bool:
    """Tell whether a field's value is ciphertext or encoded data."""
    if isinstance(value, bytes) or field.startswith("encrypted"):
        return True
    if _SHORT_BASE64.fullmatch(value):
        least, most = _SHARE_OF_CAPITALS
        if least < sum(map(str.isupper, value)) / len(value) < most and any(map(str.islower, value)):
            return True
    return _ENCODED.match(value) is not None and " " not in value
