"""Read messages with a role and content, as OpenAI's Chat Completions, Anthropic and LangChain save them."""

from typing import Any

from lg_compact.cli.terminal import brief
from lg_compact.cli.transcripts.source import Fields, UnreadableError
from lg_compact.core.history.messages import to_json

_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessage", "humanmessagechunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "aimessage", "aimessagechunk", "model"), "assistant"),
    **dict.fromkeys(("system", "developer", "systemmessage"), "system"),
    **dict.fromkeys(("tool", "toolmessage", "function"), "tool"),
}


def is_pair(item: object) -> bool:
    """Tell whether an item is LangChain's short form, `[role, content]`."""
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str)


def flattened(item: Any) -> Fields:
    """Unwrap a pair or a serialized LangChain message to a dict of its fields. Any other dict stays as it is.

    Raise `UnreadableError` if the item is neither a pair nor a dict.
    """
    if is_pair(item):
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, dict):
        raise UnreadableError(f"{brief(to_json(item), 40)} is not a message")
    if item.get("type") == "constructor":  # dumpd
        return {**item["kwargs"], "role": item["kwargs"].get("role") or item["id"][-1]}
    if "role" not in item and isinstance(item.get("data"), dict):  # messages_to_dict
        return {"type": item.get("type"), **item["data"]}
    return item


def role_in(turn: Fields) -> str:
    """Return the turn's role as `user`, `assistant`, `system` or `tool`, or raise `UnreadableError`."""
    named = turn.get("role") or turn.get("type")
    if not named:
        raise UnreadableError("this object has no `role`")
    role = _ROLES.get(str(named).strip().lower())
    if not role:
        raise UnreadableError(f"the role {brief(named, 30)!r} is not user, assistant, system or tool")
    return role


def is_from_user(item: object) -> bool:
    """Tell whether an item is a user's message. An unreadable item is not."""
    try:
        return role_in(flattened(item)) == "user"
    except UnreadableError:
        return False


def blocks_in(turn: Fields) -> list[Fields]:
    """Return the turn's content blocks, without any plain strings."""
    content = turn.get("content")
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def media_block(mime_type: str, *, base64: str | None = None, url: str | None = None) -> Fields:
    """Return LangChain's block for a file, given its content or its URL."""
    family = mime_type.partition("/")[0]
    block = {"type": family if family in ("image", "audio", "video") else "file", "mime_type": mime_type}
    if base64 is None:
        return {**block, "url": url}
    # Pydantic, and so Google's SDK too, writes bytes as URL-safe base64.
    return {**block, "base64": base64.replace("-", "+").replace("_", "/")}
