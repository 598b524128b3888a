from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from lg_compact import Compactor
from tests.support.agents import TASK, call, page
from tests.support.model import count, text


def counts_for(width):
    """How often the counter is asked while a round of so many results is made to fit."""
    asked = []

    def counter(messages, tools=()):
        asked.append(None)
        return count(messages, tools)

    calls = [call("read", f"c{n}", number=n) for n in range(width)]
    results = [ToolMessage(page(n, 80), tool_call_id=f"c{n}") for n in range(width)]
    compactor = Compactor(window=4096, summarizer="digest", counter=counter)
    view = compactor.maybe_compact([HumanMessage(TASK), AIMessage("", tool_calls=calls), *results]).view
    assert count(view) < 4096
    assert TASK in text(view)
    return len(asked)


def test_a_round_too_wide_for_its_refs_costs_about_as_much_for_each_result_as_one_that_fits():
    assert counts_for(300) / 300 < 3 * counts_for(50) / 50
