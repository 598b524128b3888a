"""Read the logs of Claude Code and the Claude Agent SDK, which hold Anthropic's messages among other records."""

from collections.abc import Iterator
from typing import Any

from lg_compact.cli.terminal import brief
from lg_compact.cli.transcripts.chat import blocks_in
from lg_compact.cli.transcripts.source import Fields, Source


def is_message(record: object) -> bool:
    """Tell whether a record is one of Claude Code's, with a message in it."""
    if not isinstance(record, dict) or "type" not in record or not isinstance(record.get("message"), dict):
        return False
    return "role" in record["message"] or record["type"] in ("user", "assistant")


def main_thread(records: list[Any], source: Source) -> list[Fields]:
    """Return the messages that the main agent's model was sent, as if it had never been compacted.

    The records are changed in place, and those that are left out are noted in `source`.
    """
    for record in records:
        _unwrap_queued(record)
    kept = _without_rewound(list(_records_sent_to_model(records, source)), source)
    for record in kept:
        record["message"].setdefault("role", record["type"])
    return [record["message"] for record in kept]


def _unwrap_queued(record: object) -> None:
    """Turn what was queued while Claude was busy into a user's message. The log has it only as an attachment."""
    if not isinstance(record, dict) or not isinstance(attachment := record.get("attachment"), dict):
        return
    if attachment.get("type") == "queued_command" and attachment.get("prompt"):
        # A background task's notice is queued too. The model reads it, but it rewinds nothing.
        is_meta = attachment.get("commandMode", "prompt") != "prompt"
        record.update(type="user", isMeta=is_meta, message={"role": "user", "content": attachment["prompt"]})


def _records_sent_to_model(records: list[Any], source: Source) -> Iterator[Fields]:
    """Yield the records that reached the main agent's model, and note the others."""
    # A subagent's own log is nothing but a side chain.
    has_main_agent = any(is_message(record) and not _is_subagent(record) for record in records)
    seen: set[str] = set()
    has_begun = False
    for record in records:
        if not is_message(record):
            kind = record.get("type") if isinstance(record, dict) else None
            source.note(f"left out a `{brief(kind, 40)}` record" if kind else "left out a line with no message", record)
        elif has_main_agent and _is_subagent(record):
            source.note("left out a subagent's message", record)
        elif record.get("uuid") and str(record["uuid"]) in seen:
            source.note("left out a record that was logged twice", record)
        elif record.get("isCompactSummary") and has_begun:
            source.note("left out Claude Code's own summary, since the log has its originals", record)
        elif record["message"].get("model") == "<synthetic>":
            source.note("left out a notice that no model wrote", record)
        else:
            seen.add(str(record.get("uuid")))
            has_begun = True
            yield record


def _is_subagent(record: Fields) -> bool:
    """Tell whether a record belongs to a subagent's conversation."""
    return bool(record.get("isSidechain") or record.get("parent_tool_use_id"))


def _without_rewound(records: list[Fields], source: Source) -> list[Fields]:
    """Drop what the user rewound: a second prompt with the same parent replaces the first, and all that followed it.

    Following the parents back from the end would not do: the results of parallel calls branch too.
    """
    kept: list[Fields] = []
    prompt_after: dict[str, int] = {}
    for record in records:
        parent = record.get("parentUuid")
        if isinstance(parent, str) and _is_prompt(record):
            position = prompt_after.get(parent, len(kept))
            if position < len(kept) and kept[position].get("parentUuid") == parent:
                for rewound in kept[position:]:
                    source.note("left out a message that the user rewound", rewound)
                del kept[position:]
            prompt_after[parent] = len(kept)
        kept.append(record)
    return kept


def _is_prompt(record: Fields) -> bool:
    """Tell whether a record is something that the user typed, rather than a tool result or a notice."""
    if record["type"] != "user" or record.get("isMeta"):
        return False
    return all(block.get("type") != "tool_result" for block in blocks_in(record["message"]))
