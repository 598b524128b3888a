"""`inspect` on a real Postgres."""

import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from lg_compact.cli import main
from tests.cli.pages import sent, views_in
from tests.live.postgres import postgres_server
from tests.support.agents import TASK, WAYS, reading, readings, say
from tests.support.model import scripted


@pytest.fixture(scope="module")
def url():
    with postgres_server() as url:
        yield url


@pytest.mark.parametrize("way", WAYS)
def test_every_step_is_the_request_that_the_model_got(way, url, tmp_path):
    script = [*readings(7), reading(7, 3000), "Done.", *readings(7, first=8)]
    model, thread = scripted(script, window=2048, summarize="A model wrote this."), way.__name__
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        for text in (TASK, "Go on."):
            say(way(model, checkpointer=saver), text, {"configurable": {"thread_id": thread}})
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["inspect", url, "--thread", thread, "--html", str(tmp_path / "page.html")])
    assert "A model wrote this." in model.seen
    assert views_in(tmp_path / "page.html") == sent(model.requests)
