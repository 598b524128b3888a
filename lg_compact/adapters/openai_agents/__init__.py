"""Compaction for the OpenAI Agents SDK."""

from lg_compact.adapters.extras import require_package

require_package("agents", package="openai-agents")

from lg_compact.adapters.openai_agents.input_filter import Compaction  # noqa: E402

__all__ = ["Compaction"]
