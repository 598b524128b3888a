"""A played scenario as a deepeval test case."""

from typing import Unpack

from deepeval.test_case import LLMTestCase
from pydantic import PrivateAttr

from lg_compact.core.history.messages import encodable
from lg_compact.core.keywords import SettingsKeywords
from lg_compact.core.settings import Settings
from lg_compact.evals.playback import Playback
from lg_compact.evals.scenario import Scenario
from lg_compact.evals.wording import text_in
from lg_compact.graph.choice import Model


class _Case(LLMTestCase):
    _playback: Playback = PrivateAttr()


def compaction_case(
    scenario: Scenario,
    model: Model | None = None,
    *,
    settings: Settings | None = None,
    **keywords: Unpack[SettingsKeywords],
) -> LLMTestCase:
    """Play the scenario as an agent would have met it, force a compaction at its end, and return the test case.

    Its `actual_output` is the text of the last view, so deepeval's own metrics can read it too.

    Args:
        scenario: The conversation, and what must outlive its compaction.
        model: It writes the summaries and answers the probes. Without one, give `window`; digests then stand in.
        settings: A `Settings` object.
        **keywords: Single settings, which override it. `background` is always off.
    """
    playback = Playback(scenario, model, Settings.of(keywords, settings))
    case = _Case(
        name=scenario.name,
        input=f"{scenario.name}: {len(scenario.messages)} messages in a window of {playback.last.usage.window:,}",
        actual_output=encodable(text_in(playback.last.view)),
        expected_output="\n".join(f"{fact.question} {fact.answer}" for fact in scenario.facts) or None,
    )
    case._playback = playback
    return case


def playback_of(case: LLMTestCase) -> Playback:
    if not isinstance(case, _Case):
        raise TypeError("This metric measures a compaction. Make its test case with compaction_case().")
    return case._playback
