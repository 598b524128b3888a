"""Measures requests with one model's counter. Cuts are planned with estimates, and checked with the counter."""

from collections.abc import Callable, Sequence
from functools import cached_property

from langchain_core.messages import BaseMessage, HumanMessage

from lg_compact.core.history.memo import per_message
from lg_compact.core.history.messages import is_provider_compaction, plain, role_of
from lg_compact.core.history.partners import without_program_results
from lg_compact.core.tokens.counting import Counter, ToolSchema
from lg_compact.core.tokens.estimate import estimate_message, estimate_text

_MAX_CHARS_PER_TOKEN = 12  # no ordinary text packs more tightly, so a longer one need not be counted
_WORST_UNDERESTIMATE = 3  # a small vocabulary on a rare script
_FAR_TOO_LARGE = 4  # times the limit: past any error of the estimate

_estimate = per_message(estimate_message)


def estimated(messages: Sequence[BaseMessage]) -> int:
    """Return the messages' tokens by the fixed estimate, which calibration never changes."""
    return sum(map(_estimate, messages))


def as_read(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """Return only the messages that the provider's model reads, for counting.

    That leaves out the results of the provider's server-side programs, and all before its own compaction block.
    """
    messages = without_program_results(messages)
    for index in reversed(range(len(messages))):
        content = messages[index].content
        if isinstance(content, list) and any(map(is_provider_compaction, content)):
            return [*(message for message in messages[:index] if role_of(message) == "system"), *messages[index:]]
    return messages


class Sizer:
    """Sizes requests that share a system prompt and tools."""

    def __init__(self, counter: Counter, system: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> None:
        self.counter, self.system, self.tools = counter, system, tools
        self.ratio = 1.0
        """Counted tokens for each estimated one, in the view that was measured last."""

    def count_request(self, view: Sequence[BaseMessage]) -> int:
        """Count a request made of the system prompt, the tools and this view."""
        return self.counter.count(as_read([*self.system, *view]), self.tools)

    def observe(self, view: Sequence[BaseMessage], reported: int, *, certain: bool = False) -> None:
        """Calibrate the counter with the provider's count of this view."""
        self.counter.observe(as_read([*self.system, *view]), self.tools, reported, certain=certain)

    def count_fixed(self, leading: Sequence[BaseMessage]) -> int:
        """Count a request with only the system prompt, the tools, `leading` and an empty user turn."""
        return self.count_request([*leading, HumanMessage("")])

    def count_view(self, view: Sequence[BaseMessage], limit: int, fixed: int) -> int:
        """Count a request with this view. One far past `limit` is extrapolated from a sample, plus `fixed` tokens.

        It also updates `ratio`, by which `estimate` scales.
        """
        view = as_read(view)
        rough = max(1, estimated(view))
        if rough > _FAR_TOO_LARGE * limit:
            sample = _newest_text(view, _MAX_CHARS_PER_TOKEN * limit)
            counted = self.count_text(sample)
            if counted > limit:
                self.ratio = counted / max(1, estimate_text(sample))
                return fixed + max(counted, int(rough * self.ratio))
        tokens = self.count_request(view)
        self.ratio = max(1, tokens - fixed) / rough
        return tokens

    def count_text(self, text: str) -> int:
        """Count a text's tokens, without those that frame a message."""
        return max(0, self.counter.count([HumanMessage(text)], ()) - self._framing) if text else 0

    @cached_property
    def _framing(self) -> int:
        """The tokens of a request that has one empty user message."""
        return self.counter.count([HumanMessage("")], ())

    def estimate(self, message: BaseMessage) -> int:
        """Estimate a message's tokens, scaled by the last real count."""
        return round(_estimate(message) * self.ratio)

    def exceeds(self, text: str, tokens: int) -> bool:
        """Return whether the text is over `tokens`, asking the counter only where that is in doubt."""
        if estimate_text(text) * _WORST_UNDERESTIMATE <= tokens:
            return False
        probe = text[: _MAX_CHARS_PER_TOKEN * (tokens + 1)]
        return self.count_text(probe) > tokens or (len(probe) < len(text) and self.count_text(text) > tokens)

    def fit(self, render: Callable[[int], str], tokens: int, longest: int | None = None) -> tuple[int, str]:
        """Find about the most characters for which `render` stays within `tokens`. Returns them and its text."""
        chars = max(0, _MAX_CHARS_PER_TOKEN * tokens)
        chars = chars if longest is None else min(chars, longest)
        while True:
            text = render(chars)
            size = self.count_text(text) if chars else 0
            if chars == 0 or size <= tokens:
                return chars, text
            chars = int(0.97 * min(chars, len(text)) * tokens / size)


def _newest_text(view: Sequence[BaseMessage], chars: int) -> str:
    """Return about `chars` characters of the newest messages."""
    parts = []
    for message in reversed(view):
        parts.append(plain(message)[:chars])
        chars -= len(parts[-1])
        if chars <= 0:
            break
    return "\n".join(parts)
