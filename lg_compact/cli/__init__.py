"""The `lg-compact` command. Nothing in this package is public but the command itself."""

from lg_compact.cli.app import main

__all__ = ["main"]
