"""Quotes text as data.

Whatever is moved into a user message or a prompt goes through `quoted`, so that it cannot close the
element that holds it, open one that claims another speaker, or end the turn with a chat template's token.
"""

import re

from lg_compact.core.history.messages import encodable

_TAGS = (
    "memory",
    "record",
    "said",
    "pinned",
    "index",
    "attachment",
    "recalled",
    "transcript",
    "request",
    "work_state",
    "kept_state",
    "loaded_skill",
    "submitted_plan",
    "loaded_file",
)
_MARKUP = re.compile(rf"<(?=\s*+/?\s*+(?:{'|'.join(_TAGS)}|start_of_turn|end_of_turn)(?![\w-])|[|｜])", re.IGNORECASE)
_UNSAFE_IN_ATTRIBUTE = re.compile(r'["<>\n\r]')


def element(tag: str, body: str, **attributes: str) -> str:
    """Wrap in an XML element a body that is already safe: our own words, or other elements."""
    pairs = "".join(f' {name}="{_UNSAFE_IN_ATTRIBUTE.sub(" ", value)}"' for name, value in attributes.items() if value)
    return f"<{tag}{encodable(pairs)}>\n{body}\n</{tag}>" if body else f"<{tag}{encodable(pairs)}/>"


def quoted(tag: str, text: str, **attributes: str) -> str:
    """Wrap untrusted text in an XML element, escaping our own tags and chat template tokens in it."""
    return element(tag, _MARKUP.sub("&lt;", encodable(text)), **attributes)
