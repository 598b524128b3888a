"""Save every reply of a model, so that an evaluation never pays for the same request twice."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import Runnable
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from lg_compact.core.history.messages import to_json
from lg_compact.core.history.transcript import content_hash, fingerprint
from lg_compact.core.tokens.bill import Charges
from lg_compact.core.tokens.prices import Prices
from lg_compact.providers.backend import Backend, Backends
from lg_compact.providers.copies import changed_copy
from lg_compact.providers.replies import charges_for

INTERVAL_KEY = "lg_compact_interval"
"""The key of `generation_info` that holds the times at which a saved reply was asked for and arrived."""


@dataclass(frozen=True)
class Request:
    """A request to a model."""

    key: str
    """A hash that equal requests to one model share."""
    messages: Sequence[BaseMessage]
    tools: Sequence[Any] | None
    prices: Prices


class SavedReply(BaseModel):
    """A reply and the key of its request: one line of the file."""

    version: Literal[1] = 1
    key: str
    began: float
    ended: float
    reply: AIMessage


class Replies:
    """The replies that have been paid for, by request.

    Args:
        path: A JSON Lines file to read them from and add them to. Without one they last as long as this object.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.paid: list[Charges] = []
        """The reported usage of each request that had no saved reply, and so was sent."""
        self.stopped = threading.Event()
        """Once it is set, requests that are under way finish and are saved, and no other is sent."""
        self._path = path
        self.saved: dict[str, SavedReply] = {}
        self._request_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with suppress(ValidationError):  # a line that was cut short is simply asked for again
                saved = SavedReply.model_validate_json(line)
                self.saved[saved.key] = saved

    def attach(self, model: Runnable[Any, Any]) -> Runnable[Any, Any]:
        """Return a copy of a chat model that uses these replies. Any other runnable is returned as it is."""
        if not isinstance(model, BaseChatModel):
            return model
        cache = _ReplyCache(self, Backends().of(model))
        own = model.callbacks.handlers if isinstance(model.callbacks, BaseCallbackManager) else model.callbacks or []
        return changed_copy(model, {"cache": cache, "callbacks": [*own, cache]})

    def claim(self, request: Request) -> SavedReply | None:
        """Return the saved reply. If there is none, return None and block every equal request until `release`.

        Wait while an equal request is under way. Raise `KeyboardInterrupt` once `stopped` is set.
        """
        with self._lock:
            request_lock = self._request_locks[request.key]
        request_lock.acquire()
        if self.stopped.is_set():
            request_lock.release()
            raise KeyboardInterrupt  # no `Exception`, which would be retried or answered with a digest
        if request.key in self.saved:
            request_lock.release()
            return self.saved[request.key]
        return None

    def release(self, request: Request) -> None:
        """Unblock the requests that are equal to one that was claimed."""
        self._request_locks[request.key].release()

    def save(self, saved: SavedReply, prices: Prices) -> None:
        """Keep a new reply, record what it cost, and append it to the file."""
        with self._lock:
            self.saved[saved.key] = saved
            self.paid.append(charges_for(saved.reply, prices) or Charges())
            if self._path:
                self._path.touch(0o600)  # the replies quote the conversation
                line = json.dumps(to_jsonable_python(saved.model_dump(), bytes_mode="base64", fallback=str))
                with self._path.open("a", encoding="utf-8") as file:
                    # The break comes first, so that a line which a crash cut short spoils no other.
                    file.write(f"\n{line}")


class _ReplyCache(BaseCache, BaseCallbackHandler):
    """Connects one model to the replies. LangChain calls the callbacks and the cache in the caller's thread.

    The key is made in the callback. LangChain's own holds timestamps of earlier replies, and lacks an Ollama model's
    name and limits.
    """

    def __init__(self, replies: Replies, backend: Backend) -> None:
        self._replies, self._identity, self._prices = replies, backend.identity, backend.prices
        self._current = threading.local()

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        """Remember the request that this thread is about to make, under its key."""
        tools = (kwargs.get("invocation_params") or {}).get("tools")
        limit = (kwargs.get("metadata") or {}).get("ls_max_tokens")
        key = content_hash(self._identity, to_json([tools, limit]), *map(fingerprint, messages[0]))
        self._current.request = Request(key, messages[0], tools, self._prices)
        self._current.began = None

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        """Return the saved reply to this thread's request, or None to have it sent.

        This claims the request, so it may wait or raise as `Replies.claim` does.
        """
        saved = self._replies.claim(self._current.request)
        if saved is None:
            self._current.began = time.time()
            return None
        reply = saved.reply.model_copy(deep=True)
        return [ChatGeneration(message=reply, generation_info={INTERVAL_KEY: (saved.began, saved.ended)})]

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Any]) -> None:
        """Save the reply to this thread's request, stamp it with the time that it took, and release the request."""
        key, began, generation = self._current.request.key, self._current.began, return_val[0]
        saved = SavedReply(key=key, began=began, ended=time.time(), reply=generation.message.model_copy())
        generation.generation_info = {**(generation.generation_info or {}), INTERVAL_KEY: (saved.began, saved.ended)}
        self._replies.save(saved, self._prices)
        self._release()

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        """Remove the usage that LangChain adds to a cached reply which had none."""
        reply = getattr(response.generations[0][0], "message", None)
        if isinstance(reply, AIMessage) and "input_tokens" not in (reply.usage_metadata or {}):
            reply.usage_metadata = None

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        """Release the failed request, so that an equal one can be sent."""
        self._release()

    def clear(self, **kwargs: Any) -> None:
        """Raise `NotImplementedError`, since the saved replies are cleared by deleting their file."""
        raise NotImplementedError("Delete the file of replies instead.")

    def _release(self) -> None:
        """Release this thread's request, if it is still claimed."""
        if self._current.began is not None:
            self._current.began = None
            self._replies.release(self._current.request)
