"""A compaction: the rungs, and the order in which they are tried."""
