"""Give a model files: as attachments, or through read-only tools that cannot leave one folder, even by a link."""

import base64
import mimetypes
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from lg_compact.cli.errors import CommandError
from lg_compact.core.history.messages import Attachment, Block, encodable
from lg_compact.core.quoting import quoted
from lg_compact.recall.documents import UnreadableAttachmentError, extract_text

_MAX_BYTES = 20_000_000
_LINES_PER_READ = 200
_MAX_RESULTS = 200
_OUTSIDE = "That path is hidden or outside the folder. Give one that list_files shows."
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def attachment(path: Path) -> Block:
    """Return a file as a content block. An image stays an image; a document becomes text, which every model takes.

    Raise `CommandError` if it is empty, too large or in an unreadable format.
    """
    mime_type = mimetypes.guess_type(path)[0]
    if mime_type in _IMAGE_TYPES:
        return {"type": "image", "base64": _read_base64(path), "mime_type": mime_type}
    return {"type": "text", "text": quoted("attachment", _read_document(path), name=path.name)}


class Folder:
    """Read-only tools over one folder. Hidden files, such as `.env`, count as outside it."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def tools(self) -> list[BaseTool]:
        """Return the tools that list, read and search the folder."""
        functions = (self.list_files, self.read_file, self.search_files)
        return [StructuredTool.from_function(function, handle_tool_error=True) for function in functions]

    def list_files(self, path: str = ".") -> str:
        """List a folder."""
        try:
            entries = sorted(filter(self._is_allowed, self._resolve_inside(path).iterdir()))
        except OSError as error:
            raise ToolException(f"{path}: {error.strerror}.") from None
        return _join_results(f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries)

    def read_file(self, path: str, first_line: int = 1) -> str:
        """Read a text, PDF, DOCX or XLSX file."""
        try:
            lines = _read_document(self._resolve_inside(path)).splitlines()
        except OSError as error:
            raise ToolException(f"{path}: {error.strerror}.") from None
        except CommandError as error:
            raise ToolException(str(error)) from None
        start = max(0, first_line - 1)
        stop = start + _LINES_PER_READ
        more = [f"[{len(lines):,} lines in all. Go on with first_line={stop + 1}.]"] if stop < len(lines) else []
        return "\n".join([*lines[start:stop], *more]) or f"The file has {len(lines):,} lines."

    def search_files(self, text: str) -> str:
        """Find the lines of text files that contain this text."""
        return _join_results(match for file in self.files() for match in self._matching_lines(file, text.casefold()))

    def files(self) -> Iterator[Path]:
        """Yield every file that the tools may read."""
        for folder, folders, names in os.walk(self._root):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            paths = filter(self._is_allowed, (Path(folder, name) for name in sorted(names)))
            yield from (path for path in paths if path.is_file() and path.stat().st_size <= _MAX_BYTES)

    def _matching_lines(self, file: Path, text: str) -> Iterator[str]:
        """Yield `path:line: text` for each line of a text file that contains the case-folded text."""
        if not os.access(file, os.R_OK):
            return
        content = file.read_text("utf-8", errors="replace")
        if "\0" in content:  # not a text file
            return
        for number, line in enumerate(content.splitlines(), 1):
            if text in line.casefold():
                yield f"{file.relative_to(self._root)}:{number}: {line.strip()[:200]}"

    def _is_allowed(self, path: Path) -> bool:
        """Tell whether a path exists, is inside the folder and is not hidden, once its links are followed."""
        try:
            return self._is_inside(_resolve_links(path))
        except (OSError, RecursionError):
            return False

    def _resolve_inside(self, path: str) -> Path:
        """Return the real path of a file in the folder, or raise `ToolException` for one outside it.

        A hidden or unresolvable path counts as outside. A missing one inside raises `FileNotFoundError`.
        """
        try:
            real = _resolve_links(self._root / path)
        except FileNotFoundError as error:
            # The answer must not reveal which files exist outside the folder.
            if self._is_inside(Path(error.filename)):
                raise
            raise ToolException(_OUTSIDE) from None
        except (OSError, ValueError, RecursionError):  # a loop, a character that no name has, or an endless chain
            raise ToolException(_OUTSIDE) from None
        if not self._is_inside(real):
            raise ToolException(_OUTSIDE)
        return real

    def _is_inside(self, real: Path) -> bool:
        """Tell whether a resolved path is under the folder, and not hidden."""
        if not real.is_relative_to(self._root):
            return False
        return not any(part.startswith(".") for part in real.relative_to(self._root).parts)


def _resolve_links(path: Path) -> Path:
    """Return the path with all links followed. Raise `OSError` if it is missing or loops."""
    # Without `strict`, resolving stops at a loop, and the links after it would be followed unchecked.
    return Path(os.path.realpath(path, strict=True))


def _join_results(lines: Iterable[str]) -> str:
    """Join the first lines into a tool's result, with a note if there are more or none."""
    shown = list(islice(lines, _MAX_RESULTS + 1))
    if len(shown) > _MAX_RESULTS:
        shown[-1] = f"[Only the first {_MAX_RESULTS} are shown.]"
    return encodable("\n".join(shown)) or "Nothing found."


def _read_base64(path: Path) -> str:
    """Return a file's bytes as base64. Raise `CommandError` if it is empty or too large."""
    if not 0 < path.stat().st_size <= _MAX_BYTES or not path.is_file():
        raise CommandError(f"{path.name} must be a file of 1 to {_MAX_BYTES:,} bytes.")
    return base64.b64encode(path.read_bytes()).decode()


def _read_document(path: Path) -> str:
    """Extract the text of a text, PDF, DOCX or XLSX file, or raise `CommandError`."""
    try:
        return extract_text(Attachment("file", name=path.name, base64=_read_base64(path)))
    except UnreadableAttachmentError as error:
        raise CommandError(f"{path.name} cannot be read: {error}.") from None
