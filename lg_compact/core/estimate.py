"""A token estimate that follows from the text alone.

It plans cuts, so it must never change while a process runs. Counters decide whether a request fits.
"""

import re

from langchain_core.messages import BaseMessage

from lg_compact.core.messages import attachments_of, plain, reasoning_of

_PIECE = re.compile(r"[a-z]{1,6}|[A-Z][a-z]{0,5}|\s{2,}|\n|\S")


def estimate_text(text: str) -> int:
    sample = text[:100_000]
    return len(_PIECE.findall(sample)) * len(text) // max(1, len(sample))


def estimate_message(message: BaseMessage) -> int:
    return (
        5 + estimate_text(plain(message)) + estimate_text(reasoning_of(message)) + 1000 * len(attachments_of(message))
    )
