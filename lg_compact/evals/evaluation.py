"""Compare setups on the same conversations: write questions, play, ask, and grade."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable

from lg_compact.core.errors import ContextFitError, SettingsError, UnknownWindowError
from lg_compact.core.settings import Settings
from lg_compact.evals.asking import BATCH_SIZE, Asker, Searched, in_batches, is_unknown
from lg_compact.evals.grading import Attempt, Judge, needs_ruling
from lg_compact.evals.meter import tokens_in
from lg_compact.evals.peers import langchain_setup
from lg_compact.evals.playback import Playback
from lg_compact.evals.questions import DEFAULT_COUNT, choose_questions, split_into_parts, write_checked_questions
from lg_compact.evals.replies import Replies
from lg_compact.evals.results import MOMENTS, Answer, Comparison, Moment, Result
from lg_compact.evals.scenario import Fact, Scenario
from lg_compact.evals.setups import Agent, AnySetup, Setup, Thread
from lg_compact.evals.wording import text_in
from lg_compact.providers.backend import Backends, resolve_model
from lg_compact.providers.errors import overflow_in
from lg_compact.providers.schemas import schema_of

T = TypeVar("T")
R = TypeVar("R")

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and how much there is."""

BASELINE = "no compaction"
"""The name of the setup that sends the whole transcript."""

# The rest is for the questions, the reply and the error of the estimate.
_UNCOMPACTED_SHARE = 0.85


@dataclass(frozen=True)
class _AskedQuestion:
    """One question, put to one setup at one moment."""

    playback: Playback
    moment: Moment
    fact: Fact
    reply: str
    searched: Searched = field(default_factory=Searched)


class Evaluation:
    """Compares ways of staying inside a window, by what a model can still answer under each.

    ```python
    evaluation = Evaluation("openai:gpt-5-mini", window=16_384, replies="replies.jsonl")
    scenarios = evaluation.write_questions([Scenario("support", messages)])
    print(evaluation.compare(scenarios).recommendation.code)
    ```

    Args:
        model: Writes the questions and the summaries, answers, and grades. Without one, digests stand in for
            summaries, and answers are only looked for in the view.
        window: The window to evaluate, in tokens. By default, the model's.
        replies: A file in which to save every reply, so that a later run pays for none of them again.
        concurrency: How many conversations or questions to work on at once.
        progress: Called with the name of a stage, how much of it is done, and how much there is.

    Raises:
        SettingsError: if the model cannot be set up, or a number is out of range.
        UnknownWindowError: if no window is given, and the model's cannot be found.
    """

    def __init__(
        self,
        model: str | BaseChatModel | None = None,
        *,
        window: int | None = None,
        replies: str | Path | None = None,
        concurrency: int = 4,
        progress: Progress = lambda stage, done, total: None,
    ) -> None:
        Settings.of({"window": window, "concurrency": concurrency})
        given = resolve_model(model) if model else None
        backend = Backends().of(given)
        self.window = window or backend.window().tokens
        try:
            self.model_window = backend.window().tokens
            """How much the model can really read, which may be more than the window under test."""
            self.knows_model_window = True
        except UnknownWindowError:
            self.model_window, self.knows_model_window = self.window, False
        self.replies = Replies(Path(replies) if replies else None)
        self._given_model = given
        self._concurrency = 1 if backend.shares_window else concurrency
        self._progress = progress

    @cached_property
    def model(self) -> Runnable[Any, Any] | None:
        """The model, set to use the saved replies."""
        return self.replies.attach(self._given_model) if self._given_model else None

    def with_replies(self, replies: Replies, progress: Progress) -> "Evaluation":
        """Return a copy that takes its replies from `replies`, and reports to `progress`."""
        copy = Evaluation(self._given_model, window=self.window, concurrency=self._concurrency, progress=progress)
        copy.replies = replies
        return copy

    def write_questions(self, scenarios: Sequence[Scenario], count: int = DEFAULT_COUNT) -> list[Scenario]:
        """Return the scenarios with up to `count` model-labelled questions each, in place of their facts.

        Each question cites its message, and is dropped unless the model can answer it from the originals.

        Raises:
            SettingsError: if there is no model.
        """
        asker, judge = self._asker, self._judge
        jobs = [
            (scenario, part) for scenario in scenarios for part in split_into_parts(scenario, self.model_window, count)
        ]
        found = self._run_concurrently("Questions", lambda job: write_checked_questions(job[1], asker, judge), jobs)
        written: dict[Scenario, list[Fact]] = {scenario: [] for scenario in scenarios}
        for (scenario, _), facts in zip(jobs, found, strict=True):
            written[scenario] += facts
        return [scenario.with_facts(choose_questions(scenario, written[scenario], count)) for scenario in scenarios]

    def usual_setups(self, scenarios: Sequence[Scenario], *others: AnySetup) -> list[AnySetup]:
        """List the setups to compare: the default, `trigger="cost"`, digests, `others`, LangChain's and no compaction.

        Digests and LangChain's are left out if there is no model. No compaction is a baseline that runs in
        `model_window`. It is left out unless every scenario fits there.
        """
        setups: list[AnySetup] = [Setup("default"), Setup('trigger="cost"', trigger="cost")]
        if self.model:
            setups += [Setup("digests", summarizer="digest"), *others, langchain_setup(self.window)]
        else:
            setups += others
        if all(request_tokens(scenario) <= _UNCOMPACTED_SHARE * self.model_window for scenario in scenarios):
            setups.append(Setup(BASELINE, enabled=False, window=self.model_window))
        return setups

    def compare(self, scenarios: Sequence[Scenario], setups: Sequence[AnySetup] | None = None) -> Comparison:
        """Play every scenario under every setup, and ask its questions at the end and just after a compaction.

        Args:
            scenarios: The conversations, with their questions as `facts`.
            setups: By default, `usual_setups`. The others are compared with the first.

        Raises:
            ValueError: if there is no scenario or no setup, or two setups have one name.
            ContextFitError: if a system prompt and its tools leave the first setup no room.
        """
        setups = self.usual_setups(scenarios) if setups is None else setups
        if not scenarios or not setups or len({setup.name for setup in setups}) < len(setups):
            raise ValueError("A comparison needs a scenario and a setup, and each setup needs a name of its own.")
        results = self._play_all(scenarios, setups)
        playbacks = [playback for result in results for playback in result.playbacks]
        answers = self._ask_and_grade(playbacks) if self.model else {each: _look_up_answers(each) for each in playbacks}
        results = [
            replace(result, answers=[answer for playback in result.playbacks for answer in answers[playback]])
            for result in results
        ]
        name = self._asker.name if self.model else None
        return Comparison(results, self.window, name, self._caveats(results))

    @cached_property
    def _asker(self) -> Asker:
        """The `Asker` for the model. Raises `SettingsError` if there is no model."""
        if self.model is None:
            raise SettingsError("Writing questions needs a model. Pass one as `model`.")
        return Asker(self.model, self.model_window)

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self._asker.say)

    def _play_all(self, scenarios: Sequence[Scenario], setups: Sequence[AnySetup]) -> list[Result]:
        """Play every scenario under every setup, and return each setup's result, still without answers.

        A setup other than the first that runs out of room gets a `failure`. Any other error is raised.
        """
        total = len(setups) * sum(len(scenario.messages) for scenario in scenarios)
        done, lock = 0, threading.Lock()

        def on_step(added: int) -> None:
            """Report that `added` more messages were played, or stop if the evaluation was interrupted."""
            nonlocal done
            if self.replies.stopped.is_set():
                raise KeyboardInterrupt
            with lock:
                done += added
                self._progress("Playing", done, total)

        def play(job: tuple[Scenario, AnySetup]) -> Playback | str:
            """Play one scenario under one setup. If it runs out of room, return the reason instead.

            For the first setup, that error is raised, as is any other.
            """
            scenario, setup = job
            agent = Agent(self.model, self.window, scenario.tools, self.replies)
            try:
                return Playback(scenario, setup, agent, on_step=on_step)
            except Exception as error:
                # Running out of room is a finding about the setup. Any other error ends the evaluation.
                if setup is setups[0] or not (isinstance(error, ContextFitError) or overflow_in(error)):
                    raise
                return f"it ran out of room on {scenario.name}: {error}"

        played = self._run_concurrently(None, play, list(product(scenarios, setups)))
        results = []
        for number, setup in enumerate(setups):
            own = played[number :: len(setups)]
            failure = next((each for each in own if isinstance(each, str)), "")
            playbacks = [] if failure else [each for each in own if isinstance(each, Playback)]
            results.append(Result(setup, playbacks, failure=failure))
        return results

    def _ask_and_grade(self, playbacks: Sequence[Playback]) -> dict[Playback, list[Answer]]:
        """Ask each playback's questions at both moments, search for the unknown answers, and grade the replies."""
        asker = self._asker

        def from_view(job: tuple[Playback, Moment]) -> list[_AskedQuestion]:
            """Ask all of one playback's questions at one moment, with no tool."""
            playback, moment = job
            replies = asker.from_view(_thread_at(playback, moment), playback.scenario.facts)
            return [
                _AskedQuestion(playback, moment, *pair) for pair in zip(playback.scenario.facts, replies, strict=True)
            ]

        def with_search(each: _AskedQuestion) -> _AskedQuestion:
            """Ask a question again, and let the model search."""
            return replace(each, searched=asker.with_search(_thread_at(each.playback, each.moment), each.fact))

        asked = [
            each
            for some in self._run_concurrently("Asking", from_view, list(product(playbacks, MOMENTS)))
            for each in some
        ]
        # An agent searches only when it knows that it does not know. A wrong answer gets no second try.
        unknown = [each for each in asked if is_unknown(each.reply) and each.playback.end.can_search]
        searched = dict(zip(unknown, self._run_concurrently("Searching", with_search, unknown), strict=True))
        asked = [searched.get(each, each) for each in asked]
        is_right = self._grade([(each.fact, reply) for each in asked for reply in (each.reply, each.searched.reply)])
        answers: dict[Playback, list[Answer]] = {playback: [] for playback in playbacks}
        for each in asked:
            seen, found = is_right[each.fact, each.reply], is_right[each.fact, each.searched.reply]
            scenario, reply, calls = each.playback.scenario, each.searched.reply or each.reply, each.searched.calls
            answers[each.playback].append(Answer(scenario, each.fact, each.moment, reply, seen, seen or found, calls))
        return answers

    def _grade(self, attempts: Sequence[Attempt]) -> dict[Attempt, bool]:
        """Grade each different reply once, so that the same words get the same grade under every setup."""
        different = sorted(set(attempts), key=lambda each: (each[0].question, each[1], repr(each[0])))
        plain = [attempt for attempt in different if not needs_ruling(attempt)]
        batches = [plain, *in_batches(list(filter(needs_ruling, different)), BATCH_SIZE)]
        grades = self._run_concurrently("Grading", self._judge.grade, batches)
        return {
            attempt: grade
            for batch, some in zip(batches, grades, strict=True)
            for attempt, grade in zip(batch, some, strict=True)
        }

    def _run_concurrently(self, stage: str | None, work: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
        """Return `work(job)` for each job, and report the progress under the name `stage`, if one is given.

        An error or Ctrl-C cancels the other jobs and is raised, once the requests under way have finished and are
        saved.
        """
        if stage and jobs:
            self._progress(stage, 0, len(jobs))
        with ThreadPoolExecutor(self._concurrency) as pool:
            try:
                futures = [pool.submit(work, job) for job in jobs]
                for done, future in enumerate(as_completed(futures), 1):
                    future.result()
                    if stage:
                        self._progress(stage, done, len(jobs))
            except BaseException as error:
                self.replies.stopped.set()
                if isinstance(error, KeyboardInterrupt):
                    self._progress("Stopping", 0, 1)
                pool.shutdown(cancel_futures=True)
                self.replies.stopped.clear()
                raise
        return [future.result() for future in futures]

    def _caveats(self, results: Sequence[Result]) -> list[str]:
        """List what is missing from these results, or limits their meaning.

        This may call the model, to check its grading.
        """
        notes, asked = [], any(result.answers for result in results)
        if not self.model:
            notes.append(
                "There was no model, so digests stood in for summaries. Missing: the model's answers, answers with "
                "recall, waiting, prices, and LangChain's middleware."
            )
        elif not asked:
            notes.append("There were no questions, so answers are missing.")
        elif not self._judge.is_reliable:
            notes.append("The model failed a check of its grading, so a reply counts only if it contains the answer.")
        if not results[0].compactions:
            notes.append(
                f"In a window of {self.window:,} these conversations never made {results[0].name} compact. Only the "
                "answers after a forced compaction say anything about it. A smaller window will show more."
            )
        return notes


def request_tokens(scenario: Scenario) -> int:
    """Estimate the tokens of a request with the whole conversation in it."""
    return tokens_in(scenario.messages, [schema_of(tool) for tool in scenario.tools])


def _thread_at(playback: Playback, moment: Moment) -> Thread:
    """Return the playback's thread at the end of the conversation, or just after the forced compaction."""
    return playback.end if moment == "end" else playback.compacted


def _look_up_answers(playback: Playback) -> list[Answer]:
    """Look for each answer word for word in the playback's views, where there is no model to ask."""
    scenario, answers = playback.scenario, []
    for moment in MOMENTS:
        text = text_in(_thread_at(playback, moment).view)
        for fact in scenario.literal_facts:
            is_kept = scenario.is_kept(fact, text)
            answers.append(Answer(scenario, fact, moment, "", from_view=is_kept, with_search=is_kept))
    return answers
