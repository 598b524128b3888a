"""Making one message shorter without a model."""
