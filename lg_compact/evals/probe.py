"""The metric that asks the model itself what it still knows."""

from typing import Any

from deepeval.errors import MissingTestCaseParamsError
from deepeval.models import DeepEvalBaseLLM
from langchain_core.language_models import BaseChatModel

from lg_compact.core.memory.lines import one_line
from lg_compact.evals.asking import Asker, is_unknown
from lg_compact.evals.grading import Judge
from lg_compact.evals.metrics import CompactionMetric, ScoreAndReason
from lg_compact.evals.playback import Playback
from lg_compact.evals.scenario import Fact
from lg_compact.evals.wording import mentions
from lg_compact.providers.backend import resolve_model


class ProbeMetric(CompactionMetric):
    """The share of the facts' questions that the model answers rightly from the compacted view. It may use `recall`.

    ```python
    assert_test(compaction_case(scenario, model), [ProbeMetric(0.9, judge=model)])
    ```

    Args:
        threshold: The lowest score that passes.
        judge: A LangChain model, its name, or a deepeval model. Without one, the reply must contain the answer.
    """

    title = "Probe answers"
    default_threshold = 0.7

    def __init__(
        self, threshold: float | None = None, *, judge: str | BaseChatModel | DeepEvalBaseLLM | None = None
    ) -> None:
        super().__init__(threshold)
        self.judge = resolve_model(judge) if isinstance(judge, str) else judge

    def _score_and_reason(self, playback: Playback) -> ScoreAndReason:
        if playback.agent.model is None:
            raise MissingTestCaseParamsError(f"{self.title} needs a model to ask. Pass one to compaction_case().")
        asker, wrong = Asker(playback.agent.model), []
        for fact in playback.scenario.facts:
            reply = asker.with_search(playback.compacted, fact).reply
            if not self._is_right(fact, reply):
                wrong.append(f'{fact.question} "{one_line(reply, 80)}", not {fact.answer}')
        return self._score_share(wrong, len(playback.scenario.facts), "questions", "were answered rightly")

    def _is_right(self, fact: Fact, reply: str) -> bool:
        """Grade a reply with the judge, or without one by whether it contains the answer.

        Raise `ValueError` if the judge says neither yes nor no.
        """
        if self.judge is None or is_unknown(reply):
            return mentions(reply, fact.answer)
        judge, said = self.judge, list[str]()

        def say(prompt: str) -> str:
            """Send a prompt to the judge, and record and return its reply."""
            text: Any = judge.generate(prompt) if isinstance(judge, DeepEvalBaseLLM) else Asker(judge).say(prompt)
            said.append(str(text[0] if isinstance(text, tuple) else text))  # deepeval's own models add the cost
            return said[-1]

        (ruling,) = Judge(say).rulings([(fact, reply)])
        if ruling is None:
            raise ValueError(f'The judge must reply yes or no, and said "{one_line(said[-1], 80)}".')
        return ruling
