import ssl

import pytest


@pytest.fixture(autouse=True)
def _no_certificates(monkeypatch):
    """All is plain HTTP, and loading certificates is most of what a provider's client costs."""
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *arguments, **keywords: None)
