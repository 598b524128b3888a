"""What a thread has cost, with and without compaction."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_compact import CompactionMiddleware, CompactionState, read_usage
from tests.support.agents import TASK, THREAD, WAYS, read, readings, say
from tests.support.model import Log, ScriptedModel, count


class CachingModel(ScriptedModel):
    """Reports as cached the messages that a request shares with the agent's last, and keeps its own accounts."""

    paid: list

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        before = self.requests[-1] if self.requests else []
        shared = next(
            (at for at, (old, new) in enumerate(zip(before, messages, strict=False)) if old.content != new.content),
            len(before),
        )
        result = super()._generate(messages, stop, run_manager, tools, **kwargs)
        usage = result.generations[0].message.usage_metadata
        cached = count(messages[:shared], tools) if shared else 0
        usage["input_token_details"] = {"cache_read": cached}
        self.paid.append((usage["input_tokens"] - cached, cached, usage["output_tokens"]))
        return result


def caching(name="scripted", window=8192):
    return CachingModel(
        window=window, model_name=name, profile={"max_input_tokens": window}, log=Log(readings(80)), paid=[]
    )


def totals(model):
    return tuple(map(sum, zip(*model.paid, strict=True)))


def test_statistics_hold_what_the_provider_billed_and_what_it_would_have():
    model, compaction = caching(), CompactionMiddleware(counter=count)
    say(create_agent(model, [read], middleware=[compaction], state_schema=CompactionState), TASK)
    bill = compaction.stats.bill
    assert (bill.total.fresh_tokens, bill.total.cached_tokens, bill.total.output_tokens) == totals(model)
    assert bill.summarizer.cached_tokens > 5 * bill.summarizer.fresh_tokens > 0
    assert not bill.in_dollars

    endless = caching(window=10**6)
    say(create_agent(endless, [read, *compaction.tools]), TASK)
    fresh, cached, output = totals(endless)
    assert bill.cost_without_compaction == pytest.approx(fresh + cached / 10 + 5 * output, rel=0.05)
    assert bill.cost < 0.6 * bill.cost_without_compaction


@pytest.mark.parametrize("way", WAYS[:3])
def test_usage_gives_the_threads_own_bill_in_dollars_where_the_price_is_known(way):
    model = caching("gpt-4.1")
    agent = way(model, checkpointer=InMemorySaver())
    say(agent, TASK)
    fresh, cached, output = totals(model)
    model.log.script.append(AIMessage("Hello."))
    say(agent, "Another thread.", {"configurable": {"thread_id": "other"}})
    for _ in range(2):
        assert "$" not in say(agent, "/usage")[-1].content
        report = str(read_usage(agent, THREAD).bill)
        assert f"Tokens billed: {fresh:,} fresh, {cached:,} cached and {output:,} output" in report
        assert f"Cost: ${(2 * fresh + 0.5 * cached + 8 * output) / 1e6:.4f}; without compaction, about $" in report
