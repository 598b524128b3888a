"""Answers slash commands without the model. Neither they nor their answers enter the view."""

import re
from dataclasses import dataclass, replace

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.history.messages import role_of, text_of
from lg_compact.core.history.transcript import COMMAND_REPLY
from lg_compact.core.settings import Settings
from lg_compact.core.strategies import RulesOnly
from lg_compact.engine.call import Call
from lg_compact.engine.engine import Engine
from lg_compact.engine.opening import open_call
from lg_compact.engine.prepare import compact
from lg_compact.engine.request import Request

# Only `/compact` takes words. After the other names they make a request, as in "/compress report.pdf".
COMMAND = re.compile(
    r"\s*/(?:(?P<compact>compact|compress(?=(?:\s+rules)?\s*$))(?P<words>\s.*)?|(?P<usage>usage|context-stats)\s*)",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_FOCUS = 2000


@dataclass(frozen=True)
class Command:
    """A slash command that the user has just sent."""

    name: str
    compacts: bool
    focus: str
    """What follows the name, as far as the app lets a model read it."""
    request: Request
    """The call as it would have been before the command."""


def is_command_reply(message: BaseMessage) -> bool:
    """Tell whether a message is our answer to a slash command."""
    return COMMAND_REPLY in message.response_metadata


def command_in(settings: Settings, request: Request) -> Command | None:
    """Return the command in the newest message, or None if that is no user's command or commands are off."""
    # As stored, since the app may have added to that message, or put one of its own after it.
    stored = request.stored or request.messages
    if not (settings.commands and request.messages and role_of(stored[-1]) == "user"):
        return None
    typed = COMMAND.fullmatch(text_of(stored[-1]))
    if not typed:
        return None
    ids = [message.id for message in request.messages]
    index = ids.index(stored[-1].id) if stored[-1].id and stored[-1].id in ids else len(ids) - 1
    focus, given = (typed["words"] or "").strip(), text_of(request.messages[index])
    if focus not in given:  # a redactor has changed it
        redacted = COMMAND.fullmatch(given)
        focus = (redacted["words"] or "").strip() if redacted else ""
    before = replace(request, messages=request.messages[:index], stored=request.stored[:-1])
    return Command((typed["compact"] or typed["usage"]).lower(), bool(typed["compact"]), focus, before)


def answer_command(engine: Engine, command: Command) -> Flow[tuple[AIMessage, Call | None]]:
    """Run a slash command. Return its answer, and the call that holds the new ledger, or None if that is unchanged.

    A `ContextFitError` is not raised: its text becomes the answer.
    """
    changed = None
    try:
        call = open_call(engine, command.request)
        if command.compacts:
            text = yield from _run_compact_command(call, command.focus)
            call.keep_in_cache()
            changed = call
        else:
            text = call.usage.figures
        yield from call.flush_warnings()
    except ContextFitError as error:
        text = str(error)
    return AIMessage(text, response_metadata={COMMAND_REPLY: command.name}), changed


def _run_compact_command(call: Call, focus: str) -> Flow[str]:
    """Run `/compact`, and return the text of its answer.

    A `focus` of "rules" compacts by rules alone. One that is too long is refused, and nothing is compacted.
    """
    if len(focus) > _LONGEST_FOCUS:
        return f"Nothing was compacted: say what to keep in at most {_LONGEST_FOCUS:,} characters."
    if focus.lower() == "rules":
        finished = yield from compact(call, "forced", RulesOnly())
    else:
        finished = yield from compact(call, "forced", call.engine.settings.strategy, focus)
    kind = "exact" if finished["exact"] else "estimated"
    if finished["tokens_saved"] <= 0:
        return f"Nothing to compact: the prompt takes {finished['tokens_after']:,} tokens ({kind})."
    return (
        f"Compacted the prompt from {finished['tokens_before']:,} to {finished['tokens_after']:,} tokens ({kind}), "
        f"and from {finished['messages_before']:,} to {finished['messages_after']:,} messages. The transcript is whole."
    )
