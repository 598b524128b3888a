"""The counter for a model whose tokenizer is out of reach."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from lg_compact.core.counting import ToolSchema
from lg_compact.core.estimate import estimate_message, estimate_text
from lg_compact.core.messages import to_json


class Estimator:
    name = "estimate"
    exact = False

    def __init__(self, chars_per_token: float | None = None) -> None:
        self._scale = 1.0

    def count(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema] = ()) -> int:
        return round(self._scale * self._prior(messages, tools))

    def observe(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema], reported: int) -> None:
        self._scale = min(4.0, max(1.0, reported / max(1, self._prior(messages, tools))))

    def _prior(self, messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
        return sum(map(estimate_message, messages)) + sum(estimate_text(to_json(tool)) for tool in tools)
