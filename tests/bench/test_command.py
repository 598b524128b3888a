import json
import pickle

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage

from bench.__main__ import SCRIPTED, main
from bench.contenders import COMPARED, FLOOR
from bench.model import Provider, UnpairedCallError
from bench.part import Options
from bench.run import run
from bench.survival import totals
from bench.tokens import by_bytes
from bench.workloads import Workload


def test_every_scripted_part_runs_and_lands_in_the_tables_and_the_plot(tmp_path):
    main(["scripted", "--quick", "--output", str(tmp_path)])
    page = (tmp_path / "README.md").read_text()
    for part in SCRIPTED:
        result = json.loads((tmp_path / f"{part.name}.json").read_text())
        assert result["versions"]["deepagents"]
        assert f"## {part.title}" in page
        for table in part.tables:
            assert all(table.columns.keys() <= row.keys() for row in table.rows(result["rows"]))
    # Each setup's column has its own cost, and not that of a cheaper setup.
    costs = [row for row in json.loads((tmp_path / "cost.json").read_text())["rows"] if row["is_usual"]]
    assert [row["contender"] for row in costs] == [contender.name for contender in COMPARED]
    assert f"| Cost, with a prefix cache | {' | '.join(str(row['cost']) for row in costs[:3])} |" in page
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")


def test_a_job_that_is_not_timed_gives_the_same_row_after_being_sent_to_a_process():
    jobs = [job for part in SCRIPTED if not part.timed for job in part.jobs(Options(quick=True))]
    sent = pickle.loads(pickle.dumps(jobs))
    assert sent[-1]() == jobs[-1]()


def test_an_unknown_part_is_refused_with_the_choices(capsys):
    with pytest.raises(SystemExit):
        main(["speed"])
    assert "no part named 'speed'. Choose from survival, bills" in capsys.readouterr().err


def test_the_model_bills_a_shared_prefix_as_cached_and_refuses_what_a_provider_would():
    provider = Provider(work := Workload(100, len, seed=0))
    provider.act([HumanMessage("abc")], ())
    provider.act([HumanMessage("abc"), HumanMessage("de")], ())
    provider.act([HumanMessage("abX")], ())
    # A message takes 4 tokens, and 7 more for "human:\n".
    assert (provider.fresh_tokens, provider.cached_tokens) == (14 + 13 + 5, 14 + 9)
    with pytest.raises(ContextOverflowError):
        provider.act([HumanMessage("x" * 90)], ())
    with pytest.raises(UnpairedCallError):
        provider.act([AIMessage("", tool_calls=[work.reading(1)])], ())


def test_a_summary_is_as_long_as_a_strong_models_and_billed_as_output():
    provider = Provider(Workload(200_000, by_bytes, seed=0))
    written = by_bytes(provider.summarize([HumanMessage("abc")], ()).text)
    assert 900 < written < 1000
    assert provider.billed() == provider.fresh_tokens + 5 * written


def test_every_contender_has_the_same_messages_channel():
    work = Workload(8192, by_bytes, seed=0)
    agents = [contender.agent(Provider(work).model(), work.tools(), work.window) for contender in (FLOOR, *COMPARED)]
    assert len({agent.channels["messages"].reducer for agent in agents}) == 1


def test_the_facts_of_a_run_that_failed_are_not_counted():
    finished = run(FLOOR, Workload(8192, by_bytes, seed=0).loop(5, facts=5))
    failed = run(FLOOR, Workload(8192, by_bytes, seed=0).loop(3, facts=3, share=30))
    (total,) = totals([finished, failed])
    assert (total["runs"], total["finished"], total["facts"]) == (2, 1, 5)


def test_a_run_notices_an_agent_that_forgets():
    work = Workload(8192, by_bytes, seed=0).loop(5, facts=5)
    row = run(FLOOR, work)
    assert (row["in_view"], row["reachable"], row["requests_without_task"], row["unseen_results"]) == (1, 1, 5, 0)
