"""Every test in this folder is `live`. The servers start once, when a test first asks for them."""

from pathlib import Path

import pytest

from tests.live.servers import llama_server, ollama_server


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.live)


@pytest.fixture(scope="session")
def llama_url():
    """llama.cpp with SmolLM2-135M, a window of 2,048 and a template that takes tools."""
    with llama_server("135M", window=2048) as url:
        yield url


@pytest.fixture(scope="session")
def ollama_url():
    """Ollama, which loads a model with a window of 2,048 unless the request asks for another."""
    with ollama_server(window=2048) as url:
        yield url
