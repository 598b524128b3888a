"""Taking over the ledger of a conversation that release 0.1 read in another way.

That release read the items of hosted tools as text. A ledger is filed under the content of its messages and names them
by it, so such a conversation's ledger is found by that reading, and given today's names.
"""

import json
import re
from collections.abc import Iterable

from langchain_core.messages import BaseMessage

from lg_compact.adapters.ledgers import find_ledger
from lg_compact.core.context import Archive
from lg_compact.core.history.ledger import Ledger, StoredLedger, UnreadableLedgerError
from lg_compact.core.history.transcript import Transcript

_REF_OR_HASH = re.compile(r"(?:m[0-9a-f]{6}|[0-9a-f]{16})\b")


def find_or_upgrade(archive: Archive, transcript: Transcript, as_in_v1: Iterable[BaseMessage]) -> StoredLedger | None:
    """`as_in_v1` is the earlier reading of the same messages. It is consumed only until today's ledger is filed."""
    stored = find_ledger(archive, transcript)
    if stored and stored.get("version") != 1:
        return stored
    # Even if one was found: it may be of a request before the first hosted item, and so not the newest.
    earlier = Transcript.of(list(as_in_v1))
    newest = find_ledger(archive, earlier)
    return _renamed(newest, earlier, transcript) if newest else stored


def _renamed(stored: StoredLedger, earlier: Transcript, transcript: Transcript) -> StoredLedger:
    try:
        ledger = Ledger.load(stored)
    except UnreadableLedgerError:  # opening the call says so
        return stored
    names = dict(zip(earlier.refs, transcript.refs, strict=True))
    names.update(zip(earlier.fingerprints, transcript.fingerprints, strict=True))
    for span in (*ledger.spans(earlier), ledger.hidden(earlier)):
        names[earlier.span_hash(span)] = transcript.span_hash(span)
    # As text, because the summaries and notes quote refs too.
    text = _REF_OR_HASH.sub(lambda name: names.get(name[0], name[0]), json.dumps(stored))
    renamed: StoredLedger = json.loads(text)
    return renamed
