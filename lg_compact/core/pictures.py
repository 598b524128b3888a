"""Show a picture again: after a call of `recall`, or with the request while it belongs to the open task.

The ledger has only the ref of its message, so the transcript holds no second copy. A picture from a tool goes back in
the `recall` result. Any other goes in a user turn of its own, because OpenAI's chat API takes no image from a tool.
"""

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from lg_compact.core.history.ledger import Edit
from lg_compact.core.history.messages import (
    Block,
    attachment_in,
    blocks_of,
    is_media,
    is_provider_block,
    is_screenshot,
)
from lg_compact.core.history.transcript import Transcript


def pictures_in(message: BaseMessage) -> list[Block]:
    """Return a message's images, as blocks that can be sent in another message."""
    pictures: list[Block] = []
    for block in blocks_of(message):
        if isinstance(block, str) or not is_media(block):
            continue
        picture = attachment_in(block)
        if picture.kind != "image" and not picture.mime_type.startswith("image/"):
            continue
        if not (is_screenshot(message) or is_provider_block(block)):
            pictures.append({key: value for key, value in block.items() if key != "cache_control"})
        elif picture.base64:
            url = f"data:{picture.mime_type};base64,{picture.base64}"
            pictures.append({"type": "image_url", "image_url": {"url": url}})
    return pictures


def with_pictures(result: BaseMessage, transcript: Transcript, edit: Edit) -> BaseMessage:
    """Append to a message the pictures of the messages that its edit names, unless it has `no_media` or a rule."""
    if edit.no_media or edit.rule:
        return result
    added: list[Block] = []
    for ref, source in _picture_sources(transcript, edit).items():
        added += [{"type": "text", "text": f"[shown again from {ref}]"}, *pictures_in(source)]
    own = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks_of(result)]
    return result.model_copy(update={"content": [*own, *added]}) if added else result


def split_off_pictures(result: BaseMessage, transcript: Transcript, edit: Edit) -> tuple[BaseMessage, list[Block]]:
    """Take out of a result the pictures that `with_pictures` added, if they need a user turn. Return both parts."""
    sources = _picture_sources(transcript, edit).values()
    if edit.no_media or edit.rule or all(source.type == "tool" and not is_screenshot(source) for source in sources):
        return result, []
    blocks, added = blocks_of(result), sum(1 + len(pictures_in(source)) for source in sources)
    return result.model_copy(update={"content": blocks[:-added]}), blocks[-added:]


def picture_turn(blocks: list[Block], ref: str) -> list[BaseMessage]:
    """Return the messages that carry pictures after a round. Strict chat templates need a reply before a user turn."""
    lead = {"type": "text", "text": "[This is the rest of the tool result above, not a new request. Go on.]"}
    return [
        AIMessage("[Waiting for the picture.]", id=f"lg_compact-wait-{ref}"),
        HumanMessage([lead, *blocks], id=f"lg_compact-picture-{ref}"),
    ]


def _picture_sources(transcript: Transcript, edit: Edit) -> dict[str, BaseMessage]:
    """Return the messages that an edit's `pictures` name and that still have a picture, by ref."""
    positions = {ref: transcript.positions[ref] for ref in edit.pictures if ref in transcript.positions}
    messages = {ref: transcript.sent_as.get(at, transcript.messages[at]) for ref, at in positions.items()}
    return {ref: message for ref, message in messages.items() if pictures_in(message)}
