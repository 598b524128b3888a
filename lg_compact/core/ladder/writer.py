"""The third and fourth rungs for one range: a summary by the model, or else a digest by code.

Whatever it returns is smaller than what it replaces.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lg_compact.core.context import NO_SHORTER, Context, Summarizer, SummaryError, SummaryRequest, Written
from lg_compact.core.events import warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger, Placed, Summary
from lg_compact.core.history.messages import plain, without_inline_thinking
from lg_compact.core.ladder.chunks import Chunker
from lg_compact.core.ladder.provenance import archive_parts
from lg_compact.core.memory.digest import condense, digest

_NAME = re.compile(r"\w*[\d_]\w*")


@dataclass
class Progress:
    done: int = 0
    total: int = 0
    cache_hits: int = 0
    digests: int = 0


class SummaryWriter:
    """Writes the summaries of one compaction. With no summarizer, it writes digests."""

    def __init__(self, context: Context, ledger: Ledger, summarizer: Summarizer | None, progress: Progress) -> None:
        self.context, self.summarizer, self.progress = context, summarizer, progress
        self.chunker = Chunker(context, summarizer.capacity if summarizer else None)
        self._ledger = ledger
        self._reported: set[str] = set()

    def summarize(self, chunk: range) -> Flow[Placed]:
        began, replaced = time.monotonic(), self._replaced(chunk)
        outcome = yield from self._ask(self.chunker.assignment(chunk), replaced)
        if isinstance(outcome, Written):
            summary = self._summary(chunk, self._within(outcome.text, self.context.budget.summary), "model")
        else:
            tokens = min(self.context.budget.summary, replaced // 3)
            messages = [*map(without_inline_thinking, self.context.transcript.messages[chunk.start : chunk.stop])]
            text = self.context.scale.fit(digest(messages), tokens)[1]
            summary = self._summary(chunk, text, "digest").but(provisional=bool(outcome and outcome.outage))
        yield from self._progress(outcome, began)
        return chunk, summary

    def summarize_on_prompt(self, span: range, chunks: int, earlier: Sequence[Summary]) -> Flow[Placed | None]:
        """Summarize on top of the prompt that the model has just read, which a provider bills as cached."""
        context, began = self.context, time.monotonic()
        if not self.summarizer:
            return None
        tokens = min(chunks * context.budget.summary, context.budget.summaries // 2)
        written = yield from self.summarizer.write_on_prompt(
            context.last_prompt, context.transcript.messages[span.stop], tokens
        )
        if not written or context.scale.text(written.text) >= self._replaced(span):
            return None
        self.progress.total += 1
        yield from self._progress(written, began)
        text = self._without_echoes(written.text, span, earlier)
        return (span, self._summary(span, self._within(text, tokens), "model")) if text else None

    def drop(self, span: range) -> Placed:
        return span, self._summary(span, "", "none")

    def merge(self, group: Sequence[Placed], tokens: int) -> Flow[Placed]:
        """One summary for several, in at most `tokens`."""
        began, parts = time.monotonic(), [summary for _, summary in group]
        span, joined = range(group[0][0].start, group[-1][0].stop), "\n".join(p.text for p in parts if p.text)
        merged = parts[0].but(
            count=len(span),
            hash=self.context.transcript.span_hash(span),
            tokens=sum(part.tokens for part in parts),
            chunks=sum(part.chunks for part in parts),
            provisional=any(part.provisional for part in parts),
        )
        if joined:
            self.progress.total += 1
            outcome = yield from self._ask(
                self.chunker.consolidation(parts, span.stop), self.context.scale.text(joined)
            )
            if isinstance(outcome, Written):
                merged = merged.but(text=self._within(outcome.text, tokens), author="model")
            else:
                provisional = merged.provisional or bool(outcome and outcome.outage)
                merged = merged.but(
                    text=self._within(joined, tokens * 3 // 5), author="digest", provisional=provisional
                )
            yield from self._progress(outcome, began)
            archive_parts(self.context.archive, merged, parts)
        return span, merged

    def _ask(self, assignment: SummaryRequest, replaced: int) -> Flow[Written | SummaryError | None]:
        if not self.summarizer:
            return None
        try:
            written = yield from self.summarizer.write(assignment)
            if self.context.scale.text(written.text) < replaced:
                return written
            failure = SummaryError(NO_SHORTER, outage=False)
        except SummaryError as error:
            failure = error
        if str(failure) not in self._reported:
            self._reported.add(str(failure))
            yield from self.context.emit(
                warning("summarizer_failed", f"Using a digest made by code, because {failure}.")
            )
        return failure

    def _progress(self, outcome: Written | SummaryError | None, began: float) -> Flow[None]:
        progress = self.progress
        progress.done += 1
        progress.cache_hits += isinstance(outcome, Written) and outcome.cached
        progress.digests += not isinstance(outcome, Written)
        yield from self.context.emit(
            {
                "type": "lg_compact.progress",
                "done": progress.done,
                "total": progress.total,
                "cache_hits": progress.cache_hits,
                "seconds": round(time.monotonic() - began, 3),
            }
        )

    def _replaced(self, span: range) -> int:
        return self.context.guess(self._ledger, span)

    def _within(self, text: str, tokens: int) -> str:
        scale = self.context.scale
        return scale.fit(condense(text), tokens, len(text))[1] if scale.exceeds(text, tokens) else text

    def _without_echoes(self, text: str, span: range, earlier: Sequence[Summary]) -> str:
        """Drop lines copied from earlier summaries, where they name something that this range never mentions."""
        known = {line for summary in earlier for line in summary.text.splitlines()}
        source = "\n".join(map(plain, self.context.transcript.messages[span.start : span.stop]))
        lines = text.splitlines()
        return "\n".join(line for line in lines if line not in known or all(n in source for n in _NAME.findall(line)))

    def _summary(self, span: range, text: str, author: Literal["model", "digest", "none"]) -> Summary:
        transcript = self.context.transcript
        return Summary(
            first=transcript.identities[span.start],
            count=len(span),
            hash=transcript.span_hash(span),
            tokens=sum(map(self.context.scale.guess, transcript.messages[span.start : span.stop])),
            text=text,
            author=author,
        )
