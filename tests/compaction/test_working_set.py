"""What the work in hand depends on comes back after a compaction."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

from lg_compact import CompactionMiddleware, CompactionState
from tests.support.agents import TASK, compactor_for, history, page, read, rounds
from tests.support.exchanges import exchange
from tests.support.model import count, scripted, text

STEPS = "Weigh each crate before you label it."


def memory_after(messages, window=8192, later=None):
    compactor, _ = compactor_for(scripted(window=window, summarize="Things happened."), keep_tokens=0, keep_messages=0)
    view = compactor.maybe_compact([HumanMessage(TASK), *messages, *(later or rounds(4))], force=True).view
    return text(view).partition("</memory>")[0]


@pytest.mark.parametrize(
    ("loading", "tag"),
    [
        (exchange("read_file", STEPS, file_path="/skills/crates/SKILL.md"), "loaded_skill"),
        (exchange("load_skill", STEPS, name="crates"), "loaded_skill"),
        (
            [HumanMessage(STEPS, additional_kwargs={"lc_source": "pinned_skill", "skill": {"path": "/a"}})],
            "loaded_skill",
        ),
        (exchange("ExitPlanMode", "Approved.", plan=STEPS), "submitted_plan"),
    ],
)
def test_a_loaded_skill_or_submitted_plan_comes_back_once(loading, tag):
    memory = memory_after([*loading, *rounds(1, first=9)], later=[HumanMessage("Go on."), *rounds(4)])
    assert f"{STEPS}\n</{tag}>" in memory
    assert memory.count(STEPS) == 1


def test_a_refused_plan_does_not_come_back():
    assert "<submitted_plan" not in memory_after(exchange("ExitPlanMode", "No.", status="error", plan=STEPS))


def test_a_long_skill_is_cut_to_its_budget():
    memory = memory_after(exchange("load_skill", page(7, 20_000), name="crates"), window=200_000)
    assert 3000 < len(memory.partition("<loaded_skill")[2]) // 4 <= 5100


def test_the_files_last_read_come_back_in_a_large_window_marked_where_they_changed():
    messages = [
        *exchange("read_file", "rate = 1", path="shop/tax.py"),
        *exchange("bash", "size = 2", command="cat shop/box.py"),
        *exchange("read_file", "DB_PASSWORD=tide9pool", path=".env"),
        *exchange("edit_file", "Edited.", path="/repo/shop/tax.py"),
    ]
    box, tax = memory_after(messages, window=200_000).split("<loaded_file ")[1:]
    assert ("size = 2" in box, "changed since" in box) == (True, False)
    assert ("rate = 1" in tax, "changed since" in tax) == (True, True)
    assert "<loaded_file" not in memory_after(messages, window=16_000)


def test_jobs_that_still_run_are_listed():
    class WithJobs(CompactionState):
        async_tasks: dict

    jobs = {name: {"task_id": name, "agent_name": "clerk", "status": name[4:]} for name in ("job-running", "job-error")}
    agent = create_agent(
        model := scripted(), [read], middleware=[CompactionMiddleware(counter=count)], state_schema=WithJobs
    )
    agent.invoke({"messages": history(14), "async_tasks": jobs})
    assert '<kept_state key="async_tasks">\n- [running] job-running clerk\n</kept_state>' in model.seen
