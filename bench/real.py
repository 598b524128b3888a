"""A real SmolLM2 on llama.cpp writes the summaries.

So small a model cannot do the task, so the agent's replies stay scripted. The server still reads each of the agent's
requests, which leaves its prompt cache as a real run would.
"""

import statistics
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI

from bench.contenders import LANGCHAIN, OURS, THREAD, Contender
from bench.model import Provider, wants_summary
from bench.part import Job, Options, Part, Row, Table
from bench.workloads import Workload
from tests.live.servers import TERSE, llama_server

_WINDOW = 3072
_REPLY_TOKENS = 256
_SAMPLING = (*TERSE, "--repeat-penalty", "1.3")


@dataclass
class _Meter:
    provider: Provider
    agent_read: int = 0
    summary_sent: int = 0
    summary_read: int = 0
    summaries: list[str] = field(default_factory=list)
    summary_seconds: list[float] = field(default_factory=list)


class _HalfScripted(ChatOpenAI):
    meter: Any

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        meter, began = self.meter, time.perf_counter()
        summarizing = wants_summary(kwargs.get("tools"), run_manager)
        result = super()._generate(
            messages, stop, run_manager, **(kwargs if summarizing else kwargs | {"max_tokens": 1})
        )
        reply: Any = result.generations[0].message
        sent = reply.usage_metadata["input_tokens"]
        read = sent - reply.usage_metadata["input_token_details"]["cache_read"]
        if summarizing:
            meter.summary_sent += sent
            meter.summary_read += read
            meter.summaries.append(reply.text)
            meter.summary_seconds.append(time.perf_counter() - began)
            return result
        meter.agent_read += read
        scripted: AIMessage = meter.provider.act(messages, ())
        scripted.usage_metadata, scripted.response_metadata = reply.usage_metadata, {"model_provider": "openai"}
        return ChatResult(generations=[ChatGeneration(message=scripted)])


def _job(options: Options, contender: Contender) -> list[Row]:
    work = Workload(_WINDOW, options.tokenizer, options.seed).loop(options.size(20, quick=14), facts=10)
    meter = _Meter(provider := Provider(work))
    with llama_server("135M" if options.quick else "360M", window=_WINDOW, threads=2, options=_SAMPLING) as url:
        model = _HalfScripted(
            model="smol", base_url=url, api_key="none", temperature=0, max_tokens=_REPLY_TOKENS, meter=meter
        )
        # lg_compact asks the server for its counts.
        counter = provider.count if contender is LANGCHAIN else None
        contender.agent(model, work.tools(), _WINDOW, counter).invoke(work.opening, THREAD)
    badges = [fact.rstrip(".").split()[-1] for fact in work.facts.values()]
    row = {
        "contender": contender.name,
        "window": _WINDOW,
        "rounds": len(work.replies),
        "summaries": len(meter.summaries),
        "summary_sent": meter.summary_sent,
        "summary_read": meter.summary_read,
        "all_read": meter.summary_read + meter.agent_read,
        "median_summary_s": round(statistics.median(meter.summary_seconds), 1),
        "all_summaries_s": round(sum(meter.summary_seconds), 1),
        "facts": len(badges),
        "in_summaries": sum(any(badge in summary for summary in meter.summaries) for badge in badges),
        "in_view": sum(map(provider.shows, badges)),
        "summary_texts": meter.summaries,
    }
    return [row]


def _jobs(options: Options) -> list[Job]:
    # Asked for a log and a state, so small a model writes until it is cut off.
    short = partial(OURS.having, summary_prompt="compact", max_summary_tokens=_REPLY_TOKENS // 2)
    contenders = (short(OURS.name), short("lg_compact, warm_prefix=False", warm_prefix=False), LANGCHAIN)
    return [partial(_job, options, contender) for contender in contenders]


REAL = Part(
    "real",
    "A real summarizer",
    _jobs,
    [
        Table(
            "Tokens read are those of the prompt that the server did not find in its cache.",
            {"contender": "", "window": "Window", "rounds": "Rounds", "summaries": "Summary requests"}
            | {
                "summary_sent": "Their prompt tokens",
                "summary_read": "Of those, read",
                "all_read": "Read in the whole run",
            }
            | {"median_summary_s": "Median request, s", "all_summaries_s": "All of them, s"}
            | {"facts": "Facts", "in_summaries": "In any summary", "in_view": "In view at the end"},
        )
    ],
    model="SmolLM2-360M-Instruct, Q8_0, on llama.cpp with two threads",
    timed=True,
)
