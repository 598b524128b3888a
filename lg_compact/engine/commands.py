"""Slash commands. They are answered without the model, and neither they nor their answers enter the view."""

import re
from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.messages import role_of, text_of
from lg_compact.core.history.transcript import COMMAND_REPLY
from lg_compact.core.strategies import RulesOnly
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.opening import open_call
from lg_compact.engine.prepare import compact
from lg_compact.engine.request import Request

_COMMAND = re.compile(r"\s*/(compact|compress|usage|context-stats)(?:[ \t]+(\S{1,40}))?\s*", re.IGNORECASE)
_HELP = "The commands are /compact, /compact rules and /usage."


def is_answered(messages: Sequence[BaseMessage]) -> bool:
    return bool(messages) and COMMAND_REPLY in messages[-1].response_metadata


def answer_command(engine: Engine, request: Request) -> Flow[tuple[AIMessage, StoredLedger] | None]:
    """The answer and the ledger's update, if the last message is a command."""
    if not (engine.settings.commands and request.messages and role_of(request.messages[-1]) == "user"):
        return None
    if not (command := _COMMAND.fullmatch(text_of(request.messages[-1]))):
        return None
    name, argument = command[1].lower(), (command[2] or "").lower()
    text, update = _HELP, {}
    try:
        call = open_call(engine, replace(request, messages=request.messages[:-1]))
        if name in ("usage", "context-stats"):
            text = str(call.usage)
        elif argument in ("", "rules"):
            text = yield from _compact(call, rules_only=argument == "rules")
            update = call.update
        yield from call.flush_warnings()
    except ContextFitError as error:
        text = str(error)
    return AIMessage(text, response_metadata={COMMAND_REPLY: name}), update


def _compact(call: Call, *, rules_only: bool) -> Flow[str]:
    finished = yield from compact(call, "forced", RulesOnly() if rules_only else call.engine.settings.strategy)
    kind = "exact" if finished["exact"] else "estimated"
    if finished["tokens_saved"] <= 0:
        return f"Nothing to compact: the prompt takes {finished['tokens_after']:,} tokens ({kind})."
    return (
        f"Compacted the prompt from {finished['tokens_before']:,} to {finished['tokens_after']:,} tokens ({kind}), "
        f"and from {finished['messages_before']:,} to {finished['messages_after']:,} messages. The transcript is whole."
    )
