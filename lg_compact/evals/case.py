"""Turn played scenarios into deepeval test cases."""

from typing import Unpack

from deepeval.test_case import LLMTestCase
from pydantic import PrivateAttr

from lg_compact.core.history.messages import encodable
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.evals.playback import Playback
from lg_compact.evals.results import Result
from lg_compact.evals.scenario import Scenario
from lg_compact.evals.setups import Agent, Setup
from lg_compact.evals.wording import text_in
from lg_compact.graph.choice import Model
from lg_compact.providers.backend import resolve_model


class _CompactionCase(LLMTestCase):
    _playback: Playback = PrivateAttr()


def compaction_case(
    scenario: Scenario,
    model: Model | None = None,
    *,
    settings: Settings | None = None,
    **keywords: Unpack[SettingsKeywords],
) -> LLMTestCase:
    """Play the scenario as an agent would have met it, force a compaction at its end, and return the test case.

    Its `actual_output` is the text of the last view, so deepeval's own metrics can read it too. `token_cost` is what
    the conversation would cost, and `completion_time` the seconds that its agent would wait for summaries.

    ```python
    assert_test(compaction_case(scenario, model, window=8192), metrics_for(scenario))
    ```

    Args:
        scenario: The conversation, and what must outlive its compaction.
        model: It writes the summaries and answers the probes. Without one, give `window`; digests then stand in.
        settings: A `Settings` object.
        **keywords: Single settings, which override it. `background` is always off.

    Raises:
        SettingsError: if a setting is wrong.
        ContextFitError: if the system prompt and the tools leave no room.
    """
    agent = Agent(resolve_model(model) if isinstance(model, str) else model, None, scenario.tools)
    setup = Setup("lg_compact", settings=Settings.of(keywords, settings))
    return _test_case_for(Playback(scenario, setup, agent, repeat=True))


def cases_of(result: Result) -> list[LLMTestCase]:
    """Return a test case for each scenario that a comparison played under one setup.

    ```python
    evaluate(cases_of(comparison["default"]), [FactRecallMetric(), ProbeMetric()])
    ```
    """
    return list(map(_test_case_for, result.playbacks))


def playback_of(case: LLMTestCase) -> Playback:
    """Return the playback that a case was made from. Raise `TypeError` for any other test case."""
    if not isinstance(case, _CompactionCase):
        raise TypeError("This metric measures a compaction. Make its test case with compaction_case().")
    return case._playback


def _test_case_for(playback: Playback) -> LLMTestCase:
    """Make a deepeval test case of a playback's last view, cost and waiting time."""
    scenario, bill = playback.scenario, playback.meter.bill
    case = _CompactionCase(
        name=scenario.name,
        input=f"{scenario.name}: {len(scenario.messages)} messages under {playback.setup.name}",
        actual_output=encodable(text_in(playback.compacted.view)),
        expected_output="\n".join(f"{fact.question} {fact.answer}" for fact in scenario.facts) or None,
        token_cost=bill.cost,
        completion_time=playback.meter.waiting,
        metadata={"cost_unit": "dollars" if bill.in_dollars else "input tokens", "compactions": playback.compactions},
    )
    case._playback = playback
    return case
