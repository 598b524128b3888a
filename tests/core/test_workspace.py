import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage, ToolMessage

from lg_compact.core.cutting.cuts import Pointer
from lg_compact.core.cutting.shortening import distilled, shorten
from tests.support.agents import TASK, compactor_for, reading, rounds
from tests.support.fuzzing import json_values, seeded
from tests.support.model import scripted, text

POINTER = Pointer("m123abc", "recall")
LOG = "".join(f"line {n} of the build log\n" for n in range(3000))


def result(data, bulky=("data.stdout",), **fields):
    return {
        "protocol": "agentic-workspace/v1",
        "ok": False,
        "operation": "command.run",
        "summary": "The build failed",
        "retention": {"facts": ["libfoo 2.1 is required"], "omit_when_summarizing": list(bulky)},
        "artifacts": [{"kind": "log", "path": "logs/build.log", "sha256": "ab" * 32}],
        "data": data,
        **fields,
    }


def test_bulky_fields_give_way_and_evidence_stays():
    evidence = {"jobId": "job_77", "exitCode": 2, "timedOut": False, "signal": None, "nextActions": ["fix it, rerun"]}
    original = result({"stdout": LOG, "note": "kept as it is", **evidence}, error={"message": "no libfoo"}, novel=1)
    short = json.loads(shorten(json.dumps(original), 1500, POINTER))
    stdout = short["data"].pop("stdout")
    assert stdout.startswith("line 0 of")
    assert stdout.endswith("line 2999 of the build log")
    assert "characters left out; recall(ref='m123abc')" in short.pop("omitted")
    del original["data"]["stdout"]
    assert short == original


def test_ids_and_urls_inside_a_bulky_field_survive():
    sources = [{"id": f"source_{n}", "url": f"https://example.org/{n}", "body": LOG} for n in range(3)]
    data = {"project": {"sources": sources}, "stdout": f"{LOG}opened tx_5f1\n{LOG}"}
    short = distilled(json.dumps(result(data, ["$.data.project.sources", "data.stdout"])), POINTER)
    kept = json.loads(short)["data"]["project"]["sources"]
    assert [(source["id"], source["url"]) for source in kept] == [(s["id"], s["url"]) for s in sources]
    assert "tx_5f1" in short
    assert "build log" not in short


@pytest.mark.parametrize(("chars", "whole"), [(3000, True), (900, False)])
def test_the_call_that_resumes_an_approval_is_whole_or_absent(chars, whole):
    resume = {"tool": "write", "args": {"path": "a.py", "content": "x = 1 # set\n" * 100}}
    data = {"status": "pending_approval", "approval": {"id": "approval_3", "resume": resume}, "diff": LOG}
    short = json.loads(shorten(json.dumps(result(data, ["data.approval"])), chars, POINTER))["data"]
    assert (short["status"], short["approval"]["id"]) == ("pending_approval", "approval_3")
    assert short["approval"]["resume"] == resume if whole else POINTER.ref in short["approval"]["resume"]


def test_without_an_operation_it_is_an_ordinary_result():
    ordinary = json.dumps(result({"stdout": LOG}, operation=None))
    assert distilled(ordinary, POINTER) == ordinary


@pytest.mark.parametrize(
    "content", [json.dumps, lambda value: [{"type": "text", "text": json.dumps(value)}], lambda value: [value]]
)
def test_the_model_and_the_summarizer_get_the_distilled_result(content):
    model = scripted()
    compactor, _ = compactor_for(model)
    messages = [HumanMessage(TASK), reading(99), ToolMessage(content(result({"stdout": LOG})), tool_call_id="call99")]
    assert json.loads(compactor.maybe_compact(messages).view[-1].text)["retention"]["facts"] == [
        "libfoo 2.1 is required"
    ]
    compactor.maybe_compact([*messages, *rounds(12)])
    assert "libfoo 2.1 is required" in text(model.summary_requests[0])
    assert "build log" not in text(model.summary_requests[0])


paths = st.lists(st.sampled_from(["data", "$.data.a", "data.b", "data.a.b", "summary", "", "$.", 7, None]), max_size=3)


@seeded(150)
@given(
    st.dictionaries(st.sampled_from(["a", "b", "id", "approval"]), json_values) | json_values,
    paths,
    st.integers(700, 3000),
)
def test_any_payload_leaves_valid_json_with_what_must_survive(data, bulky, chars):
    original = result(data, bulky)
    short = shorten(json.dumps(original), chars, POINTER)
    assert len(short) <= chars
    for form in (short, distilled(json.dumps(original), POINTER)):
        assert all(json.loads(form)[key] == original[key] for key in ("ok", "summary", "retention", "artifacts"))


@seeded(100)
@given(
    st.dictionaries(st.sampled_from(["retention", "artifacts", "error", "data", "x"]), json_values),
    st.integers(120, 900),
)
def test_an_envelope_of_any_shape_stays_valid_json(fields, chars):
    short = shorten(json.dumps(result({}) | fields), chars, POINTER)
    assert len(short) <= chars
    assert isinstance(json.loads(short), dict)
