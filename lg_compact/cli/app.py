"""Define the commands and their options. Each command's work is in a module of its own."""

import logging
import sys
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from lg_compact import __version__
from lg_compact.cli import cache, demo, evaluation, inspection, options, phrases, replay
from lg_compact.cli.chat import Chat
from lg_compact.cli.errors import EXPECTED, CommandError, explain
from lg_compact.cli.models import open_model, optional_model
from lg_compact.cli.options import chat_database, settings_from
from lg_compact.cli.report import check_destination, write_report
from lg_compact.cli.terminal import err, print_json, say
from lg_compact.cli.threads import open_checkpoints
from lg_compact.cli.transcripts import read_conversation
from lg_compact.summaries.cache import Cache

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None, no_args_is_help=True)
cache_app = typer.Typer(no_args_is_help=True, help="Show or clear a SQLite summary cache.")
app.add_typer(cache_app, name="cache")


def main(arguments: list[str] | None = None) -> None:
    """Run `lg-compact` with these arguments, or the process's own. An expected error exits with one line."""
    # Our own warnings arrive as events, and LangGraph's are about state keys that are not read here.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        app(arguments, prog_name="lg-compact")
    except EXPECTED as error:
        say(f"Error: {explain(error)}", "red", console=err)
        sys.exit(1)


def _print_version(asked: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if asked:
        say(__version__)
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """See what compaction does to a conversation. Start with: lg-compact demo"""


@app.command("demo")
def _demo(
    folder: Annotated[
        Path | None, typer.Argument(exists=True, file_okay=False, help="By default, Python's standard library.")
    ] = None,
    model: options.OptionalModel = None,
    base_url: options.BaseUrl = None,
    window: options.Window = None,
    characters: Annotated[
        int | None, typer.Option(min=1, help="How much to read. By default, several windows' worth.")
    ] = None,
    settings_file: options.SettingsFile = None,
) -> None:
    """Watch an agent read far more than its window holds. Needs no key."""
    settings = settings_from(settings_file, window)
    if not demo.run_demo(folder, optional_model(model, base_url, settings), characters, settings):
        raise typer.Exit(1)


@app.command("chat")
def _chat(
    model: options.Model,
    base_url: options.BaseUrl = None,
    window: options.Window = None,
    thread: Annotated[str | None, typer.Option("--thread", "-t", help="Resume this thread, or start it.")] = None,
    database: Annotated[Path | None, typer.Option("--db", help="The SQLite file for threads and summaries.")] = None,
    folder: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Let the model read and search this folder.")
    ] = None,
    attach: Annotated[list[Path] | None, typer.Option(help="Send this file with the first message.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    meter: Annotated[bool, typer.Option(help="Show how full the window is.")] = True,
    notices: Annotated[bool, typer.Option(help="Show compactions and tool calls.")] = True,
    settings_file: options.SettingsFile = None,
) -> None:
    """Chat with a model for as long as you like."""
    settings = settings_from(settings_file, window)
    Chat(
        model=open_model(model, base_url, settings),
        database=database or chat_database(),
        thread_id=thread or f"{datetime.now():%Y%m%d-%H%M%S}",
        settings=settings,
        system_prompt=system,
        folder=folder,
        meter=meter,
        notices=notices,
    ).run(attach or ())


@app.command("replay")
def _replay(
    file: Annotated[Path, typer.Argument(help="Messages, a request, a run or a log, as JSON or JSON Lines.")],
    window: options.Window = None,
    model: options.OptionalModel = None,
    base_url: options.BaseUrl = None,
    as_json: options.Json = False,
    html: options.Html = None,
    find: options.Find = None,
    settings_file: options.SettingsFile = None,
) -> None:
    """Show what compaction would have done to a saved transcript."""
    settings = settings_from(settings_file, window)
    check_destination(html, file)
    played = replay.play(read_conversation(file), optional_model(model, base_url, settings), settings)
    found = phrases.trace(played, find) if find else None
    if html:
        write_report(html, file.name, played, found)
    if as_json:
        _print_report_json(played.as_json(), found)
        return
    replay.show(played)
    if found:
        phrases.show(found, played)


@app.command("inspect")
def _inspect(
    source: Annotated[
        str | None, typer.Argument(help="A SQLite file or postgresql:// URL. By default, the chat's.")
    ] = None,
    thread: Annotated[str | None, typer.Option("--thread", "-t", help="Without it, the threads are listed.")] = None,
    subgraph: Annotated[str, typer.Option(help="Read the subgraph that runs in this node of the thread.")] = "",
    window: options.Window = None,
    model: options.OptionalModel = None,
    base_url: options.BaseUrl = None,
    as_json: options.Json = False,
    html: options.Html = None,
    find: options.Find = None,
    replaying: Annotated[
        bool, typer.Option("--replay", help="Replay it instead. Implied by --window, --model and --settings.")
    ] = False,
    settings_file: options.SettingsFile = None,
) -> None:
    """Show what a checkpointed thread's model was sent. Read-only."""
    settings, source = settings_from(settings_file, window), source or str(chat_database())
    if thread is None and (html or find or replaying or subgraph):
        raise CommandError("--html, --find, --replay and --subgraph are about one thread. Name it with --thread.")
    check_destination(html, Path(source).expanduser())
    with open_checkpoints(source) as checkpoints:
        if thread is None:
            inspection.list_threads(checkpoints, as_json=as_json)
            return
        chosen = replace(checkpoints, subgraph=subgraph)
        stored = inspection.find_thread(chosen, thread)
        sent = inspection.rebuild_requests(chosen, thread, stored)
    replaying = any((replaying, window, model, settings_file))
    played = None
    if replaying or not sent:
        summarizer = optional_model(model, base_url, settings)
        played = inspection.play(stored, summarizer, settings, required=any((html, find, replaying)))
    timeline = played or sent
    found = phrases.trace(timeline, find) if timeline and find else None
    if timeline and html:
        write_report(html, f"Thread {thread}", timeline, found)
    if as_json:
        _print_report_json(inspection.as_json(stored, sent, played), found)
        return
    inspection.show(stored, sent, played)
    if timeline and found:
        phrases.show(found, timeline)


app.command("eval")(evaluation.command)


def _print_report_json(report: dict[str, Any], found: phrases.Trace | None) -> None:
    """Print a report as JSON, with the result of `--find` if there is one."""
    print_json({**report, "found": asdict(found)} if found else report)


@cache_app.command("show")
def _show_cache(
    file: options.CacheFile = None, ttl: options.Ttl = None, settings_file: options.SettingsFile = None
) -> None:
    """List what the cache holds, by scope and thread."""
    cache.show(_open_cache(file, ttl, settings_file))


@cache_app.command("clear")
def _clear_cache(
    file: options.CacheFile = None,
    thread: Annotated[str | None, typer.Option("--thread", "-t", help="Only what this thread wrote.")] = None,
    scope: Annotated[str | None, typer.Option(help="Only this scope.")] = None,
    expired: Annotated[bool, typer.Option("--expired", help="Only what has expired.")] = False,
    ttl: options.Ttl = None,
    settings_file: options.SettingsFile = None,
) -> None:
    """Delete cached summaries. Threads are not touched."""
    opened = _open_cache(file, ttl, settings_file)
    if expired and opened.ttl_seconds is None:
        raise CommandError("Nothing expires without a time to live. Give --ttl, or the `cache_ttl_seconds` setting.")
    removed = opened.clear(thread_id=thread, scope=scope, expired_only=expired or ttl is not None)
    say(f"Removed {removed:,} {'entry' if removed == 1 else 'entries'}.")


def _open_cache(file: Path | None, ttl: float | None, settings_file: Path | None) -> Cache:
    """Open the cache in `file`, or else the one that the settings name, or else the chat's."""
    settings = settings_from(settings_file)
    path = Path(file or settings.get("cache") or chat_database()).expanduser()
    return cache.open_cache(path, settings.get("cache_ttl_seconds") if ttl is None else ttl)
