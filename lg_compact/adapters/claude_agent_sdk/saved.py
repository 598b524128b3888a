"""Read tool results so large that the CLI saved them to a file before any hook ran."""

import re
from pathlib import Path
from typing import Any

PREVIEW_CHARS = 1800
"""Of a saved result, the CLI shows Claude the first 2 KB."""

_MCP_NOTICE = re.compile(r"exceeds maximum allowed tokens\. Output has been saved to (.+)\.$", re.MULTILINE)


def read_saved_result(response: Any, transcript_path: str | None) -> str | None:
    """Return the text of a result that the CLI saved, or None for any other result.

    Without the path of the session's transcript no file is read, and only what the result itself holds is returned.
    """
    if isinstance(response, str) and (notice := _MCP_NOTICE.search(response)):
        return _read_result_file(notice[1], transcript_path)
    if isinstance(response, dict) and response.get("persistedOutputPath") and not response.get("isImage"):
        return _read_result_file(response["persistedOutputPath"], transcript_path) or response.get("stdout")
    return None


def _read_result_file(name: str, transcript_path: str | None) -> str | None:
    """Read a file in the session's `tool-results` folder. Return None if it is elsewhere or unreadable."""
    if not transcript_path:
        return None
    try:
        path = Path(name).resolve()
        folder = Path(transcript_path).with_suffix("") / "tool-results"
        # A tool can write such a notice itself, and name any file.
        return path.read_text("utf-8", errors="replace") if path.is_relative_to(folder.resolve()) else None
    except (OSError, ValueError):
        return None


def with_preview(response: Any, preview: str) -> Any:
    """Return a saved result with our preview of it. The CLI's own pointer to the file stays."""
    return f"{preview}\n\n{response}" if isinstance(response, str) else {**response, "stdout": preview}
