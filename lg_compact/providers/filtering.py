"""What later middleware does to a request's tools. One that it takes out or defers costs no tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from lg_compact.core.tokens.counting import ResponseSchema, ToolSchema


@dataclass(frozen=True)
class Filtering:
    withheld: frozenset[str] = frozenset()
    deferred: frozenset[str] = frozenset()
    presumed: bool = False
    """Whether this is only hoped for, until a request is seen to leave."""

    @classmethod
    def between(cls, ours: Sequence[ToolSchema], bound: Sequence[ToolSchema]) -> Self:
        """From the tools that we passed on, and those that reached the model, in its provider's format."""
        deferred = {name_of(tool) for tool in bound if _definition(tool).get("defer_loading")}
        return cls(_filterable(ours) - set(map(name_of, bound)), _filterable(ours) & deferred)

    @classmethod
    def at_best(cls, ours: Sequence[ToolSchema]) -> Self:
        return cls(_filterable(ours), presumed=True)

    def apply(self, tools: Sequence[ToolSchema]) -> list[ToolSchema]:
        passed = (tool for tool in tools if name_of(tool) not in self.withheld)
        return [as_deferred(tool) if name_of(tool) in self.deferred else tool for tool in passed]


def name_of(tool: ToolSchema) -> str:
    """Empty for a built-in tool that has none."""
    return str(_definition(tool).get("name") or "")


def as_deferred(tool: ToolSchema) -> ToolSchema:
    return {**tool, "defer_loading": True}


def tools_in(parameters: dict[str, Any]) -> list[ToolSchema] | None:
    """The tools among a model's invocation parameters, or None if they are not to be found there."""
    bound = parameters.get("tools")
    if not isinstance(bound, list) or not all(isinstance(tool, dict) for tool in bound):
        return None
    # Gemini has all functions in one tool.
    return [each for tool in bound for each in tool.get("function_declarations") or [tool]]


def _definition(tool: ToolSchema) -> ToolSchema:
    return {**tool, **(tool.get("function") or tool.get("toolSpec") or {})}


def _filterable(tools: Sequence[ToolSchema]) -> frozenset[str]:
    return frozenset(name_of(tool) for tool in tools if "function" in tool and not isinstance(tool, ResponseSchema))
