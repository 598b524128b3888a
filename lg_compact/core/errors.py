"""The errors of this library. Users can catch those that extend `CompactionError`."""


class CompactionError(Exception):
    """The base of the errors that this library raises to its callers."""


class SettingsError(CompactionError, ValueError):
    """A setting is unknown or out of range."""


class UnknownWindowError(CompactionError):
    """Nothing states the context window, and it cannot be learned from a provider's refusal. Pass `window`."""


class ContextFitError(CompactionError):
    """The request cannot be made to fit. The thread is unharmed, and works again once the cause is removed."""


class ServerError(Exception):
    """The server gave no usable answer. `refused` means that it is up, and would say the same again."""

    def __init__(self, message: str, *, refused: bool) -> None:
        super().__init__(message)
        self.refused = refused
