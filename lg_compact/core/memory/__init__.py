"""The parts of memory that code writes: digests, the index, the user's words and the working set."""
