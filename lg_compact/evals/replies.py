"""Save every reply of a model, so that an evaluation never pays for the same request twice."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import Runnable
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from lg_compact.core.history.messages import to_json
from lg_compact.core.history.transcript import content_hash, fingerprint
from lg_compact.providers.backend import Backends
from lg_compact.providers.copies import changed_copy

INTERVAL = "lg_compact_interval"
"""The key of `generation_info` that holds the times at which a saved reply was asked for and arrived."""


class _Saved(BaseModel):
    """One line of the file."""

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
        self.paid: list[AIMessage] = []
        """The replies that this object has had to wait for."""
        self.stopped = threading.Event()
        """Once it is set, requests that are under way finish and are saved, and no other is sent."""
        self._path = path
        self._saved: dict[str, _Saved] = {}
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with suppress(ValidationError):  # a line that was cut short is simply asked for again
                saved = _Saved.model_validate_json(line)
                self._saved[saved.key] = saved
        self.found = len(self._saved)
        """How many the file held at the start."""

    def attach(self, model: Runnable[Any, Any]) -> Runnable[Any, Any]:
        """Return a copy of a chat model that uses these replies. Any other runnable is returned as it is."""
        if not isinstance(model, BaseChatModel):
            return model
        cache = _Cache(self, Backends().of(model).identity)
        own = model.callbacks if isinstance(model.callbacks, list) else []
        return changed_copy(model, {"cache": cache, "callbacks": [*own, cache]})

    def claim(self, key: str) -> _Saved | None:
        """Return the saved reply, or else hold back every equal request until `release` is called."""
        with self._lock:
            turn = self._turns[key]
        turn.acquire()
        if self.stopped.is_set():
            turn.release()
            raise KeyboardInterrupt  # no `Exception`, which would be retried or answered with a digest
        if key in self._saved:
            turn.release()
            return self._saved[key]
        return None

    def release(self, key: str) -> None:
        self._turns[key].release()

    def save(self, saved: _Saved) -> None:
        with self._lock:
            self._saved[saved.key] = saved
            self.paid.append(saved.reply)
            if self._path:
                self._path.touch(0o600)  # the replies quote the conversation
                line = json.dumps(to_jsonable_python(saved.model_dump(), bytes_mode="base64", fallback=str))
                with self._path.open("a", encoding="utf-8") as file:
                    # The break comes first, so that a line which a crash cut short spoils no other.
                    file.write(f"\n{line}")


class _Cache(BaseCache, BaseCallbackHandler):
    """Connects one model to the replies. LangChain calls the callbacks and the cache in the caller's thread.

    The key is made in the callback. LangChain's own holds timestamps of earlier replies, and lacks an Ollama model's
    name and limits.
    """

    def __init__(self, replies: Replies, identity: str) -> None:
        self._replies, self._identity = replies, identity
        self._request = threading.local()

    def on_chat_model_start(self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        tools = (kwargs.get("invocation_params") or {}).get("tools")
        limit = (kwargs.get("metadata") or {}).get("ls_max_tokens")
        self._request.key = content_hash(self._identity, to_json([tools, limit]), *map(fingerprint, messages[0]))
        self._request.began = None

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        saved = self._replies.claim(self._request.key)
        if saved is None:
            self._request.began = time.time()
            return None
        reply = saved.reply.model_copy(deep=True)
        return [ChatGeneration(message=reply, generation_info={INTERVAL: (saved.began, saved.ended)})]

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Any]) -> None:
        request, generation = self._request, return_val[0]
        saved = _Saved(key=request.key, began=request.began, ended=time.time(), reply=generation.message.model_copy())
        generation.generation_info = {**(generation.generation_info or {}), INTERVAL: (saved.began, saved.ended)}
        self._replies.save(saved)
        self._release()

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        # LangChain gives a cached reply a usage that holds only a cost, where the first had none at all.
        reply = getattr(response.generations[0][0], "message", None)
        if isinstance(reply, AIMessage) and "input_tokens" not in (reply.usage_metadata or {}):
            reply.usage_metadata = None

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self._release()

    def clear(self, **kwargs: Any) -> None:
        raise NotImplementedError("Delete the file of replies instead.")

    def _release(self) -> None:
        if self._request.began is not None:
            self._request.began = None
            self._replies.release(self._request.key)
