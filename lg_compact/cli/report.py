"""Write a timeline as one self-contained HTML page.

Message text reaches the page only as JSON, and the script sets it only as text. The page's policy runs that one script
and loads nothing.
"""

import base64
import hashlib
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from lg_compact.cli.errors import CommandError
from lg_compact.cli.options import LONGEST_PHRASE
from lg_compact.cli.phrases import Trace
from lg_compact.cli.terminal import err, say
from lg_compact.cli.timeline import Step, Timeline
from lg_compact.cli.views import numbered
from lg_compact.core.history.messages import encodable
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.view import view

_SCRIPTS = ("data.js", "elements.js", "phrases.js", "chart.js", "pane.js", "messages.js", "search.js", "main.js")
"""Joined into one script, since a file cannot import from itself. Each uses only those before it, and `go`."""
_OWNER_ONLY = 0o600


def check_destination(path: Path | None, source: Path) -> None:
    """Raise `CommandError` if the `--html` path would overwrite `source`, or its folder is missing."""
    if path and path.exists() and source.exists() and path.samefile(source):
        raise CommandError(f"--html would overwrite {source}. Give the page another name.")
    if path and not path.parent.is_dir():
        raise CommandError(f"--html cannot be written, as there is no folder {path.parent}. Create it first.")


def write_report(path: Path, title: str, timeline: Timeline, found: Trace | None = None) -> None:
    """Write the report for its owner alone to read, and print its path. With `found`, it opens on that search."""
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    script = "\n".join(map(_read_page_file, _SCRIPTS))
    page = environment.from_string(_read_page_file("report.html.jinja")).render(
        title=title,
        timeline=timeline,
        longest_phrase=LONGEST_PHRASE,
        data=_page_data(timeline, found),
        style=_read_page_file("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_private(path, page)
    say(f"Wrote {path}", "dim", console=err)


def write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read, since the conversation in it may have come from a private place."""
    path.touch(_OWNER_ONLY)
    if path.is_file():  # not a device such as /dev/stdout
        path.chmod(_OWNER_ONLY)
    path.write_text(encodable(text), "utf-8")


def _read_page_file(name: str) -> str:
    """Return the text of one of the report's templates, scripts or style sheets."""
    return files("lg_compact.cli").joinpath("page", name).read_text("utf-8")


def _page_data(timeline: Timeline, found: Trace | None) -> dict[str, Any]:
    """Add the view after the last call to `timeline.views`, and return the JSON that page/data.js reads."""
    views = timeline.views
    transcript = Transcript.of(numbered(timeline.transcript.messages))
    end = views.add(transcript, timeline.ledger, view(transcript, timeline.ledger))
    return {
        "messages": views.originals,
        "transcripts": views.transcripts,
        "runs": views.runs,
        "texts": views.texts,
        "steps": list(map(_step_as_json, timeline.steps)),
        "end": asdict(end),
        "hasRecall": bool(timeline.ledger.recall_tool),
        "found": found and {"phrase": found.phrase, "recall": found.recall},
    }


def _step_as_json(step: Step) -> dict[str, Any]:
    return {
        **asdict(step.frame),
        "tokens": step.usage.tokens,
        "whole": step.uncompacted,
        "fixed": step.fixed,
        "limit": step.limit,
        "window": step.usage.window,
        "compacted": step.compacted,
        "before": step.tokens_before,
        "doubtful": step.doubtful,
    }
