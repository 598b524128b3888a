"""How close the estimate comes to real tokenizers: `python -m bench.estimate FOLDER`.

FOLDER holds saved conversations, in any format that `lg-compact replay` reads. Each is replayed through a new
`Compactor` that knows nothing of the tokenizer, and every recorded reply reports the true size of its request, as a
provider's would. The first request of a conversation has no report behind it, so it is listed apart.

The true size is the tokenizer's count of the text, calls and schemas, plus a fixed frame for each message and call.
It needs tiktoken's o200k_base and SmolLM2's tokenizer, which are downloaded on first use.
"""

import argparse
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import tiktoken
from langchain_core.messages import AIMessage, BaseMessage
from tokenizers import Tokenizer

from lg_compact import Compactor
from lg_compact.cli.transcripts import Conversation, read_conversation
from lg_compact.core.history.messages import calls_of, text_of, to_json
from lg_compact.core.tokens.counting import ToolSchema

WINDOWS = {"whole": 10_000_000, "32768": 32_768, "8192": 8_192}
TOLERANCE = 0.05

Size = Callable[[Sequence[BaseMessage], Sequence[ToolSchema]], int]


def measure(folder: Path) -> dict[str, dict[str, Any]]:
    """For each tokenizer and window, the estimate's error as a share of the true size."""
    conversations = [read_conversation(path) for path in sorted(folder.glob("*.json*"))]
    if not conversations:
        raise SystemExit(f"{folder} holds no .json or .jsonl file.")
    results: dict[str, dict[str, Any]] = {}
    for name, size in _true_sizes().items():
        for label, window in WINDOWS.items():
            runs = [list(_errors(conversation, size, window)) for conversation in conversations]
            results[f"{name}, {label}"] = _spread([error for run in runs for error in run[1:]])
        results[f"{name}, first request"] = _spread([error for run in runs for error in run[:1]])
    return results


def _true_sizes() -> dict[str, Size]:
    o200k = tiktoken.get_encoding("o200k_base")
    smol = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    return {
        "o200k": _framed(lambda text: len(o200k.encode_ordinary(text)), message_frame=4, call_frame=6),
        "SmolLM2": _framed(lambda text: len(smol.encode(text)), message_frame=5, call_frame=20),
    }


def _framed(tokens: Callable[[str], int], message_frame: int, call_frame: int) -> Size:
    tokens = cache(tokens)

    def size(messages: Sequence[BaseMessage], tools: Sequence[ToolSchema]) -> int:
        calls = [f"{call['name']} {to_json(call['args'])}" for message in messages for call in calls_of(message)]
        texts = [*map(text_of, messages), *calls, *map(to_json, tools)]
        return 3 + message_frame * len(messages) + call_frame * len(calls) + sum(map(tokens, texts))

    return size


def _errors(conversation: Conversation, size: Size, window: int) -> Iterator[float]:
    compactor = Compactor(tools=conversation.tools, window=window)
    transcript: list[BaseMessage] = []
    ledger = None
    for message in conversation.messages:
        if isinstance(message, AIMessage) and transcript:
            result = compactor.maybe_compact(transcript, ledger)
            ledger, true = result.ledger, size(result.view, conversation.tools)
            yield result.usage.tokens / true - 1
            usage = {"input_tokens": true, "output_tokens": 0, "total_tokens": true}
            message = message.model_copy(update={"usage_metadata": usage})
        transcript.append(message)


def _spread(errors: Sequence[float]) -> dict[str, float]:
    ordered = sorted(errors)
    return {
        "requests": len(ordered),
        "within_5_percent": round(sum(abs(error) <= TOLERANCE for error in ordered) / len(ordered), 3),
        "lowest": round(ordered[0], 3),
        "median": round(ordered[len(ordered) // 2], 3),
        "highest": round(ordered[-1], 3),
    }


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # of compactions that miss their target
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(json.dumps(measure(parser.parse_args().folder), indent=2))
