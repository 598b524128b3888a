"""graphs/ under LangGraph's own server, through its SDK. The model is a stand-in for llama.cpp."""

import json
import os
import shutil
import sys
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from unittest.mock import patch

import pytest
from langgraph_sdk import get_sync_client

from lg_compact.summaries.stores import SqliteStore
from tests.live.servers import _running, free_port
from tests.support.agents import of_type, warnings_in
from tests.support.providers import LlamaCpp

REPOSITORY = Path(__file__).parents[2]
SECTIONS = [topics[name] for name in sorted(topics)][:14]
OFFLINE = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false"}
graphs = pytest.mark.parametrize("graph", json.loads((REPOSITORY / "langgraph.json").read_text())["graphs"])

BLOCKING_GRAPH = """
import time
from langgraph.graph import MessagesState, StateGraph

async def block(state):
    time.sleep(0.01)

graph = StateGraph(MessagesState).add_node(block).set_entry_point("block").compile()
"""


@pytest.fixture(scope="module")
def provider():
    with LlamaCpp(window=4096) as provider:
        yield provider


@pytest.fixture(scope="module", params=["the server's store", "a file, in the background"])
def server(request, provider, tmp_path_factory):
    """A client, and the cache file if there is one. The server writes beside its config, so it runs on a copy."""
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    shutil.copytree(REPOSITORY / "graphs", folder / "graphs")
    (folder / "blocking.py").write_text(BLOCKING_GRAPH)
    config = json.loads((REPOSITORY / "langgraph.json").read_text())
    config["graphs"]["blocking"] = "./blocking.py:graph"
    (folder / "langgraph.json").write_text(json.dumps(config))

    cache = folder / "cache.db" if "file" in request.param else None
    environment = OFFLINE | {"PATH": os.environ["PATH"], "HOME": str(folder), "OPENAI_API_KEY": "none"}
    environment |= {"AGENT_MODEL": f"openai:{provider.name}", "OPENAI_BASE_URL": f"{provider.url}/v1"}
    if cache:
        environment |= {"LG_COMPACT_CACHE": str(cache), "LG_COMPACT_BACKGROUND": "1", "LG_COMPACT_AUTO_RECALL": "1"}
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", port]
    url = f"http://127.0.0.1:{port}"
    with ExitStack() as stack:
        # With nothing else in its environment, so that no key of the developer's reaches it.
        with chdir(folder), patch.dict(os.environ, clear=True):
            stack.enter_context(_running(command, environment, f"{url}/ok"))
        yield stack.enter_context(get_sync_client(url=url, api_key=None)), cache


def run(client, thread, graph, said):
    """What the run streams, by mode."""
    given, parts = {"messages": [{"role": "user", "content": said}]}, {"custom": [], "messages": []}
    for part in client.runs.stream(thread, graph, input=given, stream_mode=["custom", "messages-tuple"]):
        assert part.event != "error", part.data
        parts.get(part.event, []).append(part.data)
    return parts


@graphs
def test_a_long_run_compacts_with_no_blocking_call(graph, server, provider):
    (client, cache), task = server, f"Read the reference for me, {graph}."
    thread = client.threads.create()["thread_id"]
    provider.shelves, provider.answered = list(range(len(SECTIONS))), []

    streamed = run(client, thread, graph, task)
    assert len(of_type(streamed["custom"], "finished")) > 1
    assert not warnings_in(streamed["custom"])
    assert all(meter["exact"] and meter["window"] == 4096 for meter in of_type(streamed["custom"], "usage"))
    assert "Done." in repr(streamed["messages"])
    assert "Work went on." not in repr(streamed["messages"])
    assert "Work went on." in provider.requests[-1].prompt
    assert all(task in request.prompt for request in provider.requests)
    assert not provider.refused

    if cache:
        assert SqliteStore(cache).entries(thread=thread)
    else:
        find = partial(client.store.search_items, ["lg_compact", "cache"], filter={"thread": thread}, limit=99)
        items = find()["items"]
        assert items
        for item in items:
            client.store.delete_item(item["namespace"], item["key"])
        assert not find()["items"]

    run(client, thread, graph, "/compact")
    run(client, thread, graph, "What does assert do?")
    assert "Work went on." in provider.requests[-1].prompt
    assert len(provider.requests) == len(SECTIONS) + 2
    stored = client.threads.get_state(thread)["values"]["messages"]
    assert [message["content"] for message in stored if message["type"] == "tool"] == SECTIONS


@graphs
def test_studio_can_draw_the_graph_and_its_schemas(graph, server):
    (assistant,) = server[0].assistants.search(graph_id=graph)
    assert "model" in [node["id"] for node in server[0].assistants.get_graph(assistant["assistant_id"])["nodes"]]
    schemas = server[0].assistants.get_schemas(assistant["assistant_id"])
    assert list(schemas["input_schema"]["properties"]) == ["messages"]
    assert "compaction" in schemas["state_schema"]["properties"]


def test_this_server_does_catch_a_blocking_call(server):
    parts = server[0].runs.stream(None, "blocking", input={"messages": []})
    assert [part.data["error"] for part in parts if part.event == "error"] == ["BlockingError"]
