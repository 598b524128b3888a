"""Asks a model for summaries, and caches its answers."""
