"""What can a model still answer after a long conversation? Compare the libraries on a LoCoMo or LongMemEval file."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from deepagents.backends import StateBackend
from deepagents.middleware import FilesystemMiddleware, SummarizationMiddleware
from langchain_core.language_models import BaseChatModel

from bench.datasets import read_dataset
from bench.part import silence
from lg_compact.cli import scoreboard
from lg_compact.cli.errors import EXPECTED, explain
from lg_compact.cli.evaluation import announce_spending, baseline_note, progress_callback, reporting_outcome
from lg_compact.cli.models import open_model
from lg_compact.cli.terminal import Status, err
from lg_compact.evals import Evaluation
from lg_compact.evals.peers import Middleware, PeerSetup


def _deepagents(model: BaseChatModel, window: int, trigger: int) -> list[Middleware]:
    """Set up the two parts of deepagents that manage context, as the other benchmarks do."""
    backend, when, keep = StateBackend(), ("tokens", trigger), ("tokens", window // 10)
    files = FilesystemMiddleware(
        backend=backend,
        tools=["read_file", "grep"],
        tool_token_limit_before_evict=window // 8,
        human_message_token_limit_before_evict=window // 4,
    )
    summaries = SummarizationMiddleware(
        model,
        backend=backend,
        trigger=when,
        keep=keep,
        trim_tokens_to_summarize=None,
        truncate_args_settings={"trigger": when, "keep": keep},
    )
    return [files, summaries]


DEEPAGENTS = PeerSetup("deepagents", _deepagents, code="create_deep_agent(model)")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.answers", description=__doc__)
    parser.add_argument("file", type=Path, help="such as locomo10.json or longmemeval_s.json")
    parser.add_argument("--model", required=True, help="such as openai:gpt-5-mini")
    parser.add_argument("--base-url", help="the server of a local model")
    parser.add_argument("--window", type=int, default=8192)
    parser.add_argument("--conversations", type=_positive, default=3, help="how many to draw from the file")
    parser.add_argument("--questions", type=_positive, default=24, help="how many to draw for each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("lg-compact-eval"), help="for the replies and the results")
    parser.add_argument("--yes", action="store_true", help="do not ask before spending money")
    given = parser.parse_args(argv)
    try:
        scenarios = read_dataset(given.file, given.conversations, given.questions, given.seed)
        model = open_model(given.model, given.base_url, {"window": given.window})
    except (ValueError, *EXPECTED) as error:
        parser.error(explain(error))
    given.output.mkdir(parents=True, exist_ok=True)
    status, replies = Status(err), given.output / "replies.jsonl"
    evaluation = Evaluation(model, window=given.window, replies=replies, progress=progress_callback(status))
    setups = evaluation.usual_setups(scenarios, DEEPAGENTS)
    announce_spending(evaluation, scenarios, setups, ask=not given.yes)
    with reporting_outcome(evaluation, model, given.output), status:
        comparison = evaluation.compare(scenarios, setups)
    drawn = ", ".join(scenario.name for scenario in scenarios)
    source = f"From {given.file.name}, seed {given.seed}: {drawn}. The grades are model-labelled."
    comparison = replace(comparison, notes=[source, baseline_note(evaluation, scenarios, setups), *comparison.notes])
    (given.output / "answers.json").write_text(json.dumps(comparison.as_json(), indent=1) + "\n")
    scoreboard.write_page(given.output / "answers.html", comparison)
    scoreboard.show(comparison)


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"give a whole number from 1, not {text!r}")
    return int(text)


if __name__ == "__main__":
    silence()
    try:
        main()
    except EXPECTED as error:
        sys.exit(f"Error: {explain(error)}")
