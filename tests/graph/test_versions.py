"""With what an older or a later release of LangGraph lacks."""

import subprocess
import sys

WITHOUT_DELTAS = """
import sys
import langgraph.graph.message, langchain.agents
sys.modules["langgraph.channels.delta"] = None

import lg_compact
print("imported", file=sys.stderr)
from lg_compact import CompactionState
from tests.support.agents import history, say, with_middleware
from tests.support.model import scripted

model = scripted()
assert len(say(with_middleware(model), history(30))) == 62
assert "<memory>" in model.seen
"""


def test_without_deltas_the_state_is_plain_and_says_so_once(pytestconfig):
    command = [sys.executable, "-c", WITHOUT_DELTAS]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    before, after = done.stderr.split("imported")
    assert "CompactionState" not in before
    assert after.count("CompactionState is a plain state") == 1
