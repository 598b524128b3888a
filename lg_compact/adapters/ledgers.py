"""Keeping ledgers in the cache, for SDKs whose history has no place for one.

A ledger is filed under the content of the request that it was made for. A conversation finds its own by the request
before, so it needs no id, a fork starts from the ledger that it shares, and nobody finds one without holding its text.
"""

import json
from itertools import islice

from lg_compact.core.context import Archive
from lg_compact.core.history.ledger import StoredLedger
from lg_compact.core.history.transcript import Transcript, content_hash

VERSION = 1

# These are most of a ledger and change only at a compaction, so they are stored once.
_BULKY = ("summaries", "notes")
_REQUESTS_TO_LOOK_BACK = 16


def find_ledger(archive: Archive, transcript: Transcript) -> StoredLedger | None:
    replies = (position for position in reversed(transcript.round_starts) if transcript.roles[position] == "assistant")
    for stop in (len(transcript), *islice(replies, _REQUESTS_TO_LOOK_BACK)):
        entry = archive.get(_key(transcript, stop))
        if entry:
            stored = json.loads(entry)
            bulk = archive.get(stored.pop("bulk", ""))
            return {**stored, **json.loads(bulk)} if bulk else None
    return None


def file_ledger(archive: Archive, transcript: Transcript, ledger: StoredLedger) -> None:
    bulk = json.dumps({name: ledger[name] for name in _BULKY if name in ledger})
    key = content_hash("ledger bulk", bulk)
    if archive.get(key) is None:
        archive.put(key, bulk)
    rest = {name: value for name, value in ledger.items() if name not in _BULKY}
    archive.put(_key(transcript, len(transcript)), json.dumps({**rest, "bulk": key}))


def _key(transcript: Transcript, stop: int) -> str:
    # Without the system prompt, which may be written anew for each run.
    return content_hash("ledger", str(VERSION), "".join(transcript.fingerprints[transcript.start : stop]))
