"""Defines the interface of a self-hosted server."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lg_compact.counting.counters import Tokenizer
from lg_compact.providers.description import Description
from lg_compact.providers.servers.endpoint import Endpoint


@dataclass(frozen=True)
class Facts:
    """What a server says of the model as it is loaded now. `None` stands for what it does not say."""

    window: int | None = None
    tools: bool | None = None
    images: bool | None = None
    thinks: bool | None = None
    shares_window: bool = False
    """Whether requests that run at the same time must fit in the window together."""


class Server:
    """One model on one server. Whatever asks the server may raise `ServerError`."""

    name: str
    cuts_silently: ClassVar[bool] = False
    """Whether it truncates a prompt that is too long, instead of refusing it."""
    answers_overflow_with_nothing: ClassVar[bool] = False
    """Whether it may answer a prompt that is too long with an empty reply."""

    def __init__(self, endpoint: Endpoint, description: Description) -> None:
        self.endpoint, self.description = endpoint, description

    def facts(self) -> Facts:
        """Ask the server for the model's window and abilities."""
        raise NotImplementedError

    def tokenizer(self) -> Tokenizer | None:
        """Return a tokenizer that counts as the server does, or None if it offers none."""
        return None

    def no_thinking(self, facts: Facts) -> dict[str, Any]:
        """Return the request fields that turn reasoning off."""
        return {}
