import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from tests.support.agents import TASK, call, prebuilt, readings, say, streamed
from tests.support.model import scripted


def nodes_run(agent):
    return " ".join(name for update in streamed(agent, TASK, "updates") for name in update)


def passes(agent):
    return [part.count("tools") for part in nodes_run(agent).split("compact")[1:]]


def test_its_nodes_are_visible():
    assert nodes_run(prebuilt(scripted(readings(1)))) == "compact model tools distill model"


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, [6, 6, 2]), ({"rounds_per_pass": 5}, [5, 5, 4]), ({"rounds_per_pass": 0}, [14])]
)
def test_a_pass_ends_at_the_round_cap(settings, expected):
    assert passes(prebuilt(scripted(readings(14, tokens=20)), **settings)) == expected


def test_a_pass_ends_early_when_the_view_crosses_the_trigger():
    agent = prebuilt(scripted(readings(6, tokens=700)), rounds_per_pass=50)
    assert passes(agent) == [5, 1]


def test_distill_writes_only_ledger_entries():
    [update] = [
        u["distill"] for u in streamed(prebuilt(scripted(readings(1, 3000))), TASK, "updates") if "distill" in u
    ]
    assert update.keys() == {"compaction", "rounds_in_pass"}
    assert update["compaction"].keys() == {"version", "edits"}


def test_a_tool_that_returns_directly_ends_the_run():
    @tool(return_direct=True)
    def finish() -> str:
        """End the job."""
        return "Finished."

    model = scripted([AIMessage("", tool_calls=[call("finish", "f")])])
    assert say(prebuilt(model, tools=[finish]), TASK)[-1].content == "Finished."
