"""Compaction for other agent SDKs. Each subpackage needs the extra of its name, and exports one class: `Compaction`."""
