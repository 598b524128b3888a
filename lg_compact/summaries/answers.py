"""Parse a summarizer's reply. Small models ignore the form, so text under no heading is taken as the log."""

import re

from langchain_core.messages import AIMessage, BaseMessage

from lg_compact.core.history.messages import encodable, text_of
from lg_compact.core.summarizing import SummaryRequest, Written
from lg_compact.providers.replies import was_cut_off, was_refused
from lg_compact.summaries.junk import ends_in_loop, is_junk

_THINKING = re.compile(r"\A(?:.*</think(?:ing)?>|\s*<think(?:ing)?>.*)", re.DOTALL)
_FENCED = re.compile(r"\A```\w*\n(.*)\n```\Z", re.DOTALL)
_SECTION_HEADING = re.compile(
    r"^(?:#{1,4} |\*\*)?(?:Current |Work )?(Log|State)[:* ]{0,4}$", re.IGNORECASE | re.MULTILINE
)
_VERDICT_LINE = re.compile(r"^[-* ]{0,4}(Keep|Finished)\**:(.*)\n?", re.MULTILINE)
_NOTHING = r"[-*_( \n]*+(?:none|n/a|nothing|not applicable)(?: \w+){0,2}[.*_)]*"
_FIELD = r"[-* ]{0,4}(?:Goal|Rules|Status|Next)\**:"
_EMPTY_FIELD = re.compile(rf"^{_FIELD}(?:{_NOTHING})?\s*+(?={_FIELD}|\Z)", re.IGNORECASE | re.MULTILINE)
_HEADING = r"^#{2} \w"
_EMPTY_SECTION = re.compile(rf"{_HEADING}[^\n]*+(?:{_NOTHING})?\s*(?={_HEADING}|\Z)", re.IGNORECASE | re.MULTILINE)
_REF = re.compile(r"\bm[0-9a-f]{6}\b")
_DECLINES = re.compile(
    r"(?:(?:I['’]m|I am) (?:really |very )?sorry|Sorry|I apologi[sz]e|Unfortunately)?[,.! ]*(?:but )?"
    r"I(?: can['’]?t| cannot| can not| won['’]t| will not|(?:['’]m| am) (?:unable|not able) to| must decline)\b",
    re.IGNORECASE,
)
# A refusal is a sentence or two. A longer text that opens like one goes on to summarize.
_MAX_REFUSAL_CHARS = 400


def _cleaned_text(reply: BaseMessage) -> str:
    """Return a reply's text without its reasoning, a surrounding code fence or empty sections."""
    text = _THINKING.sub("", encodable(text_of(reply)).replace("\0", "").replace("\r\n", "\n"))
    return _EMPTY_SECTION.sub("", _FENCED.sub(r"\1", text.strip())).strip()


def is_refusal(reply: AIMessage) -> bool:
    """Return whether the provider flagged the reply, or the model declined in words."""
    text = _cleaned_text(reply)
    return was_refused(reply) or (len(text) <= _MAX_REFUSAL_CHARS and _DECLINES.match(text) is not None)


def usable_text(reply: AIMessage) -> str:
    """Return the reply's text, or an empty string for a tool call, a refusal, junk or a truncated reply."""
    if reply.tool_calls or reply.invalid_tool_calls or was_cut_off(reply) or is_refusal(reply):
        return ""
    text = _cleaned_text(reply)
    return "" if is_junk(_SECTION_HEADING.sub("", text).strip()) else text


def ran_out_of_room(reply: AIMessage) -> bool:
    """Return whether a higher output limit could help: the reply was truncated, or was all reasoning."""
    text = _cleaned_text(reply)
    if reply.tool_calls or reply.invalid_tool_calls or ends_in_loop(text):
        return False
    return was_cut_off(reply) or not text


def parse(text: str, request: SummaryRequest) -> Written:
    """Split an answer to the full prompt into the log entry, the state and the verdict on the user's messages."""
    unmarked, *marked = _SECTION_HEADING.split(text)
    parts = {"log": "", "state": ""}
    for name, body in zip(marked[::2], marked[1::2], strict=True):
        parts[name.lower()] += body
    entry, state = parts["log"].strip() or unmarked.strip(), parts["state"]
    verdicts = {name: _REF.findall(refs) for name, refs in _VERDICT_LINE.findall(state)}
    state = _EMPTY_FIELD.sub("", _VERDICT_LINE.sub("", state)).strip()
    if not request.state or not request.state.user_messages or "Keep" not in verdicts:
        return Written(entry, state)
    # Only a ref that was offered counts, so no text in the chunk can name another.
    offered = [ref for ref, _ in request.state.user_messages]
    binding = tuple(ref for ref in offered if ref in verdicts["Keep"])
    finished = tuple(ref for ref in offered if ref in verdicts.get("Finished", ()) and ref not in binding)
    return Written(entry, state, binding, finished)
