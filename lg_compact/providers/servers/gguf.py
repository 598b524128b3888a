"""Rebuilds a tokenizer from the vocabulary in a GGUF file's metadata.

The metadata only names the rule that splits text before merging, and Ollama's two engines read some names
differently. So the name gives a first guess, and the server's own counts settle it.

It is described in the format of `tokenizer.json`, which `tokenizers` reads both before and after its version 1.0.
"""

import json
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from tokenizers import Tokenizer

from lg_compact.core.history.messages import encodable

_CONTRACTIONS = r"'s|'t|'re|'ve|'m|'ll|'d"
_GPT2 = rf"{_CONTRACTIONS}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORD = rf"(?i:{_CONTRACTIONS})|{_LEAD}\p{{L}}+"
_CASED_WORD = rf"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_REST_WITH_SLASH = _REST.replace(r"[\r\n]*", r"[\r\n/]*")

# Each rule is the patterns that split a text in turn. The first rule cuts finest, so it errs high as a guess.
_SPLITS: dict[tuple[str, ...], Sequence[str]] = {
    ("default",): [r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", r"[0-9]{3}"],
    ("gpt-2", "phi-2", "olmo", "mpt"): [_GPT2],
    ("smollm", "starcoder", "refact", "command-r", "exaone"): [r"\p{N}", _GPT2],
    ("llama-bpe", "llama3", "dbrx", "smaug-bpe", "glm4", "falcon3", "lfm2"): [rf"{_WORD}|\p{{N}}{{1,3}}|{_REST}"],
    ("qwen2", "qwen35", "deepseek-r1-qwen", "stablelm2"): [rf"{_WORD}|\p{{N}}|{_REST}"],
    ("tekken",): [rf"{_CASED_WORD}|\p{{N}}|{_REST_WITH_SLASH}"],
    ("gpt-4o", "llama4"): [rf"{_CASED_WORD}(?i:{_CONTRACTIONS})?|\p{{N}}{{1,3}}|{_REST_WITH_SLASH}"],
}
_WHOLE_TOKEN_TYPES = (3, 4)  # control and user-defined
_MAX_FAILED_SEARCHES = 2  # each builds a tokenizer for every rule, which takes seconds with a large vocabulary
_SPACE = "\u2581"


class Vocabulary:
    """A tokenizer built from GGUF metadata. Construction raises `ValueError` for a kind that it cannot rebuild."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        """Build a tokenizer from a GGUF file's metadata. Raise `ValueError` if it has no vocabulary of a known kind."""
        fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        kind, tokens = fields.get("model"), fields.get("tokens")
        if not tokens or kind not in ("gpt2", "llama", "gemma4"):
            raise ValueError(f"the server gave no vocabulary of a known kind (it is {kind!r})")
        ids = {token: index for index, token in enumerate(tokens)}
        if fields.get("merges"):
            merges = list(map(_split_merge, fields["merges"]))
        else:
            merges = _merges_by_score(ids, fields["scores"])
        is_byte_level = kind == "gpt2"
        types = zip(tokens, fields["token_type"], strict=False)
        whole = [_added_token(token, ids[token]) for token, type_ in types if type_ in _WHOLE_TOKEN_TYPES]
        model = {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": not is_byte_level}
        self._tokenizer_json = {"version": "1.0", "model": model, "added_tokens": whole}
        self._lock = threading.Lock()
        self._failed_searches = 0
        self._adds_bos_token = bool(
            fields.get("add_bos_token", not is_byte_level or fields.get("pre") in ("llama-bpe", "llama3", "tekken"))
        )
        if is_byte_level:
            self._splitters = [_byte_splitter(patterns) for patterns in _SPLITS.values()]
            guess = next((index for index, names in enumerate(_SPLITS) if fields.get("pre") in names), 0)
        else:
            self._splitters = [_metaspace_splitter(scheme) for scheme in ("never", "always")]
            guess = bool(fields.get("add_space_prefix", kind == "llama"))
        self._tokenizer = self._build_tokenizer(self._splitters[guess])

    def count(self, prompt: str) -> int:
        """Count the tokens of a rendered prompt."""
        return self._count_with(self._tokenizer, prompt)

    def adapt(self, prompt: str, reported: int) -> bool:
        """Switch to a splitting rule under which the prompt has the `reported` size. Return whether there is one.

        After two failed searches it returns False without looking.
        """
        with self._lock:
            if self._failed_searches >= _MAX_FAILED_SEARCHES:
                return False
            for tokenizer in map(self._build_tokenizer, self._splitters):
                if self._count_with(tokenizer, prompt) == reported:
                    self._tokenizer = tokenizer
                    return True
            self._failed_searches += 1
        return False

    def _build_tokenizer(self, splitter: Mapping[str, Any]) -> Any:
        """Build a tokenizer from the vocabulary, with `splitter` as its pre-tokenizer."""
        tokenizer = Tokenizer.from_str(json.dumps({**self._tokenizer_json, "pre_tokenizer": splitter}))
        # From version 1.0 on, only a compiled tokenizer encodes.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def _count_with(self, tokenizer: Any, prompt: str) -> int:
        """Count a prompt's tokens with this tokenizer, including the start token if the model adds one."""
        return len(tokenizer.encode(encodable(prompt), add_special_tokens=False)) + self._adds_bos_token


def _added_token(token: str, index: int) -> dict[str, Any]:
    """Return the `added_tokens` entry for a token that is matched whole and never split."""
    switches = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return {"id": index, "content": token, **switches}


def _byte_splitter(patterns: Sequence[str]) -> dict[str, Any]:
    """Return a pre-tokenizer that splits text by each pattern in turn, and then maps it to bytes."""
    splits = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False} for each in patterns
    ]
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return {"type": "Sequence", "pretokenizers": [*splits, to_bytes]}


def _metaspace_splitter(scheme: str) -> dict[str, Any]:
    """Return SentencePiece's pre-tokenizer. `scheme` says whether it puts a space before the text."""
    return {"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": scheme, "split": False}


def _split_merge(merge: str) -> tuple[str, str]:
    """Split a GGUF merge, written as "left right", into its two tokens."""
    gap = merge.index(" ", 1)  # the first half may itself be a space
    return merge[:gap], merge[gap + 1 :]


def _merges_by_score(ids: Mapping[str, int], scores: Sequence[float]) -> list[tuple[str, str]]:
    """Derive BPE merges for SentencePiece, which lists none and joins the neighbours with the best score."""
    best_first = sorted(ids, key=lambda token: -scores[ids[token]])
    halves = ((token[:cut], token[cut:]) for token in best_first for cut in range(1, len(token)))
    return [(left, right) for left, right in halves if left in ids and right in ids]
