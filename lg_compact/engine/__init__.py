"""Connects the core to real models, caches and hooks. Every entry point and adapter goes through it."""
