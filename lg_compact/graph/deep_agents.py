"""Compaction in place of deepagents' summarizer. Nothing here imports deepagents."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware

from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.graph.middleware import CompactionMiddleware
from lg_compact.graph.state import CompactionState

# deepagents swaps a built-in middleware for one of the same name.
_BUILT_IN = "SummarizationMiddleware"


def for_deepagents(
    *,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    subagents: Sequence[Mapping[str, Any]] = (),
    state_schema: type = CompactionState,
    settings: Settings | None = None,
    **keywords: Unpack[SettingsKeywords],
) -> dict[str, Any]:
    """Keywords for `create_deep_agent` that replace its summarizer, in the agent and in its subagents.

    ```python
    agent = create_deep_agent(model, tools, **for_deepagents(subagents=[researcher]))
    ```

    Args:
        middleware: Your other middleware. The `CompactionMiddleware` is put after it.
        subagents: Your subagents. One that is already compiled, is remote or names a summarizer is left as it is.
        state_schema: Your state, if you have one. Let it extend `CompactionState`.
        settings: A `Settings` object.
        **keywords: Single settings, which override it. They hold for every agent, so give `window` as a table if
            their models differ.
    """
    compaction = CompactionMiddleware(name=_BUILT_IN, settings=settings, **keywords)

    def equipped(subagent: Mapping[str, Any]) -> Mapping[str, Any]:
        own = subagent.get("middleware", ())
        if {"runnable", "graph_id"} & subagent.keys() or any(other.name == _BUILT_IN for other in own):
            return subagent
        return {**subagent, "middleware": [*own, compaction]}

    return {
        "middleware": [*middleware, compaction],
        "subagents": [*map(equipped, subagents)],
        "state_schema": state_schema,
    }
