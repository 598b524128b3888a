"""Learns from the size that the provider reported for a request."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.tokens.sizer import as_read, estimated
from lg_compact.engine.call import Call
from lg_compact.engine.limits import sizer_for
from lg_compact.providers.replies import prompt_tokens
from lg_compact.providers.truncation import Truncation


def calibrate(call: Call, view: Sequence[BaseMessage], reply: AIMessage) -> None:
    """Calibrate the token counter from the prompt size that the reply reports, and watch for silent truncation.

    Truncation queues a warning, and may lower the limit. The thread counts as calibrated even if no size is reported.
    """
    call.lessons.is_calibrated = True
    reported = prompt_tokens(reply)
    if not reported:
        return
    sizer_for(call.request, call.lessons).observe(view, reported)
    # A server that we know tells its window, and so gives a cut away at once.
    if not call.backend.self_hosted:
        truncation = call.lessons.truncation.add(estimated(as_read(view)), reported)
        if truncation:
            _report_truncation(call, truncation)


def _report_truncation(call: Call, truncation: Truncation) -> None:
    """Warn that the provider seems to truncate prompts, and lower the limit if it was reached."""
    message = (
        f"The provider keeps reporting {truncation.tokens:,} tokens while the prompt grows, so it seems to cut it. "
    )
    if truncation.reached:
        call.lessons.learn_silent_limit(truncation.tokens)
        message += "The view is kept below that size for now. "
    call.warn("silent_cut", message + "Set `window` to what the provider really reads.")
