"""Keeps a request within a provider's limits on bytes, images, documents and pages.

The oldest media go first, each message's together, and leave a ref. They go down to half of a limit, so that the
prefix changes seldom. What the model has not seen yet, and what the user has just asked about, goes only if it breaks
the limit by itself.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from lg_compact.core.ladder.rules import without_reasoning
from lg_compact.core.tokens.media import Medium, media_in
from lg_compact.core.view import carried_request, shown
from lg_compact.engine.assembly import build_context
from lg_compact.engine.call import Call
from lg_compact.providers.errors import Overflow
from lg_compact.providers.limits import MANY_IMAGES, MediaLimits

_BYTES_PER_TOKEN = 4
# Below this share of a request's bytes, it is the text that has to shrink.
_SHARE_WORTH_RETIRING = 0.25
# Of the trigger. The error in less than this brings a compaction forward by too little to ask about.
_SHARE_WORTH_COUNTING = 0.25

_Media = Mapping[int, Sequence[Medium]]
"""Attachments, by the position of their message."""

_MEASURES: dict[str, Callable[[Medium], int]] = {
    "byte": lambda medium: medium.size,
    "image": lambda medium: medium.kind == "image",
    "document": lambda medium: medium.kind == "document",
    "page": lambda medium: medium.pages,
    "attachment": lambda medium: 1,
}


def keep_media_within_limits(call: Call) -> None:
    """Remove media from the view, with a warning, if they break a documented limit or one that a refusal stated.

    The oldest go first, down to half of the limit.
    """
    limits = call.lessons.media_limits
    if limits == MediaLimits():
        return
    media = _media_in_view(call)
    if not media:
        return
    for unit, most in _applicable_limits(call, limits, media):
        amounts = _amounts_by_position(media, unit)
        if sum(amounts.values()) > most:
            _retire_media(
                call,
                _positions_to_retire(call, amounts, most // 2, most),
                f"the provider takes at most {most:,} {unit}s",
            )
            media = _media_in_view(call)


def count_new_media(call: Call) -> None:
    """Ask the provider for its count, if new media are about to start a compaction or be withheld.

    They are estimated at Claude's rates, which are up to nine times those of others. It may block, and it rebuilds the
    call's context with the corrected counter.
    """
    transcript, sizer = call.transcript, call.context.sizer
    estimate = sum(
        medium.tokens for position in _unseen_positions(call) for medium in media_in(transcript.messages[position])
    )
    if estimate > _SHARE_WORTH_COUNTING * call.context.budget.trigger and call.is_due:
        call.lessons.count_at_provider([*sizer.system, *call.view], sizer.tools)
        call.context = build_context(call)


def retire_refused_media(call: Call, overflow: Overflow) -> bool:
    """Remove from the view the media that probably caused this refusal, and warn. Returns whether it removed any.

    After a refusal for bytes it removes none if they are only a small part of the request.
    """
    media = _media_in_view(call)
    unit = "byte" if overflow.kind == "bytes" else overflow.medium or "attachment"
    amounts = _amounts_by_position(media, unit)
    total = sum(amounts.values())
    if not total or (unit == "byte" and total < _SHARE_WORTH_RETIRING * (total + _text_bytes(call))):
        return False
    if overflow.oversize:
        positions = [_likeliest_oversize(call, media, list(amounts))]
    else:
        # A stated figure that we seem to keep to is measured in some other way, and tells us nothing.
        most = overflow.most if overflow.most and overflow.most < total else total - 1
        positions = _positions_to_retire(call, amounts, most // 2, most)
    _retire_media(call, positions, "the provider refused the request for them")
    return True


def _applicable_limits(call: Call, limits: MediaLimits, media: _Media) -> Iterator[tuple[str, int]]:
    """Yield each limit that applies, as a unit and its maximum."""
    longest_side = max(medium.longest_side for each in media.values() for medium in each)
    if limits.many_images_pixels and longest_side > limits.many_images_pixels:
        yield "image", MANY_IMAGES
    for unit, most in (("image", limits.images), ("document", limits.documents), ("page", limits.pages)):
        if most:
            yield unit, most
    if limits.request_bytes:
        # Text past the limit will be compacted, so no more of it than that counts.
        yield "byte", max(0, limits.request_bytes - _text_bytes(call))


def _text_bytes(call: Call) -> int:
    """Estimate the bytes of the request's text, from its tokens up to the limit."""
    return _BYTES_PER_TOKEN * min(call.tokens, call.context.budget.limit)


def _media_in_view(call: Call) -> _Media:
    """Return the media that the view holds, by the position of their message."""
    transcript, ledger = call.transcript, call.ledger
    hidden = ledger.hidden(transcript)
    positions = [*carried_request(transcript, hidden), *range(hidden.stop, len(transcript))]
    recalled = {transcript.positions.get(ref) for ref, edit in ledger.edits.items() if edit.pictures}
    with_media = (at for at in positions if at in recalled or media_in(transcript.messages[at]))
    media = {position: media_in(shown(transcript, ledger, position)) for position in with_media}
    return {position: each for position, each in media.items() if each}


def _amounts_by_position(media: _Media, unit: str) -> dict[int, int]:
    """Return how much of this unit each message holds, leaving out those with none."""
    amounts = {position: sum(map(_MEASURES[unit], each)) for position, each in media.items()}
    return {position: amount for position, amount in amounts.items() if amount}


def _positions_to_retire(call: Call, amounts: Mapping[int, int], goal: int, most: int) -> list[int]:
    """Return the positions whose media must go: old ones down to `goal`, and then new ones down to `most`."""
    request, unseen = call.transcript.request(), _unseen_positions(call)
    # The request comes last. One that breaks the limit alone goes first, since nothing else would help.
    order = sorted(amounts, key=lambda at: (amounts[at] <= most, at in request, at in unseen, at))
    left, positions = sum(amounts.values()), []
    for position in order:
        is_new = position in request or position in unseen
        if left <= (most if is_new else goal):
            break
        positions.append(position)
        left -= amounts[position]
    return positions


def _likeliest_oversize(call: Call, media: _Media, positions: Sequence[int]) -> int:
    """Return the position with the largest attachment, preferring new ones, since older ones were accepted."""
    unseen = _unseen_positions(call)
    return max(positions, key=lambda at: (at in unseen, max(medium.size for medium in media[at])))


def _unseen_positions(call: Call) -> range:
    """Return the positions after the model's last reply."""
    reply = call.transcript.last("assistant")
    return range(0 if reply is None else reply + 1, len(call.transcript))


def _retire_media(call: Call, positions: Sequence[int], why: str) -> None:
    """Remove these messages' media from the view, and warn of it.

    Where the provider binds reasoning to what came before it, all reasoning leaves the view too.
    """
    transcript, ledger = call.transcript, call.ledger
    refs = [transcript.refs[position] for position in positions]
    ledger = ledger.with_edits({ref: ledger.edit_of(ref).replace(no_media=True) for ref in refs})
    call.ledger = without_reasoning(transcript, ledger) if call.backend.binds_reasoning else ledger
    if any(position in transcript.request() for position in positions):
        call.warn("request_cut", f"Attachments of the current request are withheld from the model, because {why}.")
    else:
        call.warn("media_retired", f"The attachments of {len(refs)} messages left the view, because {why}.")
