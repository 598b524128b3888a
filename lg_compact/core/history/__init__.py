"""The conversation as it was stored, and the ledger that says how it is shown."""
