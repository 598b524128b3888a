"""`lg-compact inspect`: show what a stored thread's ledger holds, and what its model was sent."""

from collections.abc import Iterator
from dataclasses import asdict
from difflib import get_close_matches
from itertools import chain
from typing import Any

from langchain_core.language_models import BaseChatModel

from lg_compact.cli import replay
from lg_compact.cli.errors import CommandError
from lg_compact.cli.recorded import Recorded, rebuild
from lg_compact.cli.terminal import Status, brief, counted, err, print_json, say, show_facts, show_table, show_warnings
from lg_compact.cli.threads import Checkpoints, ThreadState, read_history, read_thread
from lg_compact.cli.transcripts import Conversation

VERSION = 2
"""The version of the JSON output."""


def find_thread(checkpoints: Checkpoints, thread_id: str) -> ThreadState:
    """Read a thread's newest state, or raise `CommandError` with the names to try instead.

    A thread with no messages is an error too. Print a note if it has subgraphs and none was chosen.
    """
    if thread_id not in checkpoints.threads:
        nearest = get_close_matches(thread_id, checkpoints.threads, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise CommandError(f"There is no thread {thread_id!r}.{hint} Leave out --thread to list them.")
    namespaces, subgraphs = list(checkpoints.lineages(thread_id)), checkpoints.subgraphs(thread_id)
    choice = f"To read a subgraph, give --subgraph with one of: {', '.join(subgraphs)}." if subgraphs else ""
    if not namespaces:
        raise CommandError(f"Thread {thread_id!r} has no subgraph {checkpoints.subgraph!r}. {choice}".strip())
    thread = read_thread(checkpoints.saver, thread_id, namespaces[-1])
    if not thread.transcript:
        advice = choice or "Leave out --thread to list the others."
        raise CommandError(f"Thread {thread_id!r} has nothing under `messages`. {advice}")
    if choice and not checkpoints.subgraph:
        say(f"Note: {choice}", "yellow", console=err)
    return thread


def list_threads(checkpoints: Checkpoints, *, as_json: bool) -> None:
    """Print the checkpointer's threads, as a table or as JSON."""
    if as_json:
        print_json({"version": VERSION, "threads": list(checkpoints.threads)})
        return
    if checkpoints.threads:
        show_table(("Thread", "Checkpoints"), list(checkpoints.threads.items()))
    say(f"{counted(len(checkpoints.threads), 'thread')}, the newest first. Choose one with --thread.", "dim")


def rebuild_requests(checkpoints: Checkpoints, thread_id: str, thread: ThreadState) -> Recorded | None:
    """Rebuild the requests that the model was sent from the thread's checkpoints, and show a progress bar.

    Return None if the thread has no record of an answered call.
    """
    if not thread.ledger.last_call:
        return None
    lineages = checkpoints.lineages(thread_id)
    total = sum(map(len, lineages.values()))

    def history(status: Status) -> Iterator[ThreadState]:
        """Yield the thread at each of its checkpoints, and show the progress."""
        visits = (read_history(checkpoints.saver, thread_id, *lineage) for lineage in lineages.items())
        for done, state in enumerate(chain.from_iterable(visits), 1):
            status.progress("Reading", done, total, f"checkpoint {done:,} of {total:,}")
            yield state

    with Status(err) as status:
        recorded = rebuild(thread, history(status))
    return recorded if recorded.steps else None


def play(
    thread: ThreadState, model: BaseChatModel | None, settings: dict[str, Any], *, required: bool
) -> replay.Replay | None:
    """Replay the thread without a cache, by default in the model's window or else its last call's.

    With no window, return None, or raise `CommandError` if `required`.
    """
    settings = {**settings, "cache": None}  # the cache may live in the very file that is being read
    last = thread.ledger.last_call
    if last and not (model or settings.get("window")):
        settings["window"] = last.usage.window
    if model or settings.get("window") or required:
        return replay.play(Conversation(thread.transcript.messages), model, settings)
    return None


def as_json(thread: ThreadState, sent: Recorded | None, played: replay.Replay | None) -> dict[str, Any]:
    """Return the output of `inspect --json`: the stored state, the real requests and the replay."""
    return {
        "version": VERSION,
        "stored": _stored_state(thread),
        "sent": sent and sent.as_json(),
        "replay": played and played.as_json(),
    }


def show(thread: ThreadState, sent: Recorded | None, played: replay.Replay | None) -> None:
    """Print the thread's stored state, its real requests if they are known, and the replay if there is one."""
    say("As stored", "bold underline")
    _show_stored(thread)
    say(f"\n{Recorded.label}", "bold underline")
    if sent:
        say(sent.caveat, "dim")
        show_facts(sent.facts())
        show_warnings(sent.warnings)
    else:
        say("Unknown, since no checkpoint has a record of a model call.")
    if played:
        say(f"\n{played.label}, without the agent's system prompt and tools", "bold underline")
        say(played.caveat, "dim")
        replay.show(played)
    elif not sent:
        say("Give --window to see what compaction would do.", "dim")


def _stored_state(thread: ThreadState) -> dict[str, Any]:
    """Describe the thread's messages, summaries and last call as JSON."""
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
            for span, summary in ledger.placed(transcript)
        ],
        "last_call": asdict(ledger.last_call.usage) if ledger.last_call else None,
    }


def _show_stored(thread: ThreadState) -> None:
    """Print the thread's message counts, last call and summaries."""
    stored, last = _stored_state(thread), thread.ledger.last_call
    messages = (
        f"{stored['messages']:,}: {stored['hidden_messages']:,} out of view, {stored['shortened_messages']:,} cut"
    )
    call = last and f"{last.usage.tokens:,} of {last.usage.window:,} tokens, to {last.usage.model}"
    show_facts([("Messages", messages), ("Last call", call or "unknown, since the thread has no ledger")])
    summaries = stored["summaries"]
    if summaries:
        say()
        rows = [
            (each["ref"], each["messages"], each["tokens"], each["author"], brief(each["text"], 38))
            for each in summaries
        ]
        show_table(("Summary", "Messages", "Tokens", "By", "Begins"), rows)
