"""Prompt caching for a node that calls its model itself, where only the messages are ours to change."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from lg_compact.engine.call import Call
from lg_compact.models.description import describe
from lg_compact.models.errors import refuses_caching

# A gateway may be updated. Asking again costs one refused request.
_RETRY_SECONDS = 600


class CacheMarker:
    """The marker of one call. It is none until `choose` has found that the model takes one."""

    def __init__(self) -> None:
        self._marker: Mapping[str, Any] = {}

    def choose(self, call: Call) -> Mapping[str, Any]:
        """Returns the arguments that the node would have to bind, if the provider takes a marker in no other way."""
        request = call.request
        if not call.engine.settings.prompt_caching or call.lessons.cache_marker.active:
            return {}
        bound = getattr(request.model, "kwargs", {})
        wanted = call.backend.cache_settings([*request.system, *request.messages], request.tools, bound)
        if wanted and describe(request.model).family == "anthropic":
            self._marker = wanted
            return {}
        return wanted

    def withdraw(self, call: Call, error: BaseException, *, remember: bool) -> bool:
        if not (self._marker and refuses_caching(error)):
            return False
        self._marker = {}
        call.lessons.cache_marker.start(_RETRY_SECONDS if remember else 0)
        message = f"A request for {call.backend.name} was refused for its cache marker; sending none for now."
        call.lessons.notices.add("caching", message)
        return True

    def placed(self, view: Sequence[BaseMessage], *, newest: bool) -> list[BaseMessage]:
        """The view with the marker on the last user message or result that can take it.

        A marker turns a message's text into a list of blocks. Nodes often read the newest message as a string, so
        that one is marked only if `newest` allows it.
        """
        marked = list(view)
        if not self._marker:
            return marked
        for index in reversed(range(len(view) if newest else len(view) - 1)):
            message = view[index]
            blocks = [message.content] if isinstance(message.content, str) else message.content
            if not blocks or not isinstance(message, HumanMessage | ToolMessage):
                continue
            last = {"type": "text", "text": blocks[-1]} if isinstance(blocks[-1], str) else blocks[-1]
            if last.get("type") == "text" and last.get("text", "").strip():  # Claude refuses a marker on empty text
                marked[index] = message.model_copy(update={"content": [*blocks[:-1], {**last, **self._marker}]})
                break
        return marked
