import json

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage

from bench.__main__ import SCRIPTED, main
from bench.contenders import FLOOR
from bench.model import Provider, UnpairedCallError
from bench.run import run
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
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")


def test_an_unknown_part_is_refused_with_the_choices(capsys):
    with pytest.raises(SystemExit):
        main(["speed"])
    assert "no part named 'speed'. Choose from survival, cost" in capsys.readouterr().err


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


def test_a_run_notices_an_agent_that_forgets():
    work = Workload(8192, by_bytes, seed=0).loop(5, facts=5)
    row = run(FLOOR, work)
    assert (row["in_view"], row["reachable"], row["requests_without_task"], row["unseen_results"]) == (1, 1, 5, 0)
