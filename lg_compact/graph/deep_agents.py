"""Puts compaction in place of deepagents' summarizer. Nothing here imports deepagents."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, get_type_hints

from langchain.agents.middleware import AgentMiddleware
from typing_extensions import TypedDict

from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.graph.langgraph_internals import READS_DELTAS, WRITES_DELTAS
from lg_compact.graph.middleware import CompactionMiddleware
from lg_compact.graph.state import LEDGER_KEY, MESSAGES_KEY, CompactionState, DeltaState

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
    """Return keywords for `create_deep_agent` that replace its summarizer, in the agent and in its subagents.

    ```python
    agent = create_deep_agent(model, tools, **for_deepagents(subagents=[researcher]))
    ```

    Args:
        middleware: Your other middleware. The `CompactionMiddleware` is put after it.
        subagents: Your subagents. One that is already compiled, is remote or names a summarizer is left as it is.
        state_schema: Your state, if you have one. Let it extend `CompactionState` or `DeepAgentState`.
        settings: A `Settings` object.
        **keywords: Single settings, which override it. They hold for every agent, so give `window` as a table if
            their models differ.

    Raises:
        SettingsError: if a setting is unknown or out of range.
    """
    compaction = CompactionMiddleware(name=_BUILT_IN, settings=settings, **keywords)

    def with_our_middleware(subagent: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the subagent with compaction added, unless it is compiled, remote or has its own summarizer."""
        own = subagent.get("middleware", ())
        if {"runnable", "graph_id"} & subagent.keys() or any(other.name == _BUILT_IN for other in own):
            return subagent
        return {**subagent, "middleware": [*own, compaction]}

    return {
        "middleware": [*middleware, compaction],
        "subagents": [*map(with_our_middleware, subagents)],
        "state_schema": _with_deltas(state_schema),
    }


def _with_deltas(schema: type) -> type:
    """Return the schema with delta channels where `CompactionState`'s are plain, since deepagents stores deltas."""
    if WRITES_DELTAS or not READS_DELTAS:
        return schema
    fields = _annotations_of(schema)
    if fields.get(MESSAGES_KEY) != _annotations_of(CompactionState)[MESSAGES_KEY]:
        return schema
    deltas = {key: _annotations_of(DeltaState)[key] for key in (MESSAGES_KEY, LEDGER_KEY)}
    return TypedDict(schema.__name__, fields | deltas)  # type: ignore[operator, no-any-return]


def _annotations_of(schema: type) -> dict[str, Any]:
    return get_type_hints(schema, include_extras=True)
