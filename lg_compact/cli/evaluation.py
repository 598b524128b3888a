"""`lg-compact eval`: compare setups on the user's own conversations."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from langchain_core.language_models import BaseChatModel

from lg_compact.cli import inspection, options, scoreboard
from lg_compact.cli.errors import CommandError
from lg_compact.cli.models import explaining_model_errors, optional_model, window_of
from lg_compact.cli.report import check_destination
from lg_compact.cli.terminal import Status, counted, err, print_json, say
from lg_compact.cli.threads import open_checkpoints
from lg_compact.cli.transcripts import read_conversation
from lg_compact.core.errors import UnknownWindowError
from lg_compact.core.history.messages import to_json
from lg_compact.core.settings import Settings
from lg_compact.core.tokens.bill import Charges
from lg_compact.evals import Comparison, Evaluation, Scenario, Setup, seeded_scenarios
from lg_compact.evals.evaluation import BASELINE, request_tokens
from lg_compact.evals.fixtures import MAX_SCENARIO_TOKENS, MIN_SCENARIO_TOKENS
from lg_compact.evals.question_file import add_questions, load_questions
from lg_compact.evals.questions import DEFAULT_COUNT
from lg_compact.evals.setups import AnySetup
from lg_compact.evals.spending import estimate_spending

_SEEDED_WINDOW = 8192
_SEEDED_NOTE = "These scenarios are made up, and favour digests. Choose settings on transcripts of your own."
_WINDOWS_PER_SCENARIO = 3
_SQLITE_HEADER = b"SQLite format 3\0"
_INTERRUPTED = 130


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Transcripts, or a SQLite file or postgresql:// URL with --thread. By default, the seeded scenarios.",
        ),
    ] = None,
    threads: Annotated[list[str] | None, typer.Option("--thread", "-t", help="A stored thread. Repeatable.")] = None,
    subgraph: Annotated[str, typer.Option(help="Read the subgraph that runs in this node of the thread.")] = "",
    window: options.Window = None,
    model: options.OptionalModel = None,
    base_url: options.BaseUrl = None,
    settings_files: Annotated[
        list[Path] | None, typer.Option("--settings", help="Compare this settings file too. Repeatable.")
    ] = None,
    folder: Annotated[
        Path, typer.Option("--dir", file_okay=False, help="Where the questions and the model's replies are saved.")
    ] = Path("lg-compact-eval"),
    questions: Annotated[
        Path | None, typer.Option(dir_okay=False, help="The file of questions. By default, questions.yaml in --dir.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=200, help="Questions to write on each transcript.")] = DEFAULT_COUNT,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="Requests to send side by side.")] = 4,
    fail_under: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="Fail if your settings, or else the default, answer a smaller share from view."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending money.")] = False,
    as_json: options.Json = False,
    html: Annotated[Path | None, typer.Option(dir_okay=False, help="Write a page with every answer.")] = None,
) -> None:
    """Find out whether compaction hurts your agent, and which settings to use."""
    sources, questions = sources or [], questions or folder / "questions.yaml"
    for path in (*sources, *(settings_files or ()), questions):
        check_destination(html, Path(path))
    own = [_load_setup(path, window) for path in dict.fromkeys(settings_files or ())]
    given = (options.settings_from(None, window).get("window"), *(setup.settings.window for setup in own))
    window = next((each for each in given if isinstance(each, int)), None)
    scenarios, last_window = _read_scenarios(sources, threads or [], subgraph)
    chat_model = optional_model(model, base_url, {"window": window})
    window = window or _default_window(chat_model, last_window, seeded=not scenarios)
    scenarios = _with_saved_questions(scenarios, questions) if scenarios else _seeded_scenarios_for(window)
    if fail_under is not None and not chat_model and not any(each.literal_facts for each in scenarios):
        raise CommandError("--fail-under needs answers to count. Give --model, or a file of questions in --questions.")

    spends = bool(chat_model) or any(setup.summarizer for setup in own)
    if spends:
        folder.mkdir(parents=True, exist_ok=True)
        questions.parent.mkdir(parents=True, exist_ok=True)
    status = Status(err)
    evaluation = Evaluation(
        chat_model,
        window=window,
        replies=folder / "replies.jsonl" if spends else None,
        concurrency=concurrency,
        progress=progress_callback(status),
    )
    setups = evaluation.usual_setups(scenarios, *own)
    say(f"Comparing {counted(len(setups), 'setup')} on {counted(len(scenarios), 'conversation')}.", console=err)
    if spends:
        announce_spending(evaluation, scenarios, setups, count, ask=not yes)
    with reporting_outcome(evaluation, chat_model, folder), status:
        if chat_model:
            scenarios = _with_written_questions(evaluation, scenarios, count, questions)
        comparison = evaluation.compare(scenarios, setups)

    notes = [baseline_note(evaluation, scenarios, setups)]
    if not (sources or threads):
        notes.append(_SEEDED_NOTE)
    elif any(fact.ref for scenario in scenarios for fact in scenario.facts):
        notes.append(f"The questions in {questions} are model-labelled.")
    comparison = replace(comparison, notes=[*notes, *comparison.notes])
    if html:
        scoreboard.write_page(html, comparison)
    if as_json:
        print_json(comparison.as_json())
    else:
        scoreboard.show(comparison)
    if fail_under is not None:
        _enforce_fail_under(comparison, [setup.name for setup in own or setups[:1]], fail_under)


def _load_setup(path: Path, window: int | None) -> Setup:
    """Load a settings file as a setup that is named after the file, and has no cache."""
    # The file's cache may be a live one, and summaries found there would look free.
    settings = Settings.of({**options.settings_from(path, window), "cache": None})
    return Setup(str(path), code=f"CompactionMiddleware(**load_settings({to_json(str(path))}))", settings=settings)


def _read_scenarios(sources: Sequence[str], threads: Sequence[str], subgraph: str) -> tuple[list[Scenario], int | None]:
    """Read the conversations. Also return the window of a stored thread's last call, if there is one.

    `threads` with no source are the chat's. Raise `CommandError` unless threads come with exactly one checkpointer.
    """
    if threads and not sources:
        sources = [str(options.chat_database())]
    stores = [source for source in sources if _is_checkpointer(source)]
    if len(stores) > 1:
        raise CommandError("Threads are read from one checkpointer at a time. Give only one.")
    if stores and not threads:
        raise CommandError("That is a checkpointer. Name a thread with --thread; `lg-compact inspect` lists them.")
    if (threads or subgraph) and not stores:
        raise CommandError("--thread and --subgraph need a SQLite checkpointer or a postgresql:// URL. Check the path.")
    scenarios, last_window = [], None
    paths = [Path(source) for source in dict.fromkeys(sources) if source not in stores]
    for path in paths:
        conversation = read_conversation(path)
        has_namesake = sum(other.name == path.name for other in paths) > 1
        name = str(path) if has_namesake else path.name
        scenarios.append(Scenario(name, conversation.messages, tools=conversation.tools))
    for store in stores:
        with open_checkpoints(store) as checkpoints:
            for thread_id in dict.fromkeys(threads):
                thread = inspection.find_thread(replace(checkpoints, subgraph=subgraph), thread_id)
                scenarios.append(Scenario(f"thread {thread_id} {subgraph}".strip(), thread.transcript.messages))
                if thread.ledger.last_call:
                    last_window = thread.ledger.last_call.usage.window
    return scenarios, last_window


def _is_checkpointer(source: str) -> bool:
    """Tell whether a source is a database URL or a SQLite file, rather than a transcript."""
    if "://" in source:
        return True
    path = Path(source).expanduser()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def _default_window(model: BaseChatModel | None, last_window: int | None, *, seeded: bool) -> int:
    """Return the model's window, or else a stored thread's `last_window`, for a user who gave none.

    The `seeded` scenarios get a small window, or the model's if that is smaller. For others, raise `CommandError` or
    `UnknownWindowError` if no window is known.
    """
    if seeded:
        # The scenarios are several windows long, which in a hosted model's window would be costly.
        try:
            return min(_SEEDED_WINDOW, window_of(model, {})) if model else _SEEDED_WINDOW
        except UnknownWindowError:
            return _SEEDED_WINDOW
    if model:
        return window_of(model, {})
    if last_window is None:
        raise CommandError("An evaluation needs a window. Give --model, or its size in tokens, as in --window 32768.")
    return last_window


def _seeded_scenarios_for(window: int) -> list[Scenario]:
    """Return the built-in scenarios, each a few times as long as the window."""
    return list(
        seeded_scenarios(
            tokens=max(MIN_SCENARIO_TOKENS, min(MAX_SCENARIO_TOKENS, _WINDOWS_PER_SCENARIO * window))
        ).values()
    )


def _with_saved_questions(scenarios: Sequence[Scenario], path: Path) -> list[Scenario]:
    """Return the scenarios with the questions that the file holds for each, if any.

    Raise `SettingsError` if the file is invalid, and `CommandError` if a question does not suit its transcript.
    """
    saved = load_questions(path)
    try:
        return [scenario.with_facts(saved.get(scenario.name, ())) for scenario in scenarios]
    except ValueError as error:
        raise CommandError(
            f"{path} does not suit the transcript. {error} Correct or remove that question. "
            "If the transcript is a new one, give another --dir to have new questions written."
        ) from None


def _with_written_questions(
    evaluation: Evaluation, scenarios: Sequence[Scenario], count: int, path: Path
) -> list[Scenario]:
    """Return the scenarios, with questions written by the model for those that have none.

    New questions are saved to the file. Print a line for each such scenario, or a warning if it got none.
    """
    bare = [scenario for scenario in scenarios if not scenario.facts]
    written = dict(zip(bare, evaluation.write_questions(bare, count), strict=True))
    for scenario in written.values():
        if scenario.facts:
            add_questions(path, scenario.name, scenario.facts)
            say(f"Saved {counted(len(scenario.facts), 'question')} on {scenario.name} to {path}.", console=err)
        else:
            say(
                f"Warning: the model wrote no question on {scenario.name} that it could answer from the originals. "
                f"Use a stronger model, or write some in {path}.",
                "yellow",
                console=err,
            )
    return [written.get(scenario, scenario) for scenario in scenarios]


def announce_spending(
    evaluation: Evaluation, scenarios: Sequence[Scenario], setups: Sequence[AnySetup], count: int = 0, *, ask: bool
) -> None:
    """Print what the run will spend. With `ask`, have a user at a terminal confirm before money is spent.

    `count` questions will be written for each scenario that has none. Exit if the user declines.
    """
    with Status(err) as status:
        show = progress_callback(status)
        estimate = estimate_spending(
            evaluation, scenarios, setups, count, lambda stage, done, total: show("Estimating", done, total)
        )
    requests, searches = estimate.requests, estimate.searches
    if not (requests or searches):
        say("No request will be sent: every reply that this run needs is saved.", console=err)
        return
    if requests:
        say(f"Expect to send about {counted(len(requests), 'request')}: {_rough_usage(requests)}.", console=err)
    if searches:
        say(
            "Each answer that is missing from a view adds a search. If every answer were missing, in every setup, "
            f"that would be about {_rough_usage(searches)} more.",
            console=err,
        )
    say("A provider's cache lowers these figures, and hidden reasoning raises them.", "dim", console=err)
    costs_money = any(charges.dollars for charges in (*requests, *searches))
    if ask and costs_money and sys.stdin.isatty() and not typer.confirm("Go on?", True, err=True):
        sys.exit(1)


def _rough_usage(requests: Sequence[Charges]) -> str:
    """Describe the requests' total tokens, to two significant digits, and their price."""
    total = sum(requests, Charges())
    prompt, output = (int(float(f"{tokens:.2g}")) for tokens in (total.prompt_tokens, total.output_tokens))
    return _usage_in_words(Charges(prompt, 0, output, total.dollars))


def _usage_in_words(charges: Charges) -> str:
    """Describe tokens, and their price if it is known."""
    tokens = f"{charges.prompt_tokens:,} input and {charges.output_tokens:,} output tokens"
    return f"{tokens} (${max(0.01, charges.dollars):,.2f})" if charges.dollars else tokens


def baseline_note(evaluation: Evaluation, scenarios: Sequence[Scenario], setups: Sequence[AnySetup]) -> str:
    """Return a note that says what the row without compaction is, or why there is none."""
    window = f"the window of {evaluation.window:,}"
    if evaluation.model_window != evaluation.window:
        window = f"the model's own window of {evaluation.model_window:,} (not the {evaluation.window:,} under test)"
    if any(setup.name == BASELINE for setup in setups):
        return f'"{BASELINE}" is a baseline that sends the whole transcript. It is shown when that fits in {window}.'
    longest = max(scenarios, key=request_tokens)
    unknown = " The model's own window is unknown." if evaluation.model and not evaluation.knows_model_window else ""
    return (
        f'There is no "{BASELINE}" row: the {request_tokens(longest):,} tokens of {longest.name} '
        f"leave no room for questions in {window}.{unknown}"
    )


def progress_callback(status: Status) -> Callable[[str, int, int], None]:
    """Make a callback that draws a bar for each stage. Where there is no terminal, it names each stage once."""
    begun = set[str]()

    def show(stage: str, done: int, total: int) -> None:
        """Draw the stage's bar, or without a terminal print its name the first time."""
        status.progress(stage, done, total, f"{done:,} of {total:,}")
        if stage not in begun and not err.is_terminal:
            say(f"{stage}...", console=err)
        begun.add(stage)

    return show


@contextmanager
def reporting_outcome(evaluation: Evaluation, model: BaseChatModel | None, folder: Path) -> Iterator[None]:
    """Turn a provider's failure into a `CommandError`, exit on Ctrl-C, and print what was spent in any case."""
    try:
        with explaining_model_errors(model) if model else nullcontext():
            yield
    except KeyboardInterrupt:
        saved = f" The replies so far are in {folder}: run the same command to go on." if model else ""
        say(f"Stopped.{saved}", console=err)
        sys.exit(_INTERRUPTED)
    finally:
        paid = evaluation.replies.paid
        if paid:
            spent = sum(paid, Charges())
            usage = f": {_usage_in_words(spent)}" if spent.prompt_tokens else ""
            say(f"Sent {counted(len(paid), 'request')}{usage}.", console=err)


def _enforce_fail_under(comparison: Comparison, names: Sequence[str], least: float) -> None:
    """Raise `CommandError` unless each named setup answers at least the share `least` from the view."""
    for result in map(comparison.__getitem__, names):
        if result.score is None:
            raise CommandError(f"--fail-under cannot pass {result.name}: {result.failure or 'nothing was asked'}.")
        if result.score < least:
            raise CommandError(f"{result.name} scored {result.score:.3f} from the view, below --fail-under {least:g}.")
