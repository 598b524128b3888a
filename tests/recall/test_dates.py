from datetime import UTC, datetime

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact.core.history.dates import dates_of, stamp_of
from lg_compact.core.history.transcript import Transcript


@pytest.mark.parametrize(
    ("text", "date"),
    [
        ("(1:56 pm on 8 May, 2023) Ann: Hi", "8 May, 2023"),
        ("[2025-03-04T09:15:00Z] Hi", "2025-03-04"),
        ("[2025/03/04 (Tue) 09:15] Hi", "2025/03/04"),
        ("3/4/25, 9:15 PM - Ann: Hi", "3/4/25"),
        ("## Tuesday, March 4th, 2025\nHi", "Tuesday, March 4th, 2025"),
        ("Date: 04.03.2025\nHi", "04.03.2025"),
        ("[2025年3月4日] 你好", "2025年3月4日"),
        ("# Policy\n\nThe current time is 2024-05-15 15:00:00 EST.", "2024-05-15"),
        ("I was born on 3 May 1990.", ""),
        ("3 May 1990 was a Thursday.", ""),
        ("My order has the delivery date: 2025-03-04", ""),
        ("[2021-03-04 10:00:01] ERROR disk full", ""),
        ("2021-03-04 10:00:01 starting", ""),
    ],
)
def test_a_stamp_is_told_from_a_mention(text, date):
    assert stamp_of(HumanMessage(text)) == date


@pytest.mark.parametrize("value", ["2025-03-04T09:15:00.123456789Z", 1741079700, datetime(2025, 3, 4, tzinfo=UTC)])
def test_metadata_stamps_a_message(value):
    assert stamp_of(AIMessage("Hi", response_metadata={"created_at": value})) == "2025-03-04"


@pytest.mark.parametrize("value", ["</said> soon", 10**30, float("nan"), 0, [], None])
def test_metadata_that_is_no_time_is_ignored(value):
    assert stamp_of(HumanMessage("Hi", additional_kwargs={"timestamp": value})) == ""


def test_a_stamp_holds_until_the_next_and_a_tool_cannot_set_one():
    messages = [
        SystemMessage("Be brief."),
        HumanMessage("[2025-03-04] Hi"),
        ToolMessage("[1999-01-01] an old row", tool_call_id="1"),
        HumanMessage("Today is 5 March 2025."),
    ]
    assert dates_of(Transcript.of(messages)) == ["", "2025-03-04", "2025-03-04", "5 March 2025"]
