"""The HTTP server, the scripted model and the tokenizer that every stand-in shares."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from tokenizers import Tokenizer

from tests.support.model import FACT

THOUGHT = "I should look at the next shelf, and keep in mind what the last one held."
ASKS_FOR_A_SUMMARY = re.compile(r"Summarize (it|the transcript)|Pause the task|The (transcript|records) above")

# A byte-level BPE of 2,500 tokens, trained on Python's help topics and one `page`. It is stored because tokenizers 1.0
# cannot train, and from that version only a compiled tokenizer encodes.
TOKENIZER_JSON = Path(__file__).with_name("tokenizer.json").read_text("utf-8")
_LOADED = Tokenizer.from_str(TOKENIZER_JSON)
TOKENIZER = _LOADED.compile() if hasattr(_LOADED, "compile") else _LOADED


def tokens(text):
    return len(TOKENIZER.encode(text))


def render(turns, tools):
    """A chat template. Each turn is a role and a text."""
    turns = [("tools", json.dumps(tools)), *turns] if tools else turns
    return "".join(f"{role}:\n{text}\n\n" for role, text in turns) + "assistant:\n"


@dataclass
class Answer(Exception):  # noqa: N818
    """An HTTP answer. Raise it to refuse a request."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


DROP = Answer(0, None)
"""The server hangs up without a word."""


@dataclass
class Request:
    body: dict
    prompt: str
    tokens: int
    is_summary: bool


@dataclass
class Reply:
    id: int
    prompt_tokens: int
    text: str = ""
    arguments: dict | None = None
    """Those of a call to `read`."""
    cut_off: bool = False


class Provider:
    """A model that reads so many shelves and then says "Done.". Its summaries repeat the facts that it is shown."""

    name: str

    def __init__(self, window=4096, shelves=0):
        self.window, self.shelves = window, list(range(shelves))
        self.answered, self.refused, self.paths = [], [], []
        self.faults = []
        """Answers for the agent's next requests."""
        self.summaries = []
        """Changes to the next summaries, as fields of `Reply`."""
        self.before_each = lambda: None
        self._ids = count()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    @property
    def requests(self):
        return [request for request in self.answered if not request.is_summary]

    @property
    def summary_requests(self):
        return [request for request in self.answered if request.is_summary]

    def model(self, **fields):
        """The LangChain model that talks to this server."""
        raise NotImplementedError

    def serve(self, path, body):
        """The JSON or the `Answer` for a request."""
        raise NotImplementedError

    def overflow(self, size):
        """The refusal of a prompt of this size."""
        raise NotImplementedError

    def generate(self, body, turns, tools):
        prompt = render(turns, tools)
        request = Request(body, prompt, tokens(prompt), bool(ASKS_FOR_A_SUMMARY.search(turns[-1][1])))
        if request.tokens > self.window:
            self.refused.append(request)
            raise self.overflow(request.tokens)
        if self.faults and not request.is_summary:
            raise self.faults.pop(0)
        self.answered.append(request)
        if request.is_summary:
            summary = "\n".join(["Work went on.", *dict.fromkeys(FACT.findall(prompt))])
            fields = {"text": summary} | (self.summaries.pop(0) if self.summaries else {})
        else:
            fields = {"arguments": {"number": self.shelves.pop(0)}} if self.shelves and tools else {"text": "Done."}
        return Reply(next(self._ids), request.tokens, **fields)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider, path = self.server.provider, urlsplit(self.path).path
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        provider.paths.append(path)
        provider.before_each()
        try:
            answer = provider.serve(path, body)
        except Answer as refusal:
            answer = refusal
        if answer is not DROP:
            self._send(answer if isinstance(answer, Answer) else Answer(200, answer))

    do_GET = do_POST  # noqa: N815

    def _send(self, answer):
        data = answer.body
        if not isinstance(data, bytes):
            data = (data if isinstance(data, str) else json.dumps(data)).encode()
        self.send_response(answer.status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(data)} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
