"""Compaction: planning it, its steps from the mildest to the harshest, and writing the log."""
