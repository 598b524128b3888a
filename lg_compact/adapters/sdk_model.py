"""Wrap another SDK's model so that the engine can look up its limits and ask it for summaries."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import wait
from contextvars import Context
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from lg_compact.core.history.messages import text_of

_POLL_SECONDS = 0.2


class SdkModel(Runnable[Sequence[BaseMessage], AIMessage]):
    """A LangChain runnable over another SDK's model. `ask` sends that model one prompt and returns its reply.

    The attributes have the names that `describe` reads on a chat model.
    """

    def __init__(
        self,
        name: str,
        ask: Callable[[str], Coroutine[Any, Any, AIMessage]],
        *,
        base_url: str | None = None,
        max_tokens: int | None = None,
        max_input_tokens: int | None = None,
    ) -> None:
        self.model_name, self.max_tokens, self.profile = name, max_tokens, {"max_input_tokens": max_input_tokens}
        self.base_url = base_url
        self.loop: asyncio.AbstractEventLoop
        """The agent's event loop, which is the only one on which its HTTP client works."""
        self._ask = ask

    async def ainvoke(
        self, input: Sequence[BaseMessage], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        """Send the messages' text to the SDK's model as one prompt, and return its reply."""
        return await self._ask("\n\n".join(map(text_of, input)))

    def invoke(self, input: Sequence[BaseMessage], config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        """Run the request on the agent's event loop and wait. Background summaries call this from their threads.

        Raises `RuntimeError` if that loop is stopped, or stops before the reply.
        """
        loop = self.loop
        if loop.is_running():
            future = Context().run(asyncio.run_coroutine_threadsafe, self.ainvoke(input), loop)
            # `run_sync` leaves its loop stopped, and the next run may use another.
            while not wait([future], _POLL_SECONDS).done and loop.is_running():
                pass
            if future.done() and not future.cancelled():
                return future.result()
        raise RuntimeError("the agent's run ended before the summary was written")


def summary_reply(text: str, input_tokens: int, output_tokens: int, finish_reason: str | None = None) -> AIMessage:
    """Return an SDK's answer to a summary request as a LangChain message, with its token usage."""
    total = input_tokens + output_tokens
    return AIMessage(
        text,
        usage_metadata={"input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": total},
        response_metadata={"finish_reason": finish_reason},
    )
