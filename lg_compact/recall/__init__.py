"""Searching and reading the original messages of one thread."""
