"""Detect replies that a summarizer gave in place of a summary."""

import re

_WORD = re.compile(r"[\u3040-\u9fff]|\w+")
_PLACEHOLDER = re.compile(r"\W*+(?:(?i:ok|okay|done|none|null|n/a|continue|paused)|[A-Z]+_[A-Z_]+)?\W*")
_ERROR_PAGE = re.compile(r'\s*(?:<!doctype html|<html|<head|\{\s*"error"\s*:)', re.IGNORECASE)
_TOOL_CALL = re.compile(
    r"<(?:\w+:)?(?:tool_call|tool_use|function_calls|function=|invoke )|\[TOOL_CALLS\]|<[|｜](?:tool|python_tag)"
    r'|\{\s*"(?:name|tool)"\s*:\s*"[\w.-]+"\s*,\s*"(?:arguments|parameters|args|input)"|^\w+\((?:\{|\w+=).*\)\Z'
)
_NEXT_STEP = re.compile(
    r"(?:(?:ok|okay|sure|great|good|now|next|first)\W+)*(?:let me|let['’]s|i['’]ll|i will|i need to|i['’]m going to)\b",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"^ {0,4}(?:[-*•]|\d+\.) ", re.MULTILINE)
# An agent announces its next step in a sentence or two. A longer text that opens the same way goes on to summarize.
_MAX_ANNOUNCEMENT_CHARS = 400
_LOOP_WORDS = 150
_MAX_DISTINCT_SHARE = 0.25


def is_junk(text: str) -> bool:
    """Return whether a text is a placeholder, an error page, a runaway loop, or the agent going on with its work."""
    if _PLACEHOLDER.fullmatch(text) or _ERROR_PAGE.match(text):
        return True
    # Some servers stop a loop at their own limit and report a normal end. The text then breaks off in mid-sentence.
    if ends_in_loop(text) and not text.rstrip().endswith((".", "!", "。")):
        return True
    if _LIST_ITEM.search(text):  # notes may well quote a call or a next step
        return False
    announces_step = len(text) <= _MAX_ANNOUNCEMENT_CHARS and _NEXT_STEP.match(text)
    return bool(announces_step or _TOOL_CALL.search(text))


def ends_in_loop(text: str) -> bool:
    """Return whether the end of a text repeats the same few phrases."""
    words = _WORD.findall(text)[-_LOOP_WORDS:]
    phrases = list(zip(words, words[1:], words[2:], strict=False))
    if len(words) < _LOOP_WORDS or len(set(phrases)) > _MAX_DISTINCT_SHARE * _LOOP_WORDS:
        return False
    return phrases.count(phrases[-2]) > 1  # the very last word may be cut short
