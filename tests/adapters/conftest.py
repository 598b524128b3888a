import agents
import pytest


@pytest.fixture(autouse=True, scope="session")
def _no_trace_export():
    agents.set_trace_processors([])
    agents.set_tracing_disabled(True)
