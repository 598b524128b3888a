"""The compaction logic. Nothing here imports LangGraph or touches a network, file or database."""
