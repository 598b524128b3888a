"""Claude's API with its prompt cache, after https://platform.claude.com/docs/en/build-with-claude/prompt-caching.

An entry is written only at a marker, and lasts five minutes from its last use. A marker finds an entry within the 20
blocks that end at it. Costs are in plain input tokens.
"""

import hashlib
import json
import time
from dataclasses import dataclass
from itertools import accumulate

from tests.support.providers.base import ASKS_FOR_A_SUMMARY
from tests.support.providers.hosted import Anthropic

LIFETIME = 300
WRITE_PRICE, READ_PRICE, OUTPUT_PRICE = 1.25, 0.1, 5
_MIN_CACHED_TOKENS = 1024
_LOOKBACK = 20
_MAX_MARKERS = 4


@dataclass
class Billed:
    body: dict
    is_summary: bool
    plain: int
    written: int
    read: int
    output: int

    @property
    def cost(self):
        """The agent's own replies are left out, since no way of caching changes them."""
        return (
            self.plain
            + WRITE_PRICE * self.written
            + READ_PRICE * self.read
            + OUTPUT_PRICE * self.is_summary * self.output
        )


class CachingAnthropic(Anthropic):
    """Calls `read` with each of the arguments in `calls`, and then answers. It counts four bytes a token."""

    name = "claude-sonnet-4-6"
    summary = "The agent read more records, and found them in order."

    def __init__(self, window=200_000, shelves=0):
        super().__init__(window, shelves)
        self.calls, self._expiries = [], {}

    def model(self, **fields):
        return super().model(**{"thinking": None, "profile": {"max_input_tokens": self.window}, **fields})

    @property
    def cost(self):
        return sum(request.cost for request in self.answered)

    def serve(self, path, body):
        blocks = [*body.get("tools", ()), *_blocks(body.get("system"))]
        blocks += [block for message in body["messages"] for block in _blocks(message["content"])]
        plain, written, read = self._read_prompt(blocks, marks_end="cache_control" in body)
        is_summary = "tools" not in body or bool(ASKS_FOR_A_SUMMARY.search(blocks[-1].get("text", "")))
        if is_summary or not self.calls:
            reply = {"type": "text", "text": self.summary if is_summary else "Done."}
        else:
            reply = {"type": "tool_use", "id": f"toolu_{next(self._ids)}", "name": "read", "input": self.calls.pop(0)}
        output = len(json.dumps(reply)) // 4
        self.answered.append(Billed(body, is_summary, plain, written, read, output))
        usage = {"input_tokens": plain, "cache_creation_input_tokens": written, "cache_read_input_tokens": read}
        return {
            "id": f"msg_{next(self._ids)}",
            "type": "message",
            "role": "assistant",
            "model": self.name,
            "content": [reply],
            "stop_reason": "tool_use" if reply["type"] == "tool_use" else "end_turn",
            "usage": usage | {"output_tokens": output},
        }

    def _read_prompt(self, blocks, marks_end):
        """Return how many tokens are plain, written and read."""
        markers = [at for at, block in enumerate(blocks) if "cache_control" in block] + [len(blocks) - 1] * marks_end
        if len(markers) > _MAX_MARKERS:
            raise self.refusal("A maximum of 4 blocks with cache_control may be provided.")
        texts = list(map(_as_read, blocks))
        sizes = list(accumulate(len(text) // 4 for text in texts))
        if sizes[-1] > self.window:
            raise self.overflow(sizes[-1])
        prefixes = list(accumulate(texts, lambda before, text: hashlib.sha256(before + text).digest(), initial=b""))[1:]
        markers = [at for at in markers if sizes[at] >= _MIN_CACHED_TOKENS]
        now = time.time()
        within_reach = {at for marker in markers for at in range(max(0, marker - _LOOKBACK + 1), marker + 1)}
        hits = [at for at in within_reach if self._expiries.get(prefixes[at], 0) > now]
        for at in [*markers, *sorted(hits)[-1:]]:
            self._expiries[prefixes[at]] = now + LIFETIME
        read = max((sizes[at] for at in hits), default=0)
        cached = max((sizes[at] for at in markers), default=0)
        return sizes[-1] - cached, cached - read, read


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _as_read(block):
    """A block without its marker. A result's text is the same prompt whether it is a string or a block."""
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    if block.get("type") == "tool_result":
        bare["content"] = _blocks(block["content"])
    return json.dumps(bare, sort_keys=True).encode()
