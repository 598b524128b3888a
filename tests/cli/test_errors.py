"""Mistakes in naming a model or a file. The providers' real clients talk to a mock on loopback."""

import io
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.cli.samples import saved
from tests.support.agents import history
from tests.support.model import scripted


@contextmanager
def answering(status):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b'{"error": "refused"}')

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["ollama:qwen3", "qwen3"])
def test_no_server(run, name):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        error = run("chat", "--model", name, "--base-url", url).error
    assert f"{url} could not be reached" in error
    assert "Check that the server is running" in error


def test_no_such_model(run):
    with answering(404) as url:
        assert "ollama pull qwen9" in run("chat", "--model", "ollama:qwen9", "--base-url", url).error


def test_a_refused_key(run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("Hi\n"))
    with answering(401) as url:
        result = run("chat", "--model", "qwen3", "--base-url", url, "--window", 4096)
    assert result.err.count("\n") == 1
    assert "Check the provider's API key" in result.err


def test_an_unknown_window(run, use_model):
    use_model(scripted(profile=None))
    assert "--window 32768" in run("chat", "--model", "any").error


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("chat --model qwen3", "such as ollama:qwen3"),
        ("chat --model qwen3 --base-url localhost:8080", "must begin with http://"),
        ("replay talk.json", "--window 32768"),
        ("replay talk.json --window 32", "`window` must be a number of tokens from 256"),
        ("replay talk.json --window 4096 --base-url http://127.0.0.1", "Name the model with --model"),
        ("replay talk.json --window 4096 --html gone/page.html", "there is no folder gone"),
        ("replay talk.json --settings gone.yaml", "gone.yaml cannot be read: No such file"),
        ("replay gone.json --window 4096", "gone.json: No such file or directory"),
        ("replay . --window 4096", "Is a directory"),
        ("inspect talk.json --html page.html", "Name it with --thread"),
    ],
)
def test_a_mistake_in_the_command(run, command, cause):
    saved(history(1))
    assert cause in run(*command.split()).error
