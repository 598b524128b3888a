import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.memory.digest import digest
from lg_compact.core.memory.index import index
from lg_compact.core.memory.names import names_in
from tests.support.exchanges import HOSTILE, exchange


def index_of(hidden, budget=2000, visible=()):
    return index(Transcript.of([*hidden, *visible, HumanMessage("Go on.")]), range(len(hidden)))(budget)


def test_changes_and_commands_are_listed_in_order_and_mere_looks_are_not():
    hidden = [
        *exchange("read_file", "def total_due(): ...", path="docs/notes.txt"),
        *exchange("editor", "done", command="str_replace", path="src/app.py"),
        *exchange("editor", "shown", command="view", path="src/util.py"),
        *exchange("bash", "", command="cat > run.sh <<EOF\nrm a.py\nEOF"),
        *exchange("bash", "exit code 0", command="grep -rn 'a > b.py' src | head"),
        *exchange("bash", "ValueError: bad rate\nexit code 2", command="cd /repo && make check"),
    ]
    refs = Transcript.of(hidden).refs
    assert index_of(hidden).splitlines()[1:-1] == [
        f"changed: src/app.py by str_replace, {refs[2]}",
        f"changed: run.sh by bash, {refs[6]}",
        "ran: make check -> exit 2: ValueError: bad rate",
    ]


PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-x\n+y\n*** Delete File: b.py\n*** End Patch"


@pytest.mark.parametrize(
    ("tool", "result", "arguments", "label"),
    [
        ("write_file", "Wrote 12 bytes to errors/a.py", {"path": "a.py"}, "changed: a.py"),
        ("editFile", '{"success": true}', {"filePath": "a.py"}, "changed: a.py"),
        ("apply_patch", "Success.", {"input": PATCH}, "changed: a.py"),
        ("apply_patch", "Success.", {"input": PATCH}, "deleted: b.py"),
        ("bash", "exit code 0", {"command": "rm a.py"}, "deleted: a.py"),
        ("bash", "exit code 0", {"command": "cd docs && echo x > a.py"}, "changed: docs/a.py"),
        ("bash", "exit code 0", {"command": "sort a.py > b.tmp && mv b.tmp a.py"}, "ran:"),
        ("edit_file", "Error: no match", {"path": "a.py"}, "called: edit_file(a.py) -> failed: Error: no match"),
        ("edit_file", "No replacement was performed.", {"path": "a.py"}, "called:"),
        ("edit_file", "Replaced 0 occurrences.", {"path": "a.py"}, "called:"),
        ("edit_file", "Fehler: Text fehlt", {"path": "a.py"}, "called:"),
        ("edit_file", '{"ok": false, "message": "not updated"}', {"path": "a.py"}, "called:"),
        ("edit_file", "Refused: the file changed on disk", {"path": "a.py"}, "called: edit_file(a.py) -> Refused: the"),
        ("edit_file", "File has been modified since read.", {"path": "a.py"}, "called:"),
        ("edit_file", "The file was updated by another process.", {"path": "a.py"}, "called:"),
        ("edit_file", "Found 3 matches; the text must be unique to be replaced", {"path": "a.py"}, "called:"),
        ("edit_file", "The file /src/a.py has been edited. Here is the result:", {"path": "a.py"}, "changed: a.py"),
        ("write_file", "File created successfully at: /src/a.py", {"path": "a.py"}, "changed: a.py"),
        ("search_replace", "The file has been updated", {"path": "a.py"}, "changed: a.py"),
        ("find_and_replace", "Replaced 3", {"path": "a.py"}, "changed: a.py"),
        ("open_ticket", "Ticket opened.", {"title": "Lift"}, "called: open_ticket(Lift) -> Ticket opened."),
        ("bash", "exit code 0", {"command": "sed --in-place s/x/y/ a.py"}, "ran: sed --in-place"),
        ("bash", "exit code 0", {"command": "find . -type f -exec sed -e s/x/y/ -i {} +"}, "ran: find"),
        ("apply_patch", "Invalid context", {"input": PATCH}, "called:"),
        ("bash", "exit code 0", {"command": "sed -i s/x/y/ a.py"}, "ran: sed -i s/x/y/ a.py -> exit 0"),
        ("bash", "exit code 0", {"command": "rm a.py || true"}, "ran:"),
        ("bash", "a.py: Permission denied\nexit code 0", {"command": "echo x > a.py; ls"}, "ran:"),
        ("bash", "pid 41", {"command": "npm start", "run_in_background": True}, "started in the background: npm"),
    ],
)
def test_a_file_is_called_changed_only_when_the_result_confirms_it(tool, result, arguments, label):
    text = index_of(exchange(tool, result, **arguments))
    assert f"\n{label}" in text
    assert ("\nchanged:" in text) == ("changed" in label or (tool == "apply_patch" and "deleted" in label))


def test_a_look_is_not_listed_whatever_else_its_name_holds():
    hidden = [*exchange("get_book", "ok", title="Emma"), *exchange("check_write_access", "ok", path="a.py")]
    hidden += [*exchange("open_file", "ok", path="a.py"), *exchange("open_page", "ok", url="https://example.com")]
    assert index_of(hidden) == ""


def test_changes_from_the_whole_thread_outrank_recent_commands():
    hidden = [*exchange("write_file", "ok", path="first.py"), *exchange("send_email", "Sent.", to="kim@example.com")]
    hidden += [message for n in range(400) for message in exchange("sh", "exit code 1", cmd=f"pytest t{n}.py")]
    text = index_of(hidden, 200)
    assert "changed: first.py" in text
    assert "called: send_email(kim@example.com) -> Sent." in text


def test_a_scratch_file_that_is_gone_is_not_listed():
    commands = ["cat old.py", "echo 1 > old.py", "echo 1 > tmp.py", "rm old.py tmp.py"]
    text = index_of([message for command in commands for message in exchange("sh", "exit code 0", cmd=command)])
    assert ("deleted: old.py" in text, "tmp.py" in text) == (True, False)


def test_changes_that_do_not_fit_are_counted():
    hidden = [message for n in range(30) for message in exchange("write_file", "ok", path=f"part{n}.py")]
    text = index_of(hidden, 300)
    assert f"({30 - text.count('changed:')} earlier changes are not listed)" in text
    assert "part29.py" in text


@pytest.mark.parametrize(
    "hidden",
    [
        exchange("sh", "DB_PASSWORD=tide9pool\nexit code 0", cmd="./show-env"),
        exchange("sh", "exit code 0", cmd="curl -X POST -H 'Authorization: Bearer tide9pool' example.com"),
        exchange("sh", "exit code 1", cmd="psql postgres://app:tide9pool@db/shop"),
        exchange("sh", "", cmd="export API_KEY='tide9pool' && deploy --token tide9pool"),
        exchange("create_user", '{"id": "usr_881", "api_key": "tide9pool"}', name="kim", password="tide9pool"),
        exchange("sh", "exit code 0", cmd="mysql -u root -ptide9pool -e 'drop table t'"),
        exchange("sh", "exit code 0", cmd="curl -u admin:tide9pool.x -X POST example.com"),
        exchange("sh", "exit code 0", cmd="docker login -u kim -p 'tide9pool' && app --db-password 'tide9pool'"),
        exchange("sh", "exit code 0", cmd="aws configure set aws_secret_access_key tide9pool/K7"),
        exchange("set_env", "Set DB_PASSWORD to tide9pool", name="DB_PASSWORD", value="tide9pool"),
        exchange("set_env", '{"name": "DB_PASSWORD", "value": "tide9pool"}', value="tide9pool", name="DB_PASSWORD"),
        exchange("create_key", "Made sk-live-tide9pool4ever0123456"),
    ],
)
def test_no_secret_is_copied_by_the_index_or_a_digest(hidden):
    assert index_of(hidden)
    assert "tide9pool" not in index_of(hidden) + digest(hidden)(2000)


def test_options_that_hold_no_password_are_not_masked():
    command = "mkdir -p build && mysql -P3306 -p shop && docker run -u 1000:1000 -p 80:80 app"
    assert f"ran: {command} ->" in index_of(exchange("sh", "exit code 0", cmd=command))


def test_an_id_is_listed_with_what_was_done_to_it():
    hidden = exchange("refund", "Error: already refunded", status="error", order="ORD-99812")
    assert "\ncalled: refund(ORD-99812) -> failed: Error: already refunded, m" in index_of(hidden)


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


def test_ids_are_listed_with_their_field_unless_they_are_in_view():
    order = {
        "order_id": "W881204",
        "placed": "2024-05-01T10:00",
        "total": 18.5,
        "items": [{"sku": "AX41"}, {"sku": "BX52"}],
    }
    text = index_of(exchange("get_order", json.dumps(order)), visible=[AIMessage("BX52 is out of stock.")])
    assert text == "<index>\nfrom get_order: order_id=W881204 sku=AX41\n</index>"


def test_an_id_that_was_used_outranks_newer_ones_that_were_only_listed():
    listing = json.dumps([f"acct_{n}" for n in range(1000, 1100)])
    hidden = [*exchange("find", "acct_7001"), *exchange("get", "ok", account="acct_7001"), *exchange("list", listing)]
    assert "acct_7001" in index_of(hidden, 60)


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
