"""The compaction logic. It imports no LangGraph, network client or database, and reaches them through `Context`."""
