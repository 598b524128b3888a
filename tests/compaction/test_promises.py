"""The promises hold after any sequence of appends, edits, removals, forks, failures, window changes and restarts."""

import json
import re

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.store.memory import InMemoryStore

from lg_compact.core.history.transcript import Transcript
from lg_compact.core.strategies import BY_NAME
from tests.support.agents import call, compactor_for, of_type, page
from tests.support.fuzzing import seeded
from tests.support.model import check_pairs, check_roles, count, repeat_facts, scripted, text

sizes = st.sampled_from([0, 20, 20, 150, 150, 400, 900, 5000])
windows = st.sampled_from([1024, 2048, 4096])
positions = st.integers(0, 200)
SUMMARIZERS = {
    "good": repeat_facts,
    "wordy": lambda messages: "\n".join(f"Line {n} of a long summary." for n in range(60)),
    "down": lambda messages: ConnectionError("down"),
    "mute": lambda messages: "",
}


class Thread(RuleBasedStateMachine):
    @initialize(window=windows, strategy=st.sampled_from(["ladder"] * 6 + [*BY_NAME]), auto_recall=st.booleans())
    def start(self, window, strategy, auto_recall):
        self.settings = {"strategy": strategy, "auto_recall": auto_recall, "cache": InMemoryStore(), "concurrency": 1}
        self.messages, self.ledger, self.forks = [], None, []
        self.serial, self.mood, self.tidy, self.previous, self.paid_for = 0, "good", True, None, set()
        self.restart(window)
        self.user_speaks(20)

    def unique(self, tokens):
        self.serial += 1
        return f"mark{self.serial}x\n{page(self.serial, tokens)}" if tokens else ""

    def summarize(self, messages):
        if self.mood == "good":
            # A request that draws on earlier notes or words is made anew once those have been edited.
            draws_on_earlier = "The notes so far" in text(messages) or "\nKeep:" in text(messages)
            asked = (self.model.window, text(messages), text(self.messages) * draws_on_earlier)
            assert asked not in self.paid_for, "a chunk was summarized twice"
            self.paid_for.add(asked)
        return SUMMARIZERS[self.mood](messages)

    @rule(window=windows)
    def restart(self, window):
        self.model = scripted(window=window, summarize=self.summarize)
        self.compactor, self.events = compactor_for(self.model, **self.settings)
        self.messages = [message.model_copy(deep=True) for message in self.messages]

    @rule(mood=st.sampled_from([*SUMMARIZERS]))
    def summarizer_changes(self, mood):
        self.mood = mood

    @rule(tokens=sizes)
    def user_speaks(self, tokens):
        reply = [AIMessage(self.unique(20))] if self.messages else []
        self.call_model([*reply, HumanMessage(self.unique(tokens or 20))])

    @rule(said=sizes, arguments=sizes, results=st.lists(sizes, min_size=1, max_size=4))
    def parallel_round(self, said, arguments, results):
        calls = [call("read", f"c{self.serial}-{n}", q=self.unique(0 if n else arguments)) for n in range(len(results))]
        answers = [ToolMessage(self.unique(size), tool_call_id=c["id"]) for size, c in zip(results, calls, strict=True)]
        self.call_model([AIMessage(self.unique(said), tool_calls=calls), *answers])

    @rule(tokens=sizes, times=st.integers(1, 4))
    def plain_rounds(self, tokens, times):
        for _ in range(times):
            self.parallel_round(0, 0, [tokens])

    @rule()
    def compact(self):
        self.call_model([], force=True)

    @rule(at=positions, tokens=sizes)
    def edit(self, at, tokens):
        at %= len(self.messages)
        self.messages[at] = self.messages[at].model_copy(update={"content": self.unique(tokens or 20)})
        self.previous = None
        self.call_model([])

    @precondition(lambda self: len(self.messages) > 1)
    @rule(at=positions, how_many=st.integers(1, 6))
    def remove(self, at, how_many):
        at = 1 + at % (len(self.messages) - 1)
        del self.messages[at : at + how_many]
        self.tidy, self.previous = False, None
        self.call_model([])

    @rule(at=positions)
    def fork(self, at):
        messages, self.ledger, self.tidy = self.forks[at % len(self.forks)]
        self.messages, self.previous = list(messages), None

    def call_model(self, new, force=False):
        self.messages += new
        self.events.clear()
        before = text(self.messages)
        result = self.compactor.maybe_compact(self.messages, self.ledger, force=force)
        view, seen, window = result.view, text(result.view), self.model.window
        self.ledger = json.loads(json.dumps(result.ledger))

        assert text(self.messages) == before
        assert count(view) == result.usage.tokens <= window
        assert not self.model.log.refused
        assert all("Assertion" not in event["message"] for event in of_type(self.events, "warning"))
        check_pairs(view)
        if self.tidy:
            check_roles(view)
            self.check_the_task_survives(seen, window, new)
        self.check_nothing_is_lost(seen)
        if self.previous and not of_type(self.events, "started"):
            assert view[: len(self.previous)] == self.previous
        assert len(json.dumps(self.ledger)) < 5 * 4096 + 2000
        self.previous = view
        self.forks.append((list(self.messages), self.ledger, self.tidy))

    def check_the_task_survives(self, seen, window, new):
        request = next(message for message in reversed(self.messages) if message.type == "human")
        if count([request]) < 0.6 * 1024 or (request in new and count([request]) < 0.6 * window):
            assert request.content in seen
        for message in (request, *(message for message in new if message.type == "tool")):
            assert message.content[:6] in seen

    def check_nothing_is_lost(self, seen):
        """Each message is whole in the view, or under a ref that leads to it."""
        transcript, covered = Transcript.of(self.messages), set()
        for ref, length in re.findall(r"\b(m[0-9a-f]{6})\b(?:\+(\d+))?", seen):
            if ref in transcript.positions:
                covered.update(range(transcript.positions[ref], transcript.positions[ref] + int(length or 1)))
        for position, message in enumerate(self.messages):
            assert position in covered or text([message]) in seen


TestPromises = Thread.TestCase
TestPromises.settings = seeded(12, stateful_step_count=40)


@pytest.mark.parametrize("request_tokens", range(700, 1001, 50))
@pytest.mark.parametrize("results", [[0, 20, 20, 20], [400] * 4, [20]])
def test_a_request_that_nearly_fills_the_window_leaves_room_to_see_the_results(request_tokens, results):
    thread = Thread()
    thread.start(window=1024, strategy="ladder", auto_recall=False)
    thread.user_speaks(request_tokens)
    thread.parallel_round(said=20, arguments=0, results=results)
    assert f"mark{thread.serial - 1}x" in text(thread.previous)
