"""Compaction for Pydantic AI."""

from lg_compact.adapters.extras import require_package

require_package("pydantic_ai", package="pydantic-ai-slim")

from lg_compact.adapters.pydantic_ai.capability import Compaction  # noqa: E402

__all__ = ["Compaction"]
