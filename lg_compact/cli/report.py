"""A replay as one page that needs nothing else.

Message text reaches the page only as JSON, and the script sets it only as text. The page's policy runs that one script
and loads nothing.
"""

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from lg_compact.cli.errors import CommandError
from lg_compact.cli.replay import Replay, facts_of
from lg_compact.cli.terminal import err, say
from lg_compact.cli.views import readable
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.messages import encodable, speaker
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.core.view import view


def check_destination(path: Path | None, source: Path) -> None:
    """Before the replay, which a real summarizer makes slow and costly."""
    if path and path.exists() and source.exists() and path.samefile(source):
        raise CommandError(f"--html would overwrite {source}. Give the page another name.")
    if path and not path.parent.is_dir():
        raise CommandError(f"--html cannot be written, as there is no folder {path.parent}. Create it first.")


def write_report(path: Path, title: str, replay: Replay, stored: Ledger | None = None) -> None:
    """`stored` is the thread's own ledger, whose view the page offers beside those of the replay."""
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    template, style, script = (
        files("lg_compact.cli").joinpath("page", name).read_text("utf-8")
        for name in ("report.html.jinja", "report.css", "report.js")
    )
    page = environment.from_string(template).render(
        title=title,
        facts=facts_of(replay),
        warnings=replay.warnings,
        data=_data(replay, stored),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    path.write_text(encodable(page), "utf-8")
    say(f"Wrote {path}", "dim", console=err)


def _data(replay: Replay, stored: Ledger | None) -> dict[str, Any]:
    transcript, views, last = replay.transcript, replay.views, replay.calls[-1].usage
    stored_view = views.add(view(transcript, stored), stored.dump()) if stored and stored.last_call else None
    return {
        "window": last.window,
        "messages": [
            {"by": speaker(message), "ref": ref, "tokens": estimate_message(message), "text": readable(message)}
            for message, ref in zip(transcript.messages, transcript.refs, strict=True)
        ],
        "steps": [
            {
                "messages": call.messages,
                "tokens": call.usage.tokens,
                "whole": call.uncompacted,
                "before": call.compaction and call.compaction["tokens_before"],
                "view": call.view,
            }
            for call in replay.calls
        ],
        "stored": stored_view,
        "runs": views.runs,
        "texts": list(views.texts),
    }
