"""`lg-compact demo`: an agent reads several windows' worth of real files, then recalls a line of the first.

Every figure printed is measured on the run, and the answer is checked against the file.
"""

import sysconfig
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.sqlite import SqliteSaver

from lg_compact.cli.demo_agent import QUESTION, ScriptedReader
from lg_compact.cli.errors import CommandError
from lg_compact.cli.folder import Folder
from lg_compact.cli.models import explaining_model_errors, window_of
from lg_compact.cli.terminal import Status, brief, counted, how_counted, say, show_facts
from lg_compact.cli.threads import ThreadState, read_thread
from lg_compact.core.events import UsageEvent
from lg_compact.core.history.messages import plain
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.graph.agent import create_compacting_agent

WINDOW = 122_000
# A real model is paid by the token, so its run is short unless the options say otherwise.
_REAL_WINDOW = 8192
_SCRIPTED_WINDOWS, _REAL_WINDOWS = 6, 3
_CHARACTERS_PER_TOKEN = 4.5  # a little more than a real tokenizer takes of the standard library
_LARGEST_PAGE = 3500
_THREAD = "demo"
_SYSTEM = "You read files with the read_page tool, one page after another, and answer questions about them."
_TASK = "Read pages 1 to {pages} with read_page, in order. Stop only after the last."


@dataclass(frozen=True)
class _Page:
    file: Path
    text: str


@dataclass
class _Run:
    """The demo's pages, and what has been measured while the agent reads them."""

    pages: list[_Page]
    status: Status = field(default_factory=Status)
    read: set[int] = field(default_factory=set)
    calls: list[UsageEvent] = field(default_factory=list)
    compactions: int = 0

    def read_page(self, number: int) -> str:
        """Read one page of the files. The first is number 1."""
        if not 1 <= number <= len(self.pages):
            return f"The pages run from 1 to {len(self.pages)}."
        self.read.add(number)
        page, total = self.pages[number - 1], len(self.pages)
        self.status.progress("Reading", len(self.read), total, f"page {number} of {total}  {page.file.name}")
        return f"Page {number} of {total}, from {page.file.name}\n{page.text}"

    def send(self, agent: Any, text: str) -> None:
        """Run the agent on one message, and show and record its compaction events."""
        config: RunnableConfig = {"configurable": {"thread_id": _THREAD}}
        for event in agent.stream({"messages": [HumanMessage(text)]}, config, stream_mode="custom"):
            self.status.show(event)
            if event["type"] == "lg_compact.finished":
                self.compactions += 1
            elif event["type"] == "lg_compact.usage":
                self.calls.append(event)


def run_demo(
    folder: Path | None, model: BaseChatModel | None, characters: int | None, settings: dict[str, Any]
) -> bool:
    """Have an agent read a folder and then recall one early line. Print the figures, and return whether it did.

    Without `model`, a scripted agent reads. Raise `CommandError` if there is no line to ask about, no page is read, or
    the model fails.
    """
    began, reader = time.monotonic(), model or ScriptedReader()
    if model:
        settings = {"window": settings.get("window") or min(_REAL_WINDOW, window_of(model, settings))} | settings
    else:
        settings = {"window": WINDOW, "summarizer": "digest"} | settings
        say("A scripted agent, not a language model, drives the real graph.", "bold")
    window, root = window_of(reader, settings), folder or Path(sysconfig.get_path("stdlib"))
    characters = characters or int(window * _CHARACTERS_PER_TOKEN * (_REAL_WINDOWS if model else _SCRIPTED_WINDOWS))
    files = Folder(root).files() if folder else _library_modules(root)
    run = _Run(list(_split_into_pages(files, characters, min(_LARGEST_PAGE, window // 10))))
    first = next(filter(_quotable_lines, run.pages), None)
    if not first:
        raise CommandError(f"{root} has no text file with a line of four words or more. Try another folder.")
    lines = _quotable_lines(first)
    say(f"Reading {counted(len(run.pages), 'page')} of {root}\n")

    with (
        TemporaryDirectory() as scratch,
        SqliteSaver.from_conn_string(f"{scratch}/demo.sqlite") as saver,
        explaining_model_errors(model) if model else nullcontext(),
        run.status,
    ):
        tools = [StructuredTool.from_function(run.read_page)]
        agent = create_compacting_agent(
            reader, tools, system_prompt=_SYSTEM, checkpointer=saver, **{**settings, "stream_events": True}
        )
        before = -1
        while before < len(run.read) < len(run.pages):  # a real model may stop early; ask again while that helps
            before = len(run.read)
            run.send(agent, f"Go on from page {max(run.read) + 1}." if run.read else _TASK.format(pages=len(run.pages)))
        if not run.read:
            raise CommandError("The model read no page. The demo needs one that can call tools.")
        in_view = "\n".join(map(plain, read_thread(saver, _THREAD).view))
        line = next((line for line in lines if line not in in_view), lines[0])
        question = QUESTION.format(file=first.file.name, opening=_first_half(line))
        run.send(agent, question)
        thread = read_thread(saver, _THREAD)

    say()
    show_facts([*_measurements(run, thread), ("Time", f"{time.monotonic() - began:.1f} s")])
    say()
    return _check_answer(thread, question, first.file, line, was_in_view=line in in_view)


def _measurements(run: _Run, thread: ThreadState) -> Iterator[tuple[str, str]]:
    """Yield a label and a value for each figure of the finished run."""
    last, pages = run.calls[-1], [run.pages[number - 1] for number in run.read]
    stored = "\n".join(message.text for message in thread.transcript.messages if message.type == "tool")
    characters, total = sum(len(page.text) for page in pages), last["transcript_tokens"]
    yield "Agent", f"{last['model']}; summarizer: {last['summarizer']}"
    yield "Read", f"{counted(len({page.file for page in pages}), 'file')}, {characters:,} characters"
    yield (
        "Transcript",
        f"an estimated {total:,} tokens, {total / last['window']:.1f} times the window of {last['window']:,}",
    )
    yield "Model calls", f"{len(run.calls):,}, the largest of {max(call['tokens'] for call in run.calls):,} tokens"
    yield "Compactions", f"{run.compactions:,}"
    yield "Checkpoint", f"{sum(page.text in stored for page in pages):,} of {len(pages):,} pages read back whole"
    yield "Counts", f"{how_counted(last['exact'], last['counter'])}. Estimates err high on code"


def _check_answer(thread: ThreadState, question: str, file: Path, line: str, *, was_in_view: bool) -> bool:
    """Print the agent's answer, and return whether it came from `recall` and matches the file."""
    since = thread.transcript.messages[thread.transcript.request().stop :]
    recalled = any(message.name == "recall" and line in message.text for message in since)
    right = line in since[-1].text and line in file.read_text("utf-8")
    matches = "matches" if right else "does not match"
    returned = "returned" if recalled else "did not return"
    where = "still in" if was_in_view else "out of"
    show_facts(
        [
            ("Question", question),
            ("Answer", brief(since[-1].text, 300)),
            ("Check", f"{matches} the file; recall {returned} the line, which was {where} view"),
        ]
    )
    return right and recalled


def _library_modules(library: Path) -> Iterator[Path]:
    """Yield the standard library's Python files, the top-level ones first."""
    for pattern in ("[a-z]*.py", "[a-s]*/[a-z]*.py"):  # newer releases have moved much into packages
        yield from sorted(library.glob(pattern))


def _split_into_pages(files: Iterator[Path], characters: int, page_tokens: int) -> Iterator[_Page]:
    """Split the text files into pages at line ends, until about `characters` have been yielded.

    Files that are unreadable, binary or not UTF-8 are skipped.
    """
    for file in files:
        try:
            text = file.read_text("utf-8")
        except (OSError, UnicodeDecodeError):
            continue
        while text.strip() and "\0" not in text:
            page = text[: 4 * page_tokens]
            while estimate_text(page) > page_tokens:
                page = page[: len(page) * 9 // 10]
            if page != text:
                page = page[: page.rfind("\n") + 1] or page
            yield _Page(file, page)
            characters -= len(page)
            if characters <= 0:
                return
            text = text[len(page) :]


def _quotable_lines(page: _Page) -> list[str]:
    """Return the lines that can be identified by their first half, the longest first.

    Only lines of four words or more, at most 160 characters and no `<` count.
    """
    lines = (line.strip() for line in page.text.split("\n") if len(line) <= 160 and "<" not in line)
    usable = (line for line in lines if len(line.split()) >= 4 and page.text.count(_first_half(line)) == 1)
    return sorted(usable, key=len, reverse=True)


def _first_half(line: str) -> str:
    """Return the first half of a line's words."""
    words = line.split(" ")
    return " ".join(words[: len(words) // 2 + 1]).strip()
