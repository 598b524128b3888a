"""llama.cpp as it starts by default: four slots that share one window."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI

from lg_compact import Compactor
from lg_compact.providers.errors import is_transient, overflow_in
from tests.live.servers import llama_server
from tests.support.agents import of_type, page

pytestmark = pytest.mark.live

WINDOW = 768
SHORT_ANSWERS = ("--grammar", r"root ::= [A-Z] [a-z ]{20,40} [.]")


@pytest.fixture(scope="module")
def url():
    with llama_server("135M", window=WINDOW, options=SHORT_ANSWERS) as url:
        yield url


def model_at(url, statuses):
    def note(response):
        if response.url.path.endswith("/chat/completions"):
            statuses.append(response.status_code)

    client = httpx.Client(event_hooks={"response": [note]}, trust_env=False, timeout=300)
    return ChatOpenAI(model="smol135M", base_url=url, api_key="none", temperature=0, max_retries=0, http_client=client)


def test_requests_that_overfill_the_window_together_are_taken_for_a_busy_server(url):
    model = model_at(url, [])
    with ThreadPoolExecutor() as pool:
        requests = [pool.submit(model.invoke, f"{number}: {page(number, 350)}") for number in range(3)]
    errors = [request.exception() for request in requests if request.exception()]

    assert errors
    assert all(is_transient(error) and not overflow_in(error) for error in errors)


def test_the_summaries_of_a_backlog_never_overfill_the_window(url):
    statuses, events = [], []
    turns = [(HumanMessage(f"Shelf {number}?"), AIMessage(page(number, 150))) for number in range(6)]
    messages = [*(message for turn in turns for message in turn), HumanMessage("Thanks.")]
    result = Compactor(model_at(url, statuses), hooks=[events.append]).maybe_compact(messages)

    assert of_type(events, "finished")[0]["summarizer_calls"] >= 4
    assert set(statuses) == {200}
    assert result.usage.window == WINDOW
