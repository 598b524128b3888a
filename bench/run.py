"""One contender on one workload, judged by what the model received."""

from contextlib import suppress

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from bench.contenders import THREAD, Agent, Contender
from bench.model import Provider, UnpairedCallError
from bench.part import Row
from bench.tokens import written
from bench.workloads import TASK, Workload, heading

# Any other error is a fault in the benchmark, and must not count against a contender.
_FAILURES = {
    ContextOverflowError: "overflow",
    UnpairedCallError: "invalid request",
    ConnectionError: "summarizer error",
}


def run(contender: Contender, work: Workload) -> Row:
    provider = Provider(work)
    agent = contender.agent(provider.model(), work.tools(), work.window, provider.count, InMemorySaver())
    watcher = provider.on_request = _Watcher(provider)
    row: Row = {"contender": contender.name, "window": work.window, "facts": len(work.facts)}
    try:
        stored = agent.invoke(work.opening, THREAD, durability="exit")["messages"]
    except tuple(_FAILURES) as error:
        return row | {"failure": next(name for kind, name in _FAILURES.items() if isinstance(error, kind))}
    tokens, kept = sum(map(work.tokenizer, work.texts)), {*map(written, stored), *(message.text for message in stored)}
    missing = [word for word, fact in work.facts.items() if not provider.shows(fact)]
    row |= {
        "failure": None,
        "transcript_tokens": tokens,
        "refusals": provider.refusals,
        "requests_without_task": watcher.requests_without_task,
        "unseen_results": watcher.unseen_results,
        "texts_not_stored": sum(text not in kept for text in work.texts),
        "in_view": len(work.facts) - len(missing),
        "summaries": provider.summaries,
        "summary_tokens": provider.summary_tokens,
        "cost": round(provider.billed() / tokens, 2),
        "cost_uncached": round(provider.billed(cached_price=1) / tokens, 2),
    }
    provider.on_request = lambda: None
    return row | {"reachable": row["in_view"] + sum(_finds(contender, agent, provider, word) for word in missing)}


class _Watcher:
    def __init__(self, provider: Provider) -> None:
        self.requests_without_task = self.unseen_results = 0
        self._provider = provider
        self._just_opened: list[int] = []

    def __call__(self) -> None:
        provider = self._provider
        self.requests_without_task += not provider.shows(TASK)
        self.unseen_results += sum(not provider.shows(heading(number)) for number in self._just_opened)
        calls = provider.replies[0].tool_calls if provider.replies else []
        self._just_opened = [call["args"]["number"] for call in calls if call["name"] == "open_document"]


def _finds(contender: Contender, agent: Agent, provider: Provider, word: str) -> bool:
    """Whether one search for the word brings its fact into view."""
    if not contender.lookup:
        return False
    provider.replies.append(AIMessage("", tool_calls=[contender.lookup(word)]))
    with suppress(*_FAILURES):
        agent.invoke({"messages": [HumanMessage("Who signed for that one?")]}, THREAD, durability="exit")
    provider.replies.clear()
    return provider.shows(provider.work.facts[word])
