"""Handles a model call that is not the thread's, such as a guard's or a tool's own."""

from lg_compact.core.flow import Flow
from lg_compact.core.settings import SMALLEST_WINDOW
from lg_compact.core.tokens.sizer import estimated
from lg_compact.engine.engine import Engine
from lg_compact.engine.exchange import Exchange
from lg_compact.engine.intercept import Answer, ModelCall, Transmit
from lg_compact.engine.limits import reserved_for_reply, sizer_for
from lg_compact.engine.reporting import Stream
from lg_compact.engine.request import Request
from lg_compact.graph.langgraph_internals import graph_path
from lg_compact.providers.backend import Backend
from lg_compact.providers.schemas import tools_in


def is_one_text(call: ModelCall) -> bool:
    """Tell whether a call has at most one message after its system prompt.

    Such a call is never cut, since no tool could bring the rest back.
    """
    return len(call.conversation) <= 1


def answer_other(engine: Engine, call: ModelCall, transmit: Transmit, stream: Stream | None) -> Flow[Answer]:
    """Send a model call that is not the thread's own, such as a guard's, and return its answer.

    It goes unchanged unless it is a conversation that cannot fit, which is compacted with a ledger of its own.
    """
    backend = engine.backends.of(call.model)
    if is_one_text(call) or not _is_too_large(engine, call, backend):
        try:
            return Answer((yield from transmit(call)))
        except Exception as error:
            overflow = backend.overflow_in(error, call.messages)
            if not overflow or is_one_text(call):
                raise
            backend.learn(overflow)
    known = Request(ledger_name=graph_path(call.config, "another conversation"), stream=stream)
    return (yield from Exchange(engine, call, known).answer(transmit))


def _is_too_large(engine: Engine, call: ModelCall, backend: Backend) -> bool:
    """Tell whether a call is known not to fit its model. A `window` that is one number covers only the agent's.

    It may block on the model's server, for its window and count.
    """
    has_agents_window = isinstance(engine.settings.window, int) and backend not in engine.agent_backends
    if has_agents_window or estimated(call.messages) < SMALLEST_WINDOW // 2:
        return False
    request = Request(messages=call.messages, tools=tools_in(call.options), config=call.config)
    lessons = engine.lessons(request, backend)
    window = lessons.window()
    limit = window.tokens - reserved_for_reply(engine.settings, window, backend)
    return sizer_for(request, lessons).count_request(call.messages) > limit
