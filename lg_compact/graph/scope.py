"""Handles the model calls that one run of a node makes, and gathers their ledger for the graph's state.

A node, or the middleware around it, may call several models. A call that carries the thread is compacted, and its
ledger is stored. Any other, such as a guard's or a tool's own, is another conversation. That is sent as it is if it
fits, and never changes the thread's ledger.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.rewritten import renamed_in, without_leading_system
from lg_compact.core.view import holds_memory
from lg_compact.engine.call import Call
from lg_compact.engine.commands import is_command_reply
from lg_compact.engine.engine import Engine
from lg_compact.engine.exchange import Exchange
from lg_compact.engine.intercept import Answer, ModelCall, Transmit, active_handler
from lg_compact.engine.request import Request
from lg_compact.graph.langgraph_internals import graph_path, task_of
from lg_compact.graph.other_calls import answer_other, is_one_text
from lg_compact.graph.state import MESSAGES_KEY, messages_in_state
from lg_compact.graph.storage import check_storage
from lg_compact.providers.backend import Backend
from lg_compact.providers.schemas import name_of, tools_in


class Scope:
    """Intercepts the model calls of one run of a node. Afterwards, `update` gives what the node must store."""

    def __init__(
        self, engine: Engine, node: Request, messages_key: str = MESSAGES_KEY, guards: Collection[Backend] = ()
    ) -> None:
        """Start a scope. `node` describes the node's input, and `guards` are what `guards_seen` gave last time."""
        self.engine, self.node = engine, node
        self._messages_key, self._guards = messages_key, guards
        self._outer = current_scope()
        self._exchanges: list[Exchange] = []
        self._viewed: Call | None = None
        self.has_compacted = False
        """Whether a call has carried the thread, in this scope or in one inside it."""
        self.overflow: Exception | None = None
        """The error of a call that was too large, and that held no conversation to compact."""

    def __call__(self, call: ModelCall, transmit: Transmit, engine: Engine | None = None) -> Flow[Answer]:
        """Compact and send a call that carries the thread, and pass any other to `answer_other`.

        `engine` is that of a `with_compaction` model, whose settings override the node's.
        """
        engine = engine or self.engine
        if not self._carries_the_thread(call):
            return (yield from self._answer_other(engine, call, transmit))
        self._mark_compacted()
        yield from check_storage(self.engine, self.node, self._messages_key)
        backend = engine.backends.of(call.model)
        known = replace(self.node, ledger=self._ledger_for(backend), stored=self._stored_messages_for(call))
        exchange = Exchange(engine, call, known)
        engine.agent_backends.add(backend)
        self._exchanges.append(exchange)
        return (yield from exchange.answer(transmit))

    @property
    def command_reply(self) -> BaseMessage | None:
        """The answer to a slash command, if one was given in the model's place."""
        replies = (exchange.reply for exchange in self._exchanges)
        return next((reply for reply in replies if reply and is_command_reply(reply)), None)

    def note_view(self, call: Call) -> None:
        """Remember the call behind `Compactor.view`, whose view the node sends by itself, to keep its ledger.

        Later calls in this scope no longer count as carrying the thread.
        """
        self._mark_compacted()
        self._viewed = call

    def update(self, returned: Collection[str | None] = ()) -> StoredLedger:
        """Return the update for the state's ledger, with the bill of every call in this scope.

        `returned` holds the ids of the messages that the node returns. The ledger is that of the model which wrote one.
        The update is {} if no call carried the thread, or the stored ledger is unreadable.
        """
        calls = [exchange.call for exchange in self._exchanges if exchange.call]
        if not calls:
            return self._viewed.update if self._viewed else {}
        first, backend = calls[0], self._answering_backend(returned)
        if first.stored is None:
            return {}
        last = next((call for call in reversed(calls) if call.backend is backend), first)
        ledger = last.ledger.replace(bill=sum((call.spent for call in calls), first.previous.bill))
        if ledger.summaries != first.stored.summaries:
            ledger = ledger.replace(renamed=_redaction_table(last))
        return ledger.changes_from(first.stored)

    def guards_seen(self, returned: Collection[str | None]) -> set[Backend]:
        """Return the guards: models that were shown the thread, but whose reply is not among the `returned` ids.

        Earlier guards are included. If no model's reply was returned, the set is empty.
        """
        answered = {exchange.backend: exchange.reply.id for exchange in self._exchanges if exchange.reply}
        if not any(reply in returned for reply in answered.values()):
            return set()
        return {*self._guards, *(backend for backend, reply in answered.items() if reply not in returned)}

    def _answering_backend(self, returned: Collection[str | None]) -> Backend | None:
        """Return the model whose reply has one of these ids, or else the first that answered."""
        answered = [(exchange.call, exchange.reply) for exchange in self._exchanges if exchange.call and exchange.reply]
        chosen = [call for call, reply in answered if reply.id in returned] or [call for call, _ in answered]
        return chosen[0].backend if chosen else None

    def _mark_compacted(self) -> None:
        """Set `has_compacted` on this scope, and on each scope around it."""
        self.has_compacted = True
        if self._outer:
            self._outer._mark_compacted()

    def _ledger_for(self, backend: Backend) -> Any:
        """Return the ledger after this model's own last call, so a small model does not shrink a large one's view."""
        calls = [exchange.call for exchange in self._exchanges if exchange.call and exchange.backend is backend]
        return calls[-1].updated_ledger if calls else self.node.ledger

    def _stored_messages_for(self, call: ModelCall) -> Sequence[BaseMessage]:
        """Return the stored messages that a call was made from, which in a subgraph are that graph's."""
        if task_of(call.config) == task_of(self.node.config):
            return self.node.stored
        return messages_in_state(call.config, self._messages_key)

    def _carries_the_thread(self, call: ModelCall) -> bool:
        """Tell whether a call sends the thread's conversation to the agent's model, and so is to be compacted.

        It does if it binds the node's tools, or shares messages with the state and is no guard's. A view that is
        already compacted does not, nor does any call after `Compactor.view`.
        """
        given, stored = call.conversation, without_leading_system(self.node.stored)
        if self._viewed or "lc_internal_call" in call.config.get("metadata", {}) or holds_memory(given):
            return False
        declared = set(map(name_of, self.node.tools))
        is_own_task = task_of(call.config) == task_of(self.node.config)
        if is_own_task and not declared.isdisjoint(filter(None, map(name_of, tools_in(call.options)))):
            return True
        if not (given and stored) or len(given) == 1 < len(stored) or self._is_guard(call):
            return False
        if given[0].content == stored[0].content or given[-1].content == stored[-1].content:
            return True
        ids = {message.id for message in stored if message.id}
        return any(message.id in ids for message in given)

    def _is_guard(self, call: ModelCall) -> bool:
        """Tell whether another model is shown the thread only to judge it or to pick tools."""
        if self.node.model is None:
            return not call.options.get("tools") and self.engine.backends.of(call.model) in self._guards
        has_other_system = [each.content for each in call.system] != [each.content for each in self.node.system]
        is_other_model = self.engine.backends.of(call.model) is not self.engine.backends.of(self.node.model)
        is_structured = "ls_structured_output_format" in call.options
        return is_structured or (has_other_system and is_other_model)

    def _answer_other(self, engine: Engine, call: ModelCall, transmit: Transmit) -> Flow[Answer]:
        """Send a call that is not the thread's, and remember its error if it was one oversized text."""
        try:
            return (yield from answer_other(engine, call, transmit, self.node.stream))
        except Exception as error:
            if is_one_text(call) and engine.backends.of(call.model).overflow_in(error, call.messages):
                self.overflow = error
            raise


def _redaction_table(call: Call) -> dict[str, str]:
    """Map each stored message that the app redacted to its redacted form, by hash, for the ledger's `renamed`."""
    if not call.transcript.is_redacted:
        return {}
    read = call.engine.thread(call.request.config).transcripts.read
    return renamed_in(call.transcript, read(without_leading_system(call.request.stored), "as stored"))


def current_scope() -> Scope | None:
    """Return the `Scope` that is intercepting model calls here, or None."""
    handler = active_handler()
    return handler if isinstance(handler, Scope) else None


def subgraph_name(config: RunnableConfig) -> str | None:
    """Return the path of the nodes that the running graph is nested in, as in `team|writer`, or None at the top level.

    A subgraph caches its ledger under this name, since each visit may start with an empty state.
    """
    return graph_path(config) or None
