"""Asking a model for summaries, and remembering its answers."""
