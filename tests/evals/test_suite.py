"""A suite as users write one. It runs under pytest and under `deepeval test run`, with no key."""

import pytest
from deepeval import assert_test
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from lg_compact.evals import compaction_case, metrics_for, seeded_scenarios

SCENARIOS = seeded_scenarios(tokens=10_000)


class FaithfulModel(BaseChatModel):
    """Stands in for yours. Its summaries repeat each of these facts that it is shown."""

    facts: dict[str, str]

    @property
    def _llm_type(self):
        return "faithful"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        shown = str(messages)
        lines = [f"{question} {answer}" for question, answer in self.facts.items() if answer in shown]
        summary = "\n".join(["Work went on.", *lines])
        return ChatResult(generations=[ChatGeneration(message=AIMessage(summary))])


@pytest.mark.parametrize("name", SCENARIOS)
def test_compaction(name):
    scenario = SCENARIOS[name]
    model = FaithfulModel(facts={fact.question: fact.answer for fact in scenario.facts})
    assert_test(compaction_case(scenario, model, window=4096), metrics_for(scenario))
