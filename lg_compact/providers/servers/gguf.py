"""A tokenizer rebuilt from the vocabulary in a GGUF file's metadata.

The metadata only names the rule that splits text before merging, and Ollama's two engines read some names
differently. So the name gives a first guess, and the server's own counts settle it.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, pre_tokenizers

from lg_compact.core.history.messages import encodable

_ENDINGS = r"'s|'t|'re|'ve|'m|'ll|'d"
_GPT2 = rf"{_ENDINGS}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORD = rf"(?i:{_ENDINGS})|{_LEAD}\p{{L}}+"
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
    ("gpt-4o", "llama4"): [rf"{_CASED_WORD}(?i:{_ENDINGS})?|\p{{N}}{{1,3}}|{_REST_WITH_SLASH}"],
}
_WHOLE_TOKEN_TYPES = (3, 4)  # control and user-defined
_SPACE = "\u2581"


class Vocabulary:
    """Raises `ValueError` for a kind of tokenizer that it cannot rebuild."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
        kind, tokens = fields.get("model"), fields.get("tokens")
        if not tokens or kind not in ("gpt2", "llama", "gemma4"):
            raise ValueError(f"the server gave no vocabulary of a known kind (it is {kind!r})")
        ids = {token: index for index, token in enumerate(tokens)}
        if fields.get("merges"):
            merges = list(map(_halves, fields["merges"]))
        else:
            merges = _merges_by_score(ids, fields["scores"])
        self._byte_level = kind == "gpt2"
        self._tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=not self._byte_level))
        whole = (
            token for token, type_ in zip(tokens, fields["token_type"], strict=False) if type_ in _WHOLE_TOKEN_TYPES
        )
        self._tokenizer.add_tokens([AddedToken(token, normalized=False) for token in whole])
        self._lock = threading.Lock()
        self._adds_start = bool(
            fields.get("add_bos_token", not self._byte_level or fields.get("pre") in ("llama-bpe", "llama3", "tekken"))
        )
        if self._byte_level:
            self._splitters = [_byte_splitter(patterns) for patterns in _SPLITS.values()]
            guess = next((index for index, names in enumerate(_SPLITS) if fields.get("pre") in names), 0)
        else:
            self._splitters = [pre_tokenizers.Metaspace(_SPACE, scheme, split=False) for scheme in ("never", "always")]
            guess = bool(fields.get("add_space_prefix", kind == "llama"))
        self._tokenizer.pre_tokenizer = self._splitters[guess]

    def count(self, prompt: str) -> int:
        with self._lock:
            return self._count(prompt)

    def adapt(self, prompt: str, reported: int) -> bool:
        """Switch to a splitting rule under which the prompt has the reported size, if there is one."""
        with self._lock:
            current = self._tokenizer.pre_tokenizer
            for splitter in self._splitters:
                self._tokenizer.pre_tokenizer = splitter
                if self._count(prompt) == reported:
                    return True
            self._tokenizer.pre_tokenizer = current
        return False

    def _count(self, prompt: str) -> int:
        return len(self._tokenizer.encode(encodable(prompt), add_special_tokens=False)) + self._adds_start


def _byte_splitter(patterns: Sequence[str]) -> Any:
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def _halves(merge: str) -> tuple[str, str]:
    gap = merge.index(" ", 1)  # the first half may itself be a space
    return merge[:gap], merge[gap + 1 :]


def _merges_by_score(ids: Mapping[str, int], scores: Sequence[float]) -> list[tuple[str, str]]:
    """SentencePiece lists no merges: it joins whichever neighbours make the token with the best score."""
    best_first = sorted(ids, key=lambda token: -scores[ids[token]])
    halves = ((token[:cut], token[cut:]) for token in best_first for cut in range(1, len(token)))
    return [(left, right) for left, right in halves if left in ids and right in ids]
