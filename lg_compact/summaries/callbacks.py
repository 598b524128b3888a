"""Keeps our own model calls out of an app's streams, and in its traces."""

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, Callbacks
from langchain_core.runnables import ensure_config


def callbacks_without_streams() -> Callbacks:
    """Return the current run's callbacks without those behind `astream_events`, `astream_log` and `stream`.

    A front end shows whatever those deliver, and most ignore tags. Tracers and usage counters stay.
    """
    callbacks = ensure_config().get("callbacks")
    if not isinstance(callbacks, BaseCallbackManager):
        return callbacks and _without_streams(callbacks)
    manager = callbacks.copy()
    manager.handlers = _without_streams(manager.handlers)
    manager.inheritable_handlers = _without_streams(manager.inheritable_handlers)
    return manager


def _without_streams(handlers: list[BaseCallbackHandler]) -> list[BaseCallbackHandler]:
    """Return the handlers except those that feed a stream."""
    # LangChain itself knows a streaming handler by this method.
    return [handler for handler in handlers if not hasattr(handler, "tap_output_aiter")]
