"""Makes one intercepted model call. This is the call path, from top to bottom:

1. `open_call` reads the given messages and the ledger, and caps what is new.
2. `Attempts.prepare` compacts if the view has passed the trigger.
3. The model is called on the view. After a refusal something is changed, and steps 2 and 3 are repeated.
4. The reply is billed and calibrates the counter, and the ledger is kept. If the user is about to let the provider's
   cache expire, `trigger="cost"` compacts first.
"""

from functools import partial

from langchain_core.messages import AIMessage, AIMessageChunk

from lg_compact.core.errors import ContextFitError
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.engine.accounting import bill_reply
from lg_compact.engine.attempts import Attempts
from lg_compact.engine.calibrate import calibrate
from lg_compact.engine.call import Call
from lg_compact.engine.commands import answer_command, command_in
from lg_compact.engine.engine import Engine
from lg_compact.engine.intercept import Answer, ModelCall, Transmit
from lg_compact.engine.opening import open_call
from lg_compact.engine.outgoing import OutgoingCall
from lg_compact.engine.prepare import compact
from lg_compact.engine.request import Request
from lg_compact.engine.tools import attach_meter
from lg_compact.providers.backend import Backend
from lg_compact.providers.errors import is_dropped_connection
from lg_compact.providers.quirks import forces_structured_output
from lg_compact.providers.replies import prompt_tokens


class Exchange:
    """One call to a chat model, made on a view that fits. Construction may block."""

    def __init__(self, engine: Engine, given: ModelCall, known: Request) -> None:
        """Take the app's call, `given`. `known` adds what the entry point knows, such as the ledger and the state."""
        self._engine, self._given = engine, given
        self._outgoing = OutgoingCall(engine, given, known)
        self.call: Call | None = None
        """Set once the call is open. It holds the ledger's update, even if the model then fails."""
        self.reply: AIMessage | None = None

    @property
    def backend(self) -> Backend:
        """The backend of the model that was called, whatever settings this call binds to it."""
        return self._engine.backends.of(self._given.model)

    def answer(self, transmit: Transmit) -> Flow[Answer]:
        """Answer a slash command without the model, or else send the call.

        It sets `call`, and raises `ContextFitError` if no view fits. The answer's `finish` bills the reply. A call that
        awaits structured output is never taken for a command.
        """
        request = self._outgoing.request()
        command = command_in(self._engine.settings, request)
        # A caller that asks for a structured answer could not read a command's.
        is_structured = request.needs_structure or "ls_structured_output_format" in self._given.options
        if command and not (is_structured or forces_structured_output(self._given.model.bind(**self._given.options))):
            self._outgoing.start_caching(Ledger.load_or_empty(request.ledger))
            self.reply, self.call = yield from answer_command(self._engine, command)
            return Answer(self.reply)

        self.call = call = open_call(self._engine, request, self._outgoing.backend)
        self._outgoing.start_caching(call.ledger)
        attempts = Attempts(call)
        try:
            message = yield from self._send(attempts, transmit)
        except Exception:
            call.keep_in_cache()
            raise
        return Answer(message, partial(self._finish, attempts))

    def _send(self, attempts: Attempts, transmit: Transmit) -> Flow[AIMessage]:
        """Send the view and return the reply. Adjust the request and retry if the provider refuses or truncates it.

        A dropped connection is retried once. Raises `ContextFitError` if no view fits or the attempts run out, and the
        provider's own error if nothing can remedy it.
        """
        call, cause, tokens = attempts.call, None, 0
        # A provider's built-in tools run on its side, where a dropped connection may hide that they already did.
        may_repeat = all("function" in tool for tool in call.request.tools)
        while not attempts.exhausted:
            self._warn_of_missing_tools(call)
            try:
                yield from attempts.prepare()
            except ContextFitError:
                if attempts.refusals < 2:  # else it is the refusals that have left no room
                    raise
                break
            tokens = call.tokens
            try:
                message = yield from transmit(self._outgoing.for_agent(call))
            except Exception as error:
                cause = error
                if may_repeat and is_dropped_connection(error):
                    may_repeat = False
                    call.warn(
                        "connection_retried", f"The connection dropped, so the call is made once more: {error!r}."
                    )
                elif not self._recover(attempts, error):
                    raise
            else:
                is_whole = not isinstance(message, AIMessageChunk)
                cut = is_whole and call.backend.silent_cut(tokens, message, exact=call.lessons.counter.exact)
                if not cut:
                    return message
                attempts.shrink(cut, what="cut short")
        yield from call.flush_warnings()
        raise ContextFitError(
            f"The request did not fit in {attempts.refusals} attempts, the last at {tokens:,} tokens. "
            "Set `window` to what the server really allows."
        ) from cause

    def _recover(self, attempts: Attempts, error: BaseException) -> bool:
        """Remove the cause of a provider's error, if possible. Returns whether another attempt is worth making."""
        call = attempts.call
        if attempts.drop_stale_reasoning(error):
            return True
        if self._outgoing.withdraw(error, call.view):
            call.request = self._outgoing.request()
            call.ledger = call.ledger.replace(recall_tool=call.request.recall_tool)
            return True
        last = call.previous.last_call
        overflow = call.backend.overflow_in(error, call.view, call.tokens, last.usage.tokens if last else 0)
        return overflow is not None and attempts.shrink(overflow)

    def _finish(self, attempts: Attempts, reply: AIMessage) -> Flow[None]:
        """Bill the reply, learn from it, compact if a pause is likely, and cache the ledger if the caller has none."""
        call, self.reply = attempts.call, reply
        attempts.accepted(call.tokens, prompt_tokens(reply))
        bill_reply(call, reply)
        calibrate(call, call.view, reply)
        markers = self._outgoing.markers
        if markers:
            markers.record(call, reply)
        if markers and markers.should_compact_before_pause(call, reply):
            yield from compact(call, "pause", call.engine.settings.strategy)
        if call.cached:
            attach_meter(reply, call)
            call.keep_in_cache()
        yield from call.flush_warnings()

    def _warn_of_missing_tools(self, call: Call) -> None:
        """Queue a one-time warning if our tools were left out because the model does not support tools."""
        if self._outgoing.lacks_our_tools:
            call.lessons.notices.add(
                "no_tool_support",
                f"{call.backend.name} does not support tools, so it runs without ours. "
                "auto_recall=True gives it hidden passages without a tool call.",
                code="no_tool_support",
            )
