"""Self-hosted servers, which can be asked for the window in force and for exact counts."""
