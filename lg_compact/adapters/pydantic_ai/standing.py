"""Find the parts that must be sent even after their messages leave the view.

Pydantic AI works out an agent's current instructions, settings and tools from them.
"""

from collections.abc import Sequence

from pydantic_ai.messages import (
    CapabilityLoadDeltaPart,
    InstructionBaselinePart,
    InstructionDeltaPart,
    LoadCapabilityCallPart,
    LoadCapabilityReturnPart,
    ModelMessage,
    ModelRequestPart,
    ModelSettingsDeltaPart,
    NativeToolSearchReturnPart,
    SystemPromptPart,
    ToolAvailabilityDeltaPart,
    ToolSearchReturnPart,
)

AGENT_CHANGE_KINDS = frozenset(
    {
        "instruction-baseline",
        "instruction-delta",
        "tool-availability-delta",
        "capability-load-delta",
        "model-settings-delta",
    }
)
"""The kinds of part that record a change to the agent, and are no turn of the conversation."""


def standing_parts(history: Sequence[ModelMessage]) -> list[ModelRequestPart]:
    """Return the parts that record the instructions, settings, capabilities and tools now in force."""
    standing: dict[object, ModelRequestPart] = {}
    capability_by_call: dict[str, str | None] = {}

    def record(key: object, part: ModelRequestPart) -> None:
        """Keep `part` as the newest one, in place of any earlier part with the same key."""
        standing.pop(key, None)
        standing[key] = part

    for part in (part for message in history for part in message.parts):
        if isinstance(part, InstructionBaselinePart):
            record("baseline", part)
        elif isinstance(part, InstructionDeltaPart):
            record(("instruction", str(part.id)), part)
        elif isinstance(part, SystemPromptPart) and part.context_id:
            record(part.context_id, part)
        elif isinstance(part, ModelSettingsDeltaPart):
            record(("settings", part.top_level), part)
        elif isinstance(part, CapabilityLoadDeltaPart | ToolAvailabilityDeltaPart):
            record(id(part), part)
        elif isinstance(part, LoadCapabilityCallPart):
            capability_by_call[part.tool_call_id] = part.capability_id
        elif isinstance(part, LoadCapabilityReturnPart):
            loaded = capability_by_call.get(part.tool_call_id)
            if part.outcome == "success" and loaded:
                record(id(part), CapabilityLoadDeltaPart(loaded=[loaded]))
        elif isinstance(part, ToolSearchReturnPart | NativeToolSearchReturnPart) and part.discovered_tools:
            names = [tool["name"] for tool in part.discovered_tools]
            record(tuple(names), ToolAvailabilityDeltaPart(tools_added=names))
    return list(standing.values())
