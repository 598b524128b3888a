"""Cuts each oversized message as it arrives, before the model has seen it.

The cut is stored in characters, so that a counter that recalibrates cannot move it later. A provider's own
blocks are neither cut nor counted on arrival. They leave only when the request cannot fit with them.
"""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from lg_compact.core.context import Context
from lg_compact.core.cutting.cuts import Pointer, share_out
from lg_compact.core.cutting.edits import edited
from lg_compact.core.cutting.provider_blocks import provider_block_chars
from lg_compact.core.cutting.workspace import is_envelope, may_be_envelope
from lg_compact.core.history.ledger import Edit, Ledger
from lg_compact.core.history.messages import (
    block_text,
    blocks_of,
    calls_of,
    is_provider_block,
    plain,
    reasoning_of,
    sealed_tokens,
    text_of,
)
from lg_compact.core.history.partners import program_calls
from lg_compact.core.history.pins import is_protected
from lg_compact.core.memory.outcomes import json_in
from lg_compact.core.memory.quotes import open_messages
from lg_compact.core.view import shown

_MAX_NOTICE_TOKENS = 64
# How high the estimate runs on text that no usage report has covered yet, such as a new result.
_USUAL_OVERESTIMATE = 1.35


def cap_oversized(context: Context, ledger: Ledger, start: int) -> Ledger:
    """Return the ledger with edits that cut each message from `start` on to its cap.

    It spares the user's task, pinned and exempt messages, and rounds that fit in `budget.intact`. Workspace results are
    cut even in those rounds.
    """
    transcript, budget = context.transcript, context.budget
    for positions in transcript.rounds(transcript.round_start(start), len(transcript)):
        free = [position for position in _cuttable_positions(context, positions) if position >= start]
        results = [at for at in free if transcript.roles[at] == "tool" and context.settings.max_tool_result_tokens]
        edits: dict[str, Edit] = {}
        for position in results:
            if transcript.derived(position, _is_workspace_result):
                edits |= cut_together(context, ledger, [position], budget.structured, arriving=True)
        ledger = ledger.with_edits(edits)
        if not _may_stay_intact(context, ledger, positions):
            ledger = ledger.with_edits(_edits_for_caps(context, ledger, results, free))
    return ledger


def shorten_steps(context: Context, ledger: Ledger, span: range) -> Ledger:
    """Return the ledger with edits that cut the long tool calls and results in a span that the model has seen.

    Pinned and exempt messages stay whole.
    """
    transcript, budget = context.transcript, context.budget
    edits: dict[str, Edit] = {}
    for positions in transcript.rounds(span.start, span.stop):
        if not calls_of(transcript.messages[positions.start]):
            continue
        for position in _cuttable_positions(context, positions):
            # Models imitate their earlier calls, so those of an ordinary length stay whole.
            cap = budget.seen_result if transcript.roles[position] == "tool" else budget.tool_calls // 2
            edits |= cut_together(context, ledger, [position], cap, arriving=True)
    return ledger.with_edits(edits)


def _cuttable_positions(context: Context, positions: range) -> list[int]:
    """Return the positions in a round that may be cut.

    That leaves out the user's request, pinned and exempt messages, and results that a server's program reads.
    """
    transcript = context.transcript
    request = transcript.request()
    # A server's program would choke on a cut result, and the model does not read it.
    for_programs = program_calls(transcript.messages[positions.start])
    return [
        position
        for position in positions
        if position not in request
        and getattr(transcript.messages[position], "tool_call_id", None) not in for_programs
        and not is_protected(transcript, position, context.settings.exempt_tools)
    ]


def _edits_for_caps(context: Context, ledger: Ledger, results: Sequence[int], free: Sequence[int]) -> dict[str, Edit]:
    """Return edits, by ref, that cap a round's `results` together, and each user message or reply in `free` by itself.

    `free` holds the positions that may be cut. A user message that still applies is spared, and so are results that may
    be within the cap.
    """
    transcript, budget = context.transcript, context.budget
    edits = {}
    if not _may_be_within_cap(context, ledger, results):
        edits = cut_together(context, ledger, results, budget.round, each=budget.result, arriving=True)
    for position in free:
        if transcript.roles[position] in ("user", "assistant"):
            cap = budget.tool_calls if calls_of(transcript.messages[position]) else budget.message
            cut = cut_together(context, ledger, [position], cap, arriving=True)
            if cut and not _is_open_request(context, ledger, position):
                edits |= cut
    return edits


def _is_open_request(context: Context, ledger: Ledger, position: int) -> bool:
    """Return whether this is a user message that still applies, and so must not be capped."""
    transcript = context.transcript
    return transcript.roles[position] == "user" and position in open_messages(context, ledger.placed(transcript))


def _may_be_within_cap(context: Context, ledger: Ledger, results: Sequence[int]) -> bool:
    """Return whether the results may be within the default cap, given that estimates run high.

    Always False with an exact counter, a cap that the user set, or a small window, where memory would pay for the
    benefit of the doubt.
    """
    settings = context.settings
    if context.sizer.counter.exact or "max_tool_result_tokens" in settings.model_fields_set:
        return False
    if context.budget.result <= settings.max_tool_result_tokens:
        return False
    text = "\n".join(plain(shown(context.transcript, ledger, position)) for position in results)
    return not context.sizer.exceeds(text, int(_USUAL_OVERESTIMATE * context.budget.result))


def _is_workspace_result(message: BaseMessage) -> bool:
    text = text_of(message)
    return may_be_envelope(text) and is_envelope(json_in(text))


def _may_stay_intact(context: Context, ledger: Ledger, positions: range) -> bool:
    """Return whether a round and its request are small enough to escape the caps.

    Always False if `budget.intact` is 0.
    """
    if not context.budget.intact:
        return False
    together = sorted({*context.transcript.request(positions.stop), *positions})
    text = "\n".join(plain(shown(context.transcript, ledger, position)) for position in together)
    return not context.sizer.exceeds(text, context.budget.intact)


def cut_together(
    context: Context,
    ledger: Ledger,
    positions: Sequence[int],
    total: int,
    each: int | None = None,
    *,
    arriving: bool = False,
) -> dict[str, Edit]:
    """Return the edits that bring these messages within `total` tokens together, cutting the largest first.

    `each` also caps every single message. With `arriving`, a provider's own blocks are neither counted nor cut.
    Oversized reasoning is hidden, and a message that is cut loses its recalled passages.
    """
    transcript, sizer = context.transcript, context.sizer
    each = total if each is None else min(each, total)
    messages = {position: shown(transcript, ledger, position) for position in positions}
    if arriving:
        messages = {position: _without_provider_blocks(message) for position, message in messages.items()}
    texts = {position: plain(message) for position, message in messages.items()}
    sealed = {position: sealed_tokens(message) for position, message in messages.items()}
    if len(texts) > 1 and sizer.exceeds("\n".join(texts.values()), max(0, total - sum(sealed.values()))):
        sizes = [
            each if sizer.exceeds(text, each) else sizer.count_text(text) + sealed[at] for at, text in texts.items()
        ]
        if sum(sizes) > total:
            each = min(each, share_out(total, sizes))
    edits = {}
    for position, text in texts.items():
        message, ref = transcript.messages[position], transcript.refs[position]
        edit = ledger.edit_of(ref)
        stays_whole = arriving and any(map(is_provider_block, blocks_of(message)))
        if not stays_whole and sizer.exceeds(reasoning_of(message), each):
            edits[ref] = edit = edit.replace(no_reasoning=True)
        if sealed[position] > each or sizer.exceeds(text, each - sealed[position]):
            pointer = Pointer(ref, ledger.recall_tool)
            edits[ref] = _edit_to_fit(
                context, message, edit.replace(recalled=""), pointer, each, len(text), arriving=arriving
            )
    return edits


def _edit_to_fit(
    context: Context, message: BaseMessage, edit: Edit, pointer: Pointer, tokens: int, longest: int, *, arriving: bool
) -> Edit:
    """Return `edit` with the largest `chars`, up to `longest`, that keeps the message within `tokens`.

    A provider's own blocks stay, on top of `longest`, if they take at most half of `tokens`. With `arriving` they
    always stay, uncounted.
    """

    def max_chars(message: BaseMessage, tokens: int, longest: int) -> int:
        """Return the most characters, up to `longest`, at which the cut message fits in `tokens`."""

        def text_cut_to(chars: int) -> str:
            """Render the message as text, as it would be shown if cut to `chars`."""
            return plain(edited(message, edit.replace(chars=chars), pointer))

        # In a wide round the bare notice may fill a result's share, and a search would only creep down to it.
        if tokens < _MAX_NOTICE_TOKENS and context.sizer.exceeds(text_cut_to(0), tokens - 1):
            return 0
        return context.sizer.fit(text_cut_to, tokens, longest)[0]

    blocks = list(filter(is_provider_block, blocks_of(message)))
    taken = sum(map(provider_block_chars, blocks))
    if not taken:
        return edit.replace(chars=max_chars(message, tokens, longest))
    cost = 0
    if not arriving:
        cost = context.sizer.count_text("\n".join(map(block_text, blocks))) + sealed_tokens(message)
    # In a tight spot the blocks may have half of the room, so that they never crowd out the words beside them.
    if cost <= tokens // 2:
        return edit.replace(chars=taken + max_chars(_without_provider_blocks(message), tokens - cost, longest))
    return edit.replace(chars=max_chars(message, tokens, min(longest, taken - 1)))


def _without_provider_blocks(message: BaseMessage) -> BaseMessage:
    """Return the message without the provider's own blocks."""
    if isinstance(message.content, str):
        return message
    return message.model_copy(update={"content": [block for block in message.content if not is_provider_block(block)]})
