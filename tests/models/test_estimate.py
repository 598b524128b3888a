"""The estimate errs high on every kind of text, and learns from what replies report."""

import base64
import json
import random
from pydoc_data.topics import topics

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from lg_compact.core.tokens import estimate
from lg_compact.core.tokens.estimate import estimate_message, estimate_text
from lg_compact.counting.estimator import Estimator, by_characters
from tests.support.agents import history
from tests.support.exchanges import code
from tests.support.providers.base import tokens

NOISE = random.Random(0).randbytes(1500)
# Each text with its size under o200k_base and under SmolLM2's tokenizer.
TEXTS = {
    "prose": ("The committee met on Tuesday and agreed to postpone the decision until spring. " * 20, 281, 301),
    "code": ("\n".join(code(50)), 700, 800),
    "json": (json.dumps([{"id": n * 7919, "ok": True, "tags": ["a", "b"]} for n in range(50)]), 1100, 1283),
    "digits": (" ".join(str(n**7) for n in range(100, 200)), 660, 1666),
    "base64": (base64.b64encode(NOISE).decode(), 1366, 1620),
    "hex": (NOISE.hex(), 1712, 2716),
    "chinese": ("上下文窗口已满，较早的消息需要压缩，但是不能丢失任何内容。" * 20, 420, 1020),
    "japanese": ("コンテキストがいっぱいになったので、古いメッセージを要約します。" * 20, 420, 1040),
    "russian": ("Окно контекста заполнено, и старые сообщения нужно сжать. " * 20, 361, 861),
    "emoji": ("🙂🚀🎉🔥" * 50, 300, 550),
}
PAYLOAD = base64.b64encode(NOISE * 200).decode()  # 400 KB
MEDIA = {
    "image": {"type": "image", "base64": PAYLOAD, "mime_type": "image/png"},
    "OpenAI image": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PAYLOAD}"}},
    "Anthropic image": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PAYLOAD}},
    "Gemini image": {"type": "media", "mime_type": "image/png", "data": PAYLOAD},
    "Bedrock image": {"image": {"format": "png", "source": {"bytes": NOISE * 200}}},
    "image by URL": {"type": "image", "url": "https://example.com/a.png"},
    "audio": {"type": "input_audio", "input_audio": {"data": PAYLOAD, "format": "wav"}},
    "video": {"type": "video", "base64": PAYLOAD, "mime_type": "video/mp4"},
    "pdf": {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PAYLOAD}"}},
}
TOOL = {"type": "function", "function": {"name": "read", "description": "Read the record of one shelf. " * 20}}


def prose(how_many):
    return [HumanMessage(topics["types"][n * 800 : (n + 1) * 800]) for n in range(how_many)]


def size(messages, factor=1):
    return round(factor * sum(4 + tokens(message.text) for message in messages))


@pytest.mark.parametrize("kind", TEXTS)
def test_before_any_report_it_is_not_under_either_real_tokenizer(kind):
    text, *real = TEXTS[kind]
    assert max(real) <= Estimator().count([HumanMessage(text)]) <= 1.7 * max(real)


@pytest.mark.parametrize("kind", MEDIA)
def test_media_counts_as_media(kind):
    assert 1500 < estimate_message(HumanMessage([MEDIA[kind]])) < 2500


def test_a_very_long_text_is_sampled_to_about_the_same_size():
    text = topics["types"][:20_000] + TEXTS["base64"][0] * 10
    assert estimate_text(text * 100) == pytest.approx(100 * estimate_text(text), rel=0.1)


def test_tools_calls_and_reasoning_count():
    def count(tools=(), **fields):
        return Estimator().count([AIMessage(**{"content": "Hi", **fields})], tools)

    thought = "Let me think. " * 50
    hidden = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "output_token_details": {"reasoning": 900}}
    assert count([TOOL]) > count() + 140
    assert count(tool_calls=[{"name": "write", "args": {"text": thought}, "id": "a"}]) > count() + 200
    assert count(additional_kwargs={"reasoning_content": thought}) > count() + 200
    assert count(content=[{"type": "reasoning", "id": "rs_1"}], usage_metadata=hidden) > 900


@pytest.mark.parametrize("factor", [0.7, 1, 2])
def test_reports_correct_it_even_for_a_request_that_shares_no_prefix(factor):
    estimator, messages = Estimator(), prose(30)
    for length in range(1, 21):
        estimator.observe(messages[:length], (), size(messages[:length], factor))
    assert estimator.count(messages[:20]) == size(messages[:20], factor)
    assert estimator.count(messages[:21]) == pytest.approx(size(messages[:21], factor), rel=0.02)
    assert 1 <= estimator.count(messages[10:]) / size(messages[10:], factor) <= 1.1


def test_reports_on_prose_do_not_lower_the_estimate_for_chinese_below_its_size():
    estimator, messages = Estimator(), prose(10)
    for length in range(1, 11):
        estimator.observe(messages[:length], (), size(messages[:length], 0.7))
    text, o200k, _ = TEXTS["chinese"]
    assert estimator.count([HumanMessage(text)]) >= o200k


@pytest.mark.parametrize("reported", [1, 10**9])
def test_a_report_that_no_tokenizer_could_give_is_ignored(reported):
    estimator, messages = Estimator(), prose(5)
    estimator.observe(messages, (), reported)
    assert estimator.count(messages) == Estimator().count(messages)


def test_a_report_is_not_taken_for_a_request_with_other_tools():
    estimator, messages = Estimator(), prose(2)
    estimator.observe(messages, (), size(messages))
    assert estimator.count(messages, [TOOL]) > size(messages) + 100


@pytest.mark.parametrize("chars", [2, 4])
def test_characters_per_token(chars):
    assert 8000 / chars <= Estimator(by_characters(chars)).count([HumanMessage("x" * 8000)]) <= 1.1 * 8000 / chars


def test_a_step_reads_only_its_new_messages(monkeypatch):
    estimator, old, read = Estimator(), history(50), []
    # Sizes are remembered for the whole process, so no other test may have said this.
    new = [HumanMessage("Which shelf holds the sextants?"), AIMessage("The one by the chart table.")]
    estimator.count(old)
    monkeypatch.setattr(estimate, "text_of", lambda message: read.append(message) or message.text)
    estimator.count([*old, *new])
    assert set(map(id, read)) == set(map(id, new))
