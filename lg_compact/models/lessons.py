"""All that one thread has learned about one model."""

from lg_compact.core.tokens.counting import Counter
from lg_compact.models.backend import Backend, Window
from lg_compact.models.pause import Pause


class Lessons:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.summarizer = Pause()
        """While it is down as a summarizer."""
        self.warm_prefix = Pause()
        """While it does not answer a summary request that follows the agent's own prompt."""
        self.warm_failures = 0
        self.refused_chunks: set[str] = set()
        """The cache keys of summary requests that it refused for what they say."""

    @property
    def counter(self) -> Counter:
        return self.backend.counter

    def window(self) -> Window:
        return self.backend.window()

    def take_notices(self) -> list[str]:
        return self.backend.take_notices()
