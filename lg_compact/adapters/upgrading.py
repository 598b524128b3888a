"""Find the ledgers that the adapters of earlier releases left in a cache.

Those were keyed by the content of a whole request. Release 0.1 also converted the items of hosted tools to text, so
such a ledger is found by converting them that way, and its refs and hashes are then updated.
"""

import json
import re
from collections.abc import Iterable
from itertools import islice

from langchain_core.messages import BaseMessage

from lg_compact.core.context import Archive
from lg_compact.core.history.ledger import Ledger, StoredLedger, UnreadableLedgerError
from lg_compact.core.history.transcript import Transcript, content_hash
from lg_compact.engine.ledgers import REPLIES_TO_LOOK_BACK, load_filed

_REF_OR_HASH = re.compile(r"(?:m[0-9a-f]{6}|[0-9a-f]{16})\b")


def find_earlier_ledger(
    archive: Archive, transcript: Transcript, v1_messages: Iterable[BaseMessage]
) -> StoredLedger | None:
    """Return the newest ledger that an earlier release cached for this conversation, or None.

    `v1_messages` is the same conversation as release 0.1 converted it.
    """
    stored = _newest_ledger(archive, transcript)
    if stored and stored.get("version") != 1:
        return stored
    # Look again even if one was found. It may be from before the first hosted tool's item, and so not the newest.
    earlier = Transcript.of(list(v1_messages))
    newest = _newest_ledger(archive, earlier)
    return _with_current_refs(newest, earlier, transcript) if newest else stored


def _newest_ledger(archive: Archive, transcript: Transcript) -> StoredLedger | None:
    """Return the ledger cached under the old key of this request, or else of the latest earlier one that has one."""
    replies = (position for position in reversed(transcript.round_starts) if transcript.roles[position] == "assistant")
    stops = (len(transcript), *islice(replies, REPLIES_TO_LOOK_BACK))
    keys = (content_hash("ledger", "1", "".join(transcript.fingerprints[transcript.start : stop])) for stop in stops)
    return next(filter(None, (load_filed(archive, key) for key in keys)), None)


def _with_current_refs(stored: StoredLedger, earlier: Transcript, transcript: Transcript) -> StoredLedger:
    """Return the ledger with the refs and hashes of `earlier` replaced by those of `transcript`.

    A ledger that cannot be read is returned unchanged.
    """
    try:
        ledger = Ledger.load(stored)
    except UnreadableLedgerError:  # `open_call` reports it
        return stored
    names = dict(zip(earlier.refs, transcript.refs, strict=True))
    names.update(zip(earlier.fingerprints, transcript.fingerprints, strict=True))
    for span in (*ledger.spans(earlier), ledger.hidden(earlier)):
        names[earlier.span_hash(span)] = transcript.span_hash(span)
    # As text, because the summaries and notes quote refs too.
    text = _REF_OR_HASH.sub(lambda name: names.get(name[0], name[0]), json.dumps(stored))
    renamed: StoredLedger = json.loads(text)
    return renamed
