import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from lg_compact.counting import encodings
from tests.support.providers import TOKENIZER


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """No client looks for credentials elsewhere, and tiktoken hands out the stand-ins' tokenizer with no download."""

    def get_encoding(name):
        return SimpleNamespace(name=name, encode_ordinary=lambda text: TOKENIZER.encode(text).ids)

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    # All is plain HTTP, and loading certificates is most of what a client costs.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *arguments, **keywords: None)
    monkeypatch.setattr(encodings, "tiktoken", SimpleNamespace(get_encoding=get_encoding))
    encodings.load_feature_set.cache_clear()
    yield
    encodings.load_feature_set.cache_clear()


@pytest.fixture
def start():
    """Start a provider until the test ends. Other keywords set its attributes."""
    with ExitStack() as stack:

        def start(kind, window=4096, shelves=0, **attributes):
            provider = stack.enter_context(kind(window, shelves))
            vars(provider).update(attributes)
            return provider

        yield start
