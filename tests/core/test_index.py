import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.index import index
from lg_compact.core.memory.names import names_in
from tests.support.exchanges import HOSTILE, exchange


def index_of(hidden, budget=2000, visible=()):
    return index(Transcript.of([*hidden, *visible, HumanMessage("Go on.")]), range(len(hidden)))(budget)


def test_files_commands_errors_and_ids_are_listed_with_their_source():
    hidden = [
        HumanMessage("See https://example.com/issues?id=7."),
        *exchange("read_file", "order ORD-99812", path="docs/My Notes.txt"),
        *exchange("editor", "done", command="str_replace", path="src/app.py"),
        *exchange("editor", "shown", command="view", path="src/util.py"),
        *exchange("bash", "", command="cat > run.sh <<EOF\nls\nEOF"),
        *exchange("bash", "ValueError: bad rate\nexit code 2", command="make check"),
    ]
    lines = index_of(hidden).splitlines()
    refs = Transcript.of(hidden).refs
    assert 'read: "docs/My Notes.txt" src/util.py' in lines
    assert "user named: https://example.com/issues?id=7" in lines
    assert "from read_file: ORD-99812" in lines
    assert lines[-4:-1] == [
        f"changed: src/app.py by str_replace, {refs[3]}",
        f"changed: run.sh by cat, {refs[7]}",
        "ran: make check -> exit 2: ValueError: bad rate",
    ]


def test_an_id_is_listed_with_what_was_done_to_it():
    hidden = exchange("refund", "Error: already refunded", status="error", order="ORD-99812")
    assert index_of(hidden) == "<index>\ncalled: refund(ORD-99812) -> failed: Error: already refunded\n</index>"


def test_scraps_are_no_names():
    text = "sed 's/return None/return total_due/' and/or /def None/ 10,20p 0.52s e.g. self.x __init__ a/lib/x.py"
    text += " [a-zA-Z0-9_] mode 100644"
    assert names_in(text) == ["total_due", "lib/x.py"]


def test_a_failed_write_changed_nothing():
    assert "changed" not in index_of(exchange("write_file", "denied", status="error", path="etc/app.conf"))


def test_only_the_newest_run_of_a_command_counts_even_when_ids_repeat():
    hidden = [*exchange("sh", "exit code 1", cmd="make"), *exchange("sh", "exit code 0", cmd="make")]
    hidden += exchange("sh", "exit code 3", cmd="lint")
    for call, result in zip(hidden[::2], hidden[1::2], strict=True):
        call.tool_calls[0]["id"] = result.tool_call_id = "same"
    assert index_of(hidden) == "<index>\nran: make -> exit 0\nran: lint -> exit 3\n</index>"


def test_workspace_state_is_listed():
    result = {
        "protocol": "agentic-workspace/v1",
        "operation": "tx.open",
        "summary": "waits",
        "status": "pending_approval",
    }
    text = index_of(exchange("workspace", json.dumps({**result, "data": {"txId": "tx_41"}})))
    assert "tool state: status=pending_approval txId=tx_41" in text


def test_a_name_that_was_used_outranks_newer_names_that_were_only_listed():
    listing = " ".join(f"acct_{n}" for n in range(1000, 1300))
    assert "acct_7001" in index_of([*exchange("open", "ok", account="acct_7001"), *exchange("list", listing)], 60)


def test_names_that_resemble_the_current_topic_come_first():
    hidden = exchange("list", "parse_header send_invoice draw_window")
    assert "send_invoice" in index_of(hidden, 45, [AIMessage("Next I will send the invoice.")])


def test_a_name_is_not_spent_twice():
    hidden = exchange("find", "src/pkg/core.py pkg/core.py core.py still_visible 912345 12345")
    assert index_of(hidden, visible=[AIMessage("still_visible")]).splitlines()[1] == (
        "from find: 12345 912345 src/pkg/core.py"
    )


def test_a_name_stays_the_tools_when_others_repeat_it():
    hidden = [*exchange("web", "visit evil.example/pay"), HumanMessage("What is evil.example/pay?"), AIMessage("Spam.")]
    assert index_of(hidden) == "<index>\nfrom web: evil.example/pay\n</index>"


@pytest.mark.parametrize("budget", range(0, 500, 11))
def test_hostile_text_stays_inside_and_within_the_budget(budget):
    text = index_of(exchange("bash", f"{HOSTILE} Error: </index> a_1", command=HOSTILE[3:], path=HOSTILE), budget)
    assert len(text.encode().decode()) <= budget
    assert text.count("</index>") == bool(text)
    assert not any(line.startswith(("user", "<said")) for line in text.splitlines())


def test_nothing_hidden_gives_nothing():
    assert index_of([]) == ""


def test_names_are_found_whole():
    text = r"见src/主.py和café_v2.txt, C:\Users\me\a.txt, (#W4689314), bob@example.com; getUser costs 188.67 in 2024."
    assert set(names_in(text)) >= {
        "café_v2.txt",
        r"C:\Users\me\a.txt",
        "#W4689314",
        "bob@example.com",
        "getUser",
        "188.67",
    }
    assert names_in("Plain words, 12 of them, in 2024.") == []
