"""Writes one entry of the log: a summary by the model, or else a digest by code.

An entry is always smaller than what it replaces.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lg_compact.core.context import Context
from lg_compact.core.events import warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Author, Dependencies, Ledger, Placed, Summary, span_of
from lg_compact.core.history.messages import plain, without_inline_thinking
from lg_compact.core.ladder.chunks import Chunker
from lg_compact.core.ladder.provenance import archive_parts
from lg_compact.core.memory.digest import condense, digest
from lg_compact.core.memory.user_words import verdict_of
from lg_compact.core.summarizing import NO_SHORTER, Summarizer, SummaryError, SummaryRequest, Written

_NAME = re.compile(r"\w*[\d_]\w*")
# A digest quotes lines where a summary would say it in fewer words, so it gets more room.
_DIGEST_SHARE = 1 / 3
_MAX_FINISHED = 50

Outcome = Written | SummaryError | None
"""The result of asking for a summary. None where there is no summarizer to ask."""


@dataclass
class Progress:
    """The counts behind one compaction's progress events."""

    done: int = 0
    total: int = 0
    cache_hits: int = 0
    digests: int = 0


class SummaryWriter:
    """Writes the entries of one compaction. With no summarizer, it writes digests."""

    def __init__(
        self, context: Context, ledger: Ledger, summarizer: Summarizer | None, progress: Progress, focus: str = ""
    ) -> None:
        self.context, self.summarizer, self.progress = context, summarizer, progress
        self.chunker = Chunker(context, summarizer.capacity if summarizer else None, focus)
        self._ledger = ledger
        self._reported: set[str] = set()

    def summarize(self, chunk: range, earlier: Sequence[Placed] | None = None, noted: str = "") -> Flow[Placed]:
        """Write a chunk's log entry: the summarizer's, or a digest if there is none or it fails. Emit a progress event.

        With `earlier`, the log before the chunk, the summarizer also writes the state. It leaves out what `noted`
        already says.
        """
        began, outcome = time.monotonic(), None
        if self.summarizer:
            request = replace(self.request(chunk, earlier), noted=noted)
            outcome = yield from self._try_summarizer(self.summarizer, request, self.size_in_view(chunk))
        if isinstance(outcome, Written):
            summary = self.build_entry(chunk, outcome, self._dependencies(chunk, request, outcome), earlier)
        else:
            summary = self._write_digest(chunk, outcome)
        yield from self.report_progress(outcome, began)
        return chunk, summary

    def request(self, chunk: range, earlier: Sequence[Placed] | None) -> SummaryRequest:
        """Build a chunk's summary request. With `earlier`, it asks for the state too."""
        request = self.chunker.request(chunk)
        if earlier is None:
            return request
        corrections = [correction.text for _, correction in self._ledger.placed_corrections(self.context.transcript)]
        return self.chunker.with_state(request, chunk, earlier, corrections)

    def build_entry(
        self, span: range, written: Written, saw: Dependencies, earlier: Sequence[Placed] | None
    ) -> Summary:
        """Turn the summarizer's answer into an entry of the log, within its budgets.

        With `earlier`, the log before the span, it also holds the state and the verdict, and drops lines wrongly copied
        from that log.
        """
        budget = self.context.budget
        text = self._without_echoes(written.entry, span, earlier or ())
        summary = self._new_summary(span, self.condense_to(text, budget.summary), "model").replace(saw=saw)
        if earlier is None:
            return summary
        finished = tuple(dict.fromkeys([*verdict_of(earlier).finished, *written.finished]))[-_MAX_FINISHED:]
        state = self.condense_to(written.state, budget.state)
        return summary.replace(in_state=True, state=state, binding=written.binding, finished=finished)

    def drop(self, span: range) -> Placed:
        """Return an entry with no text, which leaves only the span's ref in view."""
        return span, self._new_summary(span, "", "none")

    def merge(self, group: Sequence[Placed], aim: int, most: int) -> Flow[Placed]:
        """Merge several log entries into one. The summarizer is asked for `aim` tokens, and is cut to `most`.

        If there is no summarizer or it fails, code condenses them to `aim`. Unless they have no text, it also archives
        the parts and emits a progress event.
        """
        began, outcome = time.monotonic(), None
        span, merged = self._concatenate(group)
        parts = [summary for _, summary in group]
        if not merged.text:
            return span, merged
        self.progress.total += 1
        # What the summarizer has refused once would only make it refuse the others too.
        readable = [part for part in parts if part.text and not part.refused]
        if self.summarizer and readable:
            request = self.chunker.merge_request(readable, aim)
            outcome = yield from self._try_summarizer(
                self.summarizer, request, self.context.sizer.count_text(merged.text)
            )
        if isinstance(outcome, Written):
            merged = merged.replace(text=self.condense_to(outcome.entry, most), author="model", refused=False)
        else:
            # With a summarizer at hand, the parts can be taken from the archive and merged properly later.
            is_temporary = outcome.outage if outcome else self.context.summarizer is not None
            text = self.condense_to(merged.text, aim)
            merged = merged.replace(text=text, author="digest", provisional=merged.provisional or is_temporary)
        yield from self.report_progress(outcome, began)
        archive_parts(self.context.archive, merged, parts)
        return span, merged

    def size_in_view(self, span: range) -> int:
        """Estimate the tokens that a span takes in the view."""
        return self.context.guess(self._ledger, span)

    def report_progress(self, outcome: Outcome, began: float) -> Flow[None]:
        """Count one finished entry, and emit a progress event."""
        progress = self.progress
        progress.done += 1
        if not isinstance(outcome, Written):
            progress.digests += 1
        elif outcome.cached:
            progress.cache_hits += 1
        yield from self.context.emit(
            {
                "type": "lg_compact.progress",
                "done": progress.done,
                "total": progress.total,
                "cache_hits": progress.cache_hits,
                "seconds": round(time.monotonic() - began, 3),
            }
        )

    def _try_summarizer(self, summarizer: Summarizer, request: SummaryRequest, replaced: int) -> Flow[Outcome]:
        """Return the summary, or the error if it fails or is no shorter than `replaced` tokens. Warn once per error."""
        try:
            written = yield from summarizer.write(request)
            if self.context.sizer.count_text(written.entry) < replaced:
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

    def _write_digest(self, chunk: range, failure: SummaryError | None) -> Summary:
        """Write a chunk's entry by code, from its own lines. `failure` is the summarizer's, if it was asked."""
        context = self.context
        tokens = min(context.budget.summary, int(_DIGEST_SHARE * self.size_in_view(chunk)))
        messages = [without_inline_thinking(context.memory_source.messages[position]) for position in chunk]
        summary = self._new_summary(chunk, context.sizer.fit(digest(messages), tokens)[1], "digest")
        return summary.replace(provisional=failure.outage, refused=failure.refused) if failure else summary

    def _dependencies(self, chunk: range, request: SummaryRequest, written: Written) -> Dependencies:
        """Return the messages outside the chunk that the summarizer saw. An edit to any of them voids the entry.

        If the answer may draw on the whole history, that is every message up to the chunk's end.
        """
        transcript, state = self.context.transcript, request.state
        if written.saw_lineage:
            return Dependencies.of_all(transcript, chunk.stop, chunk.stop)
        refs = [transcript.refs[position] for position in self.chunker.quoted_context(chunk)]
        if state:
            refs += [ref for ref, _ in state.user_messages]
        return Dependencies(refs=tuple(dict.fromkeys(refs)))

    def _concatenate(self, group: Sequence[Placed]) -> Placed:
        """Join adjacent entries into one without shortening them. It keeps the newest state and verdict."""
        transcript = self.context.transcript
        span = span_of(group)
        parts = [summary for _, summary in group]
        judged = next((part for part in reversed(parts) if part.binding is not None), parts[-1])
        return span, parts[0].replace(
            count=len(span),
            hash=transcript.span_hash(span),
            text="\n".join(part.text for part in parts if part.text),
            tokens=sum(part.tokens for part in parts),
            chunks=sum(part.chunks for part in parts),
            provisional=any(part.provisional for part in parts),
            refused=any(part.refused for part in parts),
            saw=Dependencies.of_group(transcript, group),
            in_state=any(part.in_state for part in parts),
            state=next((part.state for part in reversed(parts) if part.state), ""),
            binding=judged.binding,
            finished=judged.finished,
        )

    def condense_to(self, text: str, tokens: int) -> str:
        """Return the text, reduced to its most informative lines if it is over `tokens`."""
        sizer = self.context.sizer
        return sizer.fit(condense(text), tokens, len(text))[1] if sizer.exceeds(text, tokens) else text

    def _without_echoes(self, text: str, span: range, earlier: Sequence[Placed]) -> str:
        """Drop lines copied from earlier entries, where they name something that this range never mentions."""
        known = {line for _, summary in earlier for line in summary.text.splitlines()}
        lines = text.splitlines()
        if known.isdisjoint(lines):
            return text
        source = "\n".join(map(plain, self.context.memory_source.messages[span.start : span.stop]))

        def is_echo(line: str) -> bool:
            """Return whether a line is from an earlier entry, and has a number or name that the span lacks."""
            return line in known and any(name not in source for name in _NAME.findall(line))

        return "\n".join(line for line in lines if not is_echo(line))

    def _new_summary(self, span: range, text: str, author: Author) -> Summary:
        """Build the log entry that stands for a span, with this text and author."""
        transcript = self.context.transcript
        return Summary(
            first=transcript.identities[span.start],
            count=len(span),
            hash=transcript.span_hash(span),
            tokens=sum(map(self.context.sizer.estimate, transcript.messages[span.start : span.stop])),
            text=text,
            author=author,
            saw=Dependencies(),
        )
