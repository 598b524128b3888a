"""Compaction for the Claude Agent SDK."""

from lg_compact.adapters.extras import require_package

require_package("claude_agent_sdk", package="claude-agent-sdk")

from lg_compact.adapters.claude_agent_sdk.hooks import Compaction  # noqa: E402

__all__ = ["Compaction"]
