"""Read a saved conversation, in any of the formats of docs/cli.md.

`source` parses the file, and `envelopes` finds the list of messages in it. A module for each format rewrites its items
in one common shape, from which `builder` makes LangChain messages.

Nothing is skipped in silence. What is not a message stops the reading, with its line. What is left out, or kept without
being understood, is counted in a note on standard error.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage

from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import err, say
from lg_compact.cli.transcripts import (
    bedrock,
    chat,
    claude_code,
    envelopes,
    gemini,
    llama_factory,
    pydantic_ai,
    responses,
)
from lg_compact.cli.transcripts.builder import Builder
from lg_compact.cli.transcripts.source import FORMAT_HINT, Source, UnreadableError, reading
from lg_compact.cli.transcripts.tools import schemas_of


@dataclass(frozen=True)
class Conversation:
    messages: list[BaseMessage]
    tools: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the reader left out or did not understand."""


def read_conversation(path: Path) -> Conversation:
    """Read a transcript file, and print a note on whatever was left out. Raise `CommandError` if it is unreadable."""
    source = Source(path)
    try:
        conversation = _conversation_in(source)
    except UnreadableError as error:
        raise CommandError(f"{path}, line {source.line_of(error.item)}: {error}. {FORMAT_HINT}") from None
    if not conversation.messages:
        raise CommandError(f"{path} holds no messages. {FORMAT_HINT}")
    for note in conversation.notes:
        say(f"Note: {path}, {note}", "yellow", console=err)
    return conversation


def _conversation_in(source: Source) -> Conversation:
    """Convert a parsed file to messages and tool schemas. In a Claude Code log, skip and note unreadable items."""
    request = envelopes.request_in(source)
    builder = Builder(source)
    is_log = any(map(claude_code.is_message, request.items))
    items = claude_code.main_thread(request.items, source) if is_log else request.items
    for item in [*request.system, *items]:
        try:
            with reading(item):
                _add_item(item, builder, source)
        except UnreadableError as error:
            if not is_log:
                raise
            # A log is not the user's to correct, and one damaged line should not cost them the rest.
            source.note(f"left out, because {error}", item)
    tools = schemas_of(request.tools, source)
    return Conversation(builder.messages, tools, source.notes())


def _add_item(item: Any, builder: Builder, source: Source) -> None:
    """Convert one item and add it. Each item's format is recognised separately, so a bare list needs no envelope."""
    fields = chat.flattened(item)
    if pydantic_ai.recognises(fields):
        turns = pydantic_ai.turns_of(fields, source)
    elif gemini.recognises(fields):
        turns = [gemini.turn_of(fields)]
    elif responses.recognises(fields):
        turns = [responses.turn_of(fields)]
    elif llama_factory.recognises(fields):
        turns = llama_factory.turns_of(fields, builder.open_calls)
    elif bedrock.recognises(fields):
        turns = [bedrock.turn_of(fields)]
    else:
        turns = [fields]
    for turn in turns:
        builder.add(turn, item)
