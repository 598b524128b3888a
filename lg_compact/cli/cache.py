"""`lg-compact cache`: list or clear the entries of a SQLite summary cache."""

from collections import defaultdict
from datetime import datetime
from pathlib import Path

from lg_compact.cli.errors import CommandError
from lg_compact.cli.terminal import say, show_table
from lg_compact.summaries.cache import Cache
from lg_compact.summaries.stores import CacheVersionError, Entry, SqliteStore


def open_cache(path: Path, ttl_seconds: float | None) -> Cache:
    """Open an existing cache file, or raise `CommandError`."""
    if not path.is_file():
        raise CommandError(f"There is no cache at {path}. Give the file that your `cache` setting names.")
    store = SqliteStore(path)
    try:
        store.get("", "")
    except CacheVersionError as error:
        raise CommandError(f"The cache at {path} cannot be used: {error}.") from None
    return Cache(store, ttl_seconds)


def show(cache: Cache) -> None:
    """Print the entries' counts and sizes, by scope and thread."""
    groups: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in cache.store.entries():
        groups[entry.scope, entry.thread].append(entry)
    rows = [
        (
            *owner,
            len(entries),
            sum(map(cache.is_expired, entries)),
            sum(len(entry.text) for entry in entries),
            f"{datetime.fromtimestamp(max(entry.created for entry in entries)):%Y-%m-%d %H:%M}",
        )
        for owner, entries in sorted(groups.items())
    ]
    if rows:
        show_table(("Scope", "Thread", "Entries", "Expired", "Characters", "Newest"), rows)
    else:
        say("The cache is empty.")
