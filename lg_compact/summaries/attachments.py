"""Describe attachments that leave the view. Each content is described once, and no URL is ever fetched."""

from collections.abc import Callable
from dataclasses import dataclass, field

from langchain_core.messages import HumanMessage

from lg_compact.core.events import WarningEvent, warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.messages import Attachment, encodable
from lg_compact.core.history.transcript import content_hash
from lg_compact.core.memory.digest import condense
from lg_compact.core.summarizing import SummaryError
from lg_compact.providers.replies import was_refused
from lg_compact.recall.documents import UnreadableAttachmentError, extract_text, fact_sheet
from lg_compact.summaries.answers import usable_text
from lg_compact.summaries.cache import ScopedCache
from lg_compact.summaries.prompts import DESCRIBE_IMAGE
from lg_compact.summaries.summarizer import ModelSummarizer

NOT_RETAINED = "content not retained"

_MAX_SHEET_CHARS = 16_000
_DESCRIPTION_TOKENS = 400


@dataclass
class AttachmentMemory:
    """Makes fact sheets of documents and descriptions of images, during one model call."""

    enabled: bool
    cache: ScopedCache
    viewer: Callable[[], ModelSummarizer | None]
    """Returns a model that sees images, if there is one."""
    warn: Callable[[WarningEvent], None]
    _failed: set[str] = field(default_factory=set)

    def describe(self, attachment: Attachment, *, ask_model: bool) -> Flow[Callable[[int], str]]:
        """Return a function from a size in characters to an attachment's description, or to `NOT_RETAINED`.

        An image that is not in the cache is sent to a model only with `ask_model`. New descriptions are cached, and a
        failure is warned of.
        """
        if self.enabled and attachment.kind == "file":
            return fact_sheet(self._cached_fact_sheet(attachment))
        if self.enabled and attachment.kind == "image" and attachment.base64:
            description = yield from self._describe_image(attachment, ask_model)
            return condense(description or NOT_RETAINED)
        return condense(NOT_RETAINED)

    def whole_text(self, attachment: Attachment) -> str:
        """Return a document's text, or "" if it has none that can be read or attachment memory is off."""
        try:
            return extract_text(attachment).replace("\0", "") if self.enabled else ""
        except UnreadableAttachmentError:
            return ""

    def _cached_fact_sheet(self, attachment: Attachment) -> str:
        """Return a document's most informative lines, through the cache.

        If it is unreadable, warn, and cache and return a note that says why.
        """
        key = content_hash("fact sheet", attachment.mime_type, attachment.name, attachment.base64, attachment.text)
        sheet = self.cache.get(key)
        if sheet is None:
            try:
                sheet = encodable(fact_sheet(extract_text(attachment))(_MAX_SHEET_CHARS)).replace("\0", "")
            except UnreadableAttachmentError as error:
                sheet = f"{NOT_RETAINED}: {error}"
                self.warn(warning("attachment_not_retained", f"Nothing is remembered of {attachment.label}: {error}"))
            self.cache.put(key, sheet)
        return sheet

    def _describe_image(self, image: Attachment, ask_model: bool) -> Flow[str | None]:
        """Return an image's description from the cache, or with `ask_model` ask the model and cache it.

        Return None if there is none, or no model sees images. A failure is warned of, and not retried in this call.
        """
        viewer = self.viewer()
        if not viewer:
            return None
        key = content_hash(viewer.backend.identity, DESCRIBE_IMAGE, image.base64)
        text = self.cache.get(key)
        if text or not ask_model or key in self._failed:
            return text
        block = {"type": "image", "base64": image.base64, "mime_type": image.mime_type or "image/png"}
        question = HumanMessage([{"type": "text", "text": DESCRIBE_IMAGE}, block])
        model = viewer.backend.for_summary(viewer.model, _DESCRIPTION_TOKENS)
        try:
            reply = yield from viewer.client.ask(model, [question], vital=False)
            if was_refused(reply):
                raise SummaryError("the model refused to describe it", outage=False)
            text = usable_text(reply)
            if not text:
                raise SummaryError("the model's description was empty", outage=False)
        except SummaryError as error:
            self._failed.add(key)
            self.warn(warning("attachment_not_retained", f"Nothing is remembered of {image.label}: {error}."))
            return None
        self.cache.put(key, text)
        return text
