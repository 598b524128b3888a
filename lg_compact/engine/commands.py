"""Slash commands. They are answered without the model, and neither they nor their answers enter the view."""

import re
from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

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

_COMMAND = re.compile(
    r"\s*/(?:(?P<compact>compact|compress)(?P<words>\s.*)?|(?P<usage>usage|context-stats)(?:[ \t]+\S{1,40})?\s*)",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_FOCUS = 2000


def is_answered(messages: Sequence[BaseMessage]) -> bool:
    return bool(messages) and COMMAND_REPLY in messages[-1].response_metadata


def answer_command(engine: Engine, request: Request) -> Flow[tuple[AIMessage, StoredLedger] | None]:
    """The answer and the ledger's update, if the user's newest message is a command."""
    # As stored, since other middleware may have added to that message, or put one of its own after it.
    stored = request.stored or request.messages
    if not (engine.settings.commands and stored and role_of(stored[-1]) == "user"):
        return None
    command = _COMMAND.fullmatch(text_of(stored[-1]))
    if not command:
        return None
    at = _index_of(stored[-1], request.messages)
    before = replace(request, messages=request.messages[:at], stored=request.stored and request.stored[:-1])
    # The words as they would reach the model, which a redactor may have changed.
    sent = _COMMAND.fullmatch(text_of(request.messages[at])) or command
    update: StoredLedger = {}
    try:
        call = open_call(engine, before)
        if command["usage"]:
            text = f"{call.usage}\n{call.ledger.bill}"
        else:
            text = yield from _compact(call, command["words"] or "", sent["words"] or "")
            update = call.update
        yield from call.flush_warnings()
    except ContextFitError as error:
        text = str(error)
    name = (command["compact"] or command["usage"]).lower()
    return AIMessage(text, response_metadata={COMMAND_REPLY: name}), update


def _index_of(command: BaseMessage, messages: Sequence[BaseMessage]) -> int:
    """Found by its id, or else taken to be the last."""
    for index, message in enumerate(messages):
        if command.id and message.id == command.id:
            return index
    return len(messages) - 1


def _compact(call: Call, typed: str, focus: str) -> Flow[str]:
    if len(typed) > _LONGEST_FOCUS:
        return f"Nothing was compacted: say what to keep in at most {_LONGEST_FOCUS:,} characters."
    if typed.strip().lower() == "rules":
        finished = yield from compact(call, "forced", RulesOnly())
    else:
        focus = yield from _screened(call.request, focus.strip() if typed else "")
        finished = yield from compact(call, "forced", call.engine.settings.strategy, focus)
    kind = "exact" if finished["exact"] else "estimated"
    if finished["tokens_saved"] <= 0:
        return f"Nothing to compact: the prompt takes {finished['tokens_after']:,} tokens ({kind})."
    return (
        f"Compacted the prompt from {finished['tokens_before']:,} to {finished['tokens_after']:,} tokens ({kind}), "
        f"and from {finished['messages_before']:,} to {finished['messages_after']:,} messages. The transcript is whole."
    )


def _screened(request: Request, focus: str) -> Flow[str]:
    """The words as later middleware would let a model see them."""
    if not (focus and request.screen):
        return focus
    shown = yield from request.screen([HumanMessage(focus)])
    return text_of(shown[0]) if shown else ""
