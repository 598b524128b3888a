"""A part of the benchmark: jobs that each yield rows, and the tables that show those rows."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bench.tokens import Tokenizer, by_bytes, smollm2

Row = dict[str, Any]
Job = Callable[[], list[Row]]

WINDOW = 32_768
HOSTED_WINDOW = 200_000
SMALL_WINDOW = 8192


def silence() -> None:
    """The hard runs make every contender warn, as they are meant to."""
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")


@dataclass(frozen=True)
class Options:
    seed: int = 0
    quick: bool = False
    """A run that only shows that everything works: tiny, and with no tokenizer to download."""

    @property
    def tokenizer(self) -> Tokenizer:
        return by_bytes if self.quick else smollm2

    @property
    def window(self) -> int:
        return SMALL_WINDOW if self.quick else WINDOW

    @property
    def windows(self) -> tuple[int, ...]:
        """Those at which the contenders are compared."""
        return (SMALL_WINDOW,) if self.quick else (HOSTED_WINDOW, WINDOW)

    def size(self, full: int, *, quick: int) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Table:
    caption: str
    columns: Mapping[str, str]
    """Headings, by the key of a row."""
    rows: Callable[[list[Row]], list[Row]] = list


@dataclass(frozen=True)
class Part:
    name: str
    title: str
    jobs: Callable[[Options], Sequence[Job]]
    tables: Sequence[Table]
    model: str = "scripted, counting with SmolLM2's tokenizer"
    timed: bool = False
    """Whether its figures depend on the machine, and on what else it is doing. If not, its jobs run in parallel."""
