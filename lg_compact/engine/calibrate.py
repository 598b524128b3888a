"""Learning from what the provider said of the last request."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.engine.call import Call
from lg_compact.models.replies import prompt_tokens


def calibrate(call: Call, last_view: Sequence[BaseMessage], reply: AIMessage) -> None:
    """Show the counter what the provider made of the request that this reply answers."""
    reported = prompt_tokens(reply)
    if reported:
        scale = call.context.scale
        scale.counter.observe([*scale.system, *last_view], scale.tools, reported - call.adjustments.overhead)
