"""`lg-compact inspect`: what a stored thread's ledger has done to its view."""

from dataclasses import asdict
from difflib import get_close_matches
from typing import Any

from langchain_core.language_models import BaseChatModel

from lg_compact.cli import replay
from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import brief, counted, print_json, say, show_facts, show_table
from lg_compact.cli.threads import Checkpoints, StoredThread, read_thread
from lg_compact.cli.transcripts import Conversation


def find_thread(checkpoints: Checkpoints, thread_id: str) -> StoredThread:
    if thread_id not in checkpoints.threads:
        hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(thread_id, checkpoints.threads, n=1))
        raise CommandError(f"There is no thread {thread_id!r}.{hint} Leave out --thread to list them.")
    if not (thread := read_thread(checkpoints.saver, thread_id)).transcript:
        raise CommandError(f"Thread {thread_id!r} has nothing under `messages`. Leave out --thread to list the others.")
    return thread


def list_threads(checkpoints: Checkpoints, *, as_json: bool) -> None:
    if as_json:
        print_json({"version": replay.VERSION, "threads": list(checkpoints.threads)})
        return
    if checkpoints.threads:
        show_table(("Thread", "Checkpoints"), list(checkpoints.threads.items()))
    say(f"{counted(len(checkpoints.threads), 'thread')}, the newest first. Choose one with --thread.", "dim")


def play(
    thread: StoredThread, model: BaseChatModel | None, settings: dict[str, Any], *, required: bool
) -> replay.Replay | None:
    """Replay the thread, by default in the window of its last call."""
    settings = {**settings, "cache": None}  # the cache may live in the very file that is being read
    if (last := thread.ledger.last_call) and not (model or settings.get("window")):
        settings["window"] = last.usage.window
    if model or settings.get("window") or required:
        return replay.play(Conversation(thread.transcript.messages), model, settings)
    return None


def report(thread: StoredThread, played: replay.Replay | None, *, as_json: bool) -> None:
    if as_json:
        print_json({"version": replay.VERSION, "stored": _facts(thread), "replay": played and played.as_json()})
        return
    say("As stored", "bold underline")
    _show(thread)
    if played:
        say("\nReplayed, without the agent's system prompt and tools", "bold underline")
        replay.show(played)
    else:
        say("\nGive --window to see what compaction would do.", "dim")


def _facts(thread: StoredThread) -> dict[str, Any]:
    transcript, ledger = thread.transcript, thread.ledger
    in_view = transcript.refs[ledger.hidden(transcript).stop :]
    return {
        "messages": len(transcript),
        "hidden_messages": len(ledger.hidden(transcript)),
        "shortened_messages": sum(ledger.edit_of(ref).hides_content for ref in in_view),
        "summaries": [
            {
                "ref": transcript.span_ref(span),
                "messages": summary.count,
                "tokens": summary.tokens,
                "author": summary.author,
                "text": summary.text,
            }
            for summary, span in zip(ledger.summaries, ledger.spans(transcript), strict=False)
        ],
        "last_call": asdict(ledger.last_call.usage) if ledger.last_call else None,
    }


def _show(thread: StoredThread) -> None:
    stored, last = _facts(thread), thread.ledger.last_call
    messages = (
        f"{stored['messages']:,}: {stored['hidden_messages']:,} out of view, {stored['shortened_messages']:,} cut"
    )
    call = last and f"{last.usage.tokens:,} of {last.usage.window:,} tokens, to {last.usage.model}"
    show_facts([("Messages", messages), ("Last call", call or "unknown, since the thread has no ledger")])
    if summaries := stored["summaries"]:
        say()
        rows = [(s["ref"], s["messages"], s["tokens"], s["author"], brief(s["text"], 38)) for s in summaries]
        show_table(("Summary", "Messages", "Tokens", "By", "Begins"), rows)
