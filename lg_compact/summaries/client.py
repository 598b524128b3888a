"""Call a model for a summary: outside the message stream, with a timeout, and not at all while it is down."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_NOSTREAM

from lg_compact.core.flow import Flow, OutOfTimeError, wait_on
from lg_compact.core.pause import rest_after
from lg_compact.core.settings import Settings
from lg_compact.core.summarizing import Spending, SummaryError
from lg_compact.core.tokens.bill import Charges
from lg_compact.core.tokens.sizer import estimated
from lg_compact.providers.errors import is_refused_content, is_transient, overflow_in, seconds_to_wait, status_of
from lg_compact.providers.lessons import Lessons
from lg_compact.providers.replies import charges_for
from lg_compact.summaries.callbacks import callbacks_without_streams

# A wrong key, an empty account, a missing right or an unknown model: any other request would fail as well.
_STATUSES_FOR_ALL_REQUESTS = frozenset({401, 402, 403, 404})
_MAX_ERROR_CHARS = 300
# The agent waits too. Past this, a digest now and a summary later serve it better.
_MAX_WAIT_SECONDS = 30


class Client:
    """Sends requests to one model, and adds up what they cost."""

    def __init__(self, lessons: Lessons, spending: Spending, settings: Settings) -> None:
        self._pause, self._spending, self._seconds = lessons.summarizer, spending, settings.summary_timeout_seconds
        self._backend, self._down = lessons.backend, self._pause.active

    def ask(self, model: Runnable[Any, Any], messages: Sequence[BaseMessage], *, vital: bool = True) -> Flow[AIMessage]:
        """Send the messages and return the reply, retrying a transient error once. Raise `SummaryError` on failure.

        During an outage, and the cooldown after a slow one, nothing is sent. An error of unknown meaning counts as
        an outage only if the request was `vital`.
        """
        if self._down:
            raise SummaryError(self._pause.reason, outage=True)
        began = time.monotonic()
        try:
            return (yield from self._invoke_with_one_retry(model, messages))
        except OutOfTimeError as error:
            failure = f"the summarizer gave no answer within summary_timeout_seconds={self._seconds:g}"
            raise self._start_outage(failure, began) from error
        except Exception as error:
            failure = f"the summarizer failed with {type(error).__name__}: {str(error)[:_MAX_ERROR_CHARS].rstrip('.')}"
            if is_transient(error) or (vital and not _is_about_this_request(error)):
                raise self._start_outage(failure, began) from error
            raise SummaryError(failure, outage=False) from error

    def _start_outage(self, failure: str, began: float) -> SummaryError:
        """Mark the summarizer as down, start its cooldown, and return the error to raise."""
        self._down = True
        self._pause.start(rest_after(time.monotonic() - began), failure)
        return SummaryError(failure, outage=True)

    def _invoke_with_one_retry(self, model: Runnable[Any, Any], messages: Sequence[BaseMessage]) -> Flow[AIMessage]:
        """Call the model, and once more after a transient error, unless the provider asks for too long a wait."""
        try:
            return (yield from self._invoke(model, messages))
        except Exception as error:
            seconds = seconds_to_wait(error)
            if not is_transient(error) or seconds > min(self._seconds, _MAX_WAIT_SECONDS):
                raise
        if seconds:
            yield from wait_on(partial(time.sleep, seconds), partial(asyncio.sleep, seconds))
        return (yield from self._invoke(model, messages))

    def _invoke(self, model: Runnable[Any, Any], messages: Sequence[BaseMessage]) -> Flow[AIMessage]:
        """Call the model once, with the timeout and outside the app's streams, and record what the call cost."""
        config: RunnableConfig = {"tags": [TAG_NOSTREAM, "lg_compact"], "run_name": "summarize"}
        config["callbacks"] = callbacks_without_streams()
        self._spending.calls += 1
        arguments = (list(messages), config)
        answer = yield from wait_on(
            partial(model.invoke, *arguments), partial(model.ainvoke, *arguments), seconds=self._seconds
        )
        reply = answer if isinstance(answer, AIMessage) else AIMessage(getattr(answer, "content", answer))
        prices = self._backend.prices
        reported = charges_for(reply, prices)
        if reported:
            self._spending.input_tokens += reported.prompt_tokens
            self._spending.output_tokens += reported.output_tokens
        self._spending.charges += reported or Charges.of(estimated(messages), 0, estimated([reply]), prices, written=0)
        return reply


def _is_about_this_request(error: BaseException) -> bool:
    """Return whether an error faults this request alone, such as its size or content, so that others may succeed."""
    if overflow_in(error) or is_refused_content(error):
        return True
    status = status_of(error) or status_of(error.__cause__ or error) or 0
    return 400 <= status < 500 and status not in _STATUSES_FOR_ALL_REQUESTS
