"""Read a LoCoMo or LongMemEval file as scenarios. The questions and answers are the data set's own."""

import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from lg_compact.core.history.transcript import Transcript
from lg_compact.evals import Fact, Scenario

Record = Mapping[str, Any]

_LOCOMO_UNANSWERABLE = 5


def read_dataset(path: Path, conversations: int, questions: int, seed: int) -> list[Scenario]:
    """Draw at most so many conversations, with so many questions each.

    Questions that have no answer are left out, since a setup that keeps nothing would get them right.

    Raises:
        ValueError: if the file is in neither format, or has no question to ask.
    """
    pick = random.Random(seed)
    try:
        records = json.loads(path.read_bytes())
        scenarios: list[Scenario] = []
        for record in pick.sample(records, len(records)):
            scenario = _locomo(record) if "qa" in record else _long_mem_eval(record)
            if scenario.facts:
                scenarios.append(scenario.with_facts(pick.sample(scenario.facts, min(questions, len(scenario.facts)))))
            if len(scenarios) == conversations:
                break
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is neither a LoCoMo nor a LongMemEval file: {error!r}.") from None
    if not scenarios:
        raise ValueError(f"{path} has no question with an answer.")
    return scenarios


def _locomo(record: Record) -> Scenario:
    """Two people talk, and take the roles of user and assistant in turn. Each message names its speaker."""
    talk, messages, positions = record["conversation"], list[BaseMessage](), {}
    sessions = sorted(int(key[8:]) for key in talk if key.startswith("session_") and key[8:].isdigit())
    for session in sessions:
        for number, turn in enumerate(talk[f"session_{session}"]):
            date = "" if number else f"({talk[f'session_{session}_date_time']}) "
            picture = f" [shares {turn['blip_caption']}]" if turn.get("blip_caption") else ""
            positions[turn["dia_id"]] = len(messages)
            kind = AIMessage if len(messages) % 2 else HumanMessage
            messages.append(kind(f"{date}{turn['speaker']}: {turn['text']}{picture}"))
    refs, facts = Transcript.of(messages).refs, []
    for item in record["qa"]:
        cited = [positions[turn] for turn in item["evidence"] if turn in positions]
        if cited and item["category"] != _LOCOMO_UNANSWERABLE:
            facts.append(Fact(item["question"], str(item["answer"]), ref=refs[cited[0]]))
    return Scenario(record["sample_id"], messages, facts=facts)


def _long_mem_eval(record: Record) -> Scenario:
    """Many dated chats, and one question on them."""
    sessions: Sequence[tuple[str, Any]] = list(zip(record["haystack_dates"], record["haystack_sessions"], strict=True))
    messages, cited = list[BaseMessage](), []
    for date, turns in sorted(sessions, key=lambda session: session[0]):
        for number, turn in enumerate(turns):
            if turn.get("has_answer"):
                cited.append(len(messages))
            kind = HumanMessage if turn["role"] == "user" else AIMessage
            messages.append(kind(turn["content"] if number else f"({date}) {turn['content']}"))
    facts = []
    if cited and not record["question_id"].endswith("_abs"):
        question = f"Today is {record['question_date']}. {record['question']}"
        facts.append(Fact(question, str(record["answer"]), ref=Transcript.of(messages).refs[cited[-1]]))
    return Scenario(record["question_id"], messages, facts=facts)
