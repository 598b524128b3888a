"""No default test reaches beyond loopback, or reads the developer's own settings."""

import ipaddress
import os
import socket

import pytest

from lg_compact.engine.engine import IN_PROCESS

os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


def _is_local(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", "", None)


@pytest.fixture(autouse=True)
def _hermetic(request, monkeypatch):
    IN_PROCESS.clear()
    for name in [name for name in os.environ if name.startswith("LG_COMPACT_") and name != "LG_COMPACT_SERVERS"]:
        monkeypatch.delenv(name)
    if request.node.get_closest_marker("live"):
        yield
        return
    reached, resolve = [], socket.getaddrinfo

    def resolve_locally(host, *args, **kwargs):
        if not _is_local(host.decode() if isinstance(host, bytes) else host):
            reached.append(host)
            raise socket.gaierror(f"tests stay on loopback, and {host} is not")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_locally)
    yield
    assert not reached
