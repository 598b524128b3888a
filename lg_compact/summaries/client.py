"""Calling a model on our own account: out of the message stream, with one retry, and not at all while it is down."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from lg_compact.core.context import Spending, SummaryError
from lg_compact.core.flow import Flow, wait_on
from lg_compact.core.settings import Settings
from lg_compact.models.errors import is_transient, overflow_in
from lg_compact.models.lessons import Lessons
from lg_compact.models.pause import rest_after


class Client:
    """The connection to one model, for one call."""

    def __init__(self, lessons: Lessons, spending: Spending, settings: Settings) -> None:
        self._pause, self._spending, self._settings = lessons.summarizer, spending, settings
        self._down = self._pause.active

    def ask(self, model: Runnable[Any, Any], messages: Sequence[BaseMessage], *, vital: bool = True) -> Flow[AIMessage]:
        """Raises `SummaryError`, caused by the provider's error.

        A refusal of a request that is not `vital`, or one that is too long, says nothing against the model.
        """
        if self._down:
            raise SummaryError(self._pause.reason, outage=True)
        began = time.monotonic()
        try:
            try:
                return (yield from self._invoke(model, messages))
            except Exception as error:
                if not is_transient(error):
                    raise
            return (yield from self._invoke(model, messages))
        except Exception as error:
            failure = f"the summarizer failed with {type(error).__name__}: {str(error)[:300].rstrip('.')}"
            if outage := is_transient(error) or (vital and not overflow_in(error)):
                self._down = True
                self._pause.start(rest_after(time.monotonic() - began), failure)
            raise SummaryError(failure, outage=outage) from error

    def _invoke(self, model: Runnable[Any, Any], messages: Sequence[BaseMessage]) -> Flow[AIMessage]:
        config: RunnableConfig = {"tags": [TAG_NOSTREAM, "lg_compact"], "run_name": "summarize"}
        self._spending.calls += 1
        arguments = (list(messages), config)
        answer = yield from wait_on(partial(model.invoke, *arguments), partial(model.ainvoke, *arguments))
        reply = answer if isinstance(answer, AIMessage) else AIMessage(getattr(answer, "content", answer))
        if usage := reply.usage_metadata:
            self._spending.input_tokens += usage["input_tokens"]
            self._spending.output_tokens += usage["output_tokens"]
        return reply
