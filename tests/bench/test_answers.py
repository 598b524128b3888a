import json

import pytest

from bench.answers import main
from bench.datasets import read_dataset
from tests.support.reader import CODES, keep_the_codes, reader

CHATTER = "We talked about the weather and the garden for a good while. " * 12
LINES = [line for door, code in CODES.items() for line in (f"The code for {door} is {code}.", *[CHATTER] * 3)]


def locomo():
    turns = [{"speaker": "Ada", "dia_id": f"D1:{at}", "text": line} for at, line in enumerate([*LINES, *[CHATTER] * 8])]
    asked = [
        {"question": f"What is the code for {door}?", "answer": code, "evidence": [f"D1:{4 * at}"], "category": 1}
        for at, (door, code) in enumerate(CODES.items())
    ]
    unanswerable = {"question": "And the safe?", "adversarial_answer": "k1", "evidence": ["D1:0"], "category": 5}
    talk = {"speaker_a": "Ada", "session_1_date_time": "8 May, 2023", "session_1": turns}
    return [{"sample_id": "conv-1", "conversation": talk, "qa": [*asked, unanswerable]}]


def test_every_library_is_asked_and_deepagents_searches_its_own_files(tmp_path, monkeypatch):
    def forget_one(messages):
        return keep_the_codes(messages).replace("The code for door1", "")

    model = reader(summarize=forget_one)
    monkeypatch.setattr("lg_compact.cli.models.resolve_model", lambda *_, **__: model)
    (file := tmp_path / "locomo.json").write_text(json.dumps(locomo()))
    main([str(file), "--model", "any", "--window", "4096", "--output", str(tmp_path)])
    setups = {setup["name"]: setup for setup in json.loads((tmp_path / "answers.json").read_text())["setups"]}
    assert setups["LangChain"]["from_view"] == setups["deepagents"]["from_view"] == {"end": 7, "compacted": 7}
    assert setups["deepagents"]["with_search"] == setups["default"]["with_search"] == {"end": 8, "compacted": 8}
    assert setups["deepagents"]["compactions"] > 0


def test_long_mem_eval_is_read_in_order_of_date_without_its_abstentions(tmp_path):
    record = {
        "question_id": "q1",
        "question": "How many cats have I?",
        "answer": 2,
        "question_date": "2023/06/01 (Thu) 10:00",
        "haystack_dates": ["2023/05/20 (Sat) 02:21", "2023/04/02 (Sun) 09:00"],
        "haystack_sessions": [
            [
                {"role": "user", "content": "I got another.", "has_answer": True},
                {"role": "assistant", "content": "Oh!"},
            ],
            [{"role": "user", "content": "I have a cat."}, {"role": "assistant", "content": "Nice."}],
        ],
    }
    (file := tmp_path / "data.json").write_text(json.dumps([record, {**record, "question_id": "q2_abs"}]))
    (scenario,) = read_dataset(file, conversations=5, questions=5, seed=0)
    (fact,) = scenario.facts
    assert (fact.question, fact.answer) == ("Today is 2023/06/01 (Thu) 10:00. How many cats have I?", "2")
    assert scenario.messages[2].text == "(2023/05/20 (Sat) 02:21) I got another."
    assert fact.ref == scenario.transcript.refs[2]


@pytest.mark.parametrize("content", ["{}", "[1]", '[{"qa": []}]', "not JSON"])
def test_another_kind_of_file_is_refused(content, tmp_path, capsys):
    (file := tmp_path / "data.json").write_text(content)
    with pytest.raises(SystemExit):
        main([str(file), "--model", "any"])
    assert "neither a LoCoMo nor a LongMemEval file" in capsys.readouterr().err
