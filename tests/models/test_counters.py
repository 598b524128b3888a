"""Each counter says how it counted, and falls back on the estimate with one notice."""

import socket

import pytest
import tiktoken
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from tokenizers import Tokenizer

from lg_compact import Compactor, SettingsError
from lg_compact.counting import encodings
from lg_compact.providers.backend import Backends
from lg_compact.providers.lessons import Lessons
from lg_compact.providers.servers.gguf import Vocabulary
from tests.support.agents import call, of_type
from tests.support.model import scripted
from tests.support.providers import DROP, LlamaCpp, Ollama
from tests.support.providers.base import TOKENIZER_JSON, tokens
from tests.support.providers.local import vocabulary

HELLO = [HumanMessage("Is shelf 12345 in order?")]
TOOL = {"type": "function", "function": {"name": "read", "description": "Read a shelf."}}


def described(lessons, messages=HELLO):
    lessons.counter.count(messages)
    return lessons.counter.name, lessons.counter.exact


@pytest.mark.parametrize(
    ("settings", "counter"),
    [
        ({}, ("llama.cpp tokenizer", True)),
        ({"counter": "estimate"}, ("estimate", False)),
        ({"counter": "tiktoken"}, ("tiktoken o200k_base", False)),
        ({"chars_per_token": 3.5}, ("estimate at 3.5 characters a token", False)),
        ({"counter": {"qwen3": lambda messages, tools: 7, "default": "estimate"}}, ("counter function", True)),
        ({"counter": {"other": "estimate"}}, ("llama.cpp tokenizer", True)),
    ],
)
def test_the_settings_choose_the_counter(start, settings, counter):
    assert described(Lessons(Backends(**settings).of(start(LlamaCpp).model()))) == counter


@pytest.mark.parametrize(("name", "encoding"), [("gpt-4", "cl100k"), ("gpt-3.5-turbo", "cl100k"), ("gpt-4o", "o200k")])
def test_an_older_openai_model_has_the_older_encoding(name, encoding):
    assert (
        Lessons(Backends(counter="tiktoken").of(scripted(model_name=name))).counter.name == f"tiktoken {encoding}_base"
    )


def test_without_internet_tiktoken_is_not_waited_for_and_the_meter_says_so(monkeypatch, tmp_path):
    """The real tiktoken, behind a proxy on loopback that takes the connection and never answers."""
    monkeypatch.setattr(encodings, "tiktoken", tiktoken)
    monkeypatch.setattr(encodings, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(tiktoken.registry, "ENCODINGS", {})
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name, value in {"https_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
        events = []
        compactor = Compactor(window=4096, counter="tiktoken", hooks=[events.append])
        usages = [compactor.maybe_compact(HELLO).usage for _ in range(2)]
        proxy.settimeout(60)
        with proxy.accept()[0]:
            assert not encodings.load_feature_set("o200k_base").done()
    assert encodings.load_feature_set("o200k_base").exception(60)
    assert {(usage.counter, usage.exact) for usage in usages} == {("estimate", False)}
    (notice,) = of_type(events, "warning")
    assert "TIKTOKEN_CACHE_DIR" in notice["message"]


def test_a_counter_function_that_raises():
    lessons = Lessons(Backends(counter=lambda messages, tools: 1 // len(tools)).of(scripted()))
    assert described(lessons) == described(lessons) == ("estimate", False)
    (notice,) = lessons.notices.take()
    assert "ZeroDivisionError" in notice["message"]
    assert (lessons.counter.count(HELLO, [TOOL]), lessons.counter.exact) == (1, True)


def test_a_server_counts_a_request_once_and_is_left_alone_while_it_is_down(start):
    provider = start(LlamaCpp)
    lessons = Lessons(Backends().of(provider.model()))
    assert described(lessons) == described(lessons) == ("llama.cpp tokenizer", True)
    assert provider.paths.count("/tokenize") == 1
    provider.serve, provider.paths = lambda path, body: DROP, []
    assert {described(lessons, [HumanMessage(text)]) for text in "abc"} == {("estimate", False)}
    assert (len(provider.paths), len(lessons.notices.take())) == (1, 1)


def test_media_makes_an_exact_count_an_estimate_and_is_not_sent_to_be_counted(start):
    lessons = Lessons(Backends().of(start(LlamaCpp).model()))
    text = {"type": "text", "text": HELLO[0].text}
    image = {"type": "image", "base64": "AAAA" * 100_000, "mime_type": "image/png"}
    assert lessons.counter.count(HELLO) + 1600 == lessons.counter.count([HumanMessage([text, image])])
    assert not lessons.counter.exact


def test_a_server_that_reports_more_than_its_tokenizer_raises_the_count_and_less_does_not_lower_it(start):
    counter = Lessons(Backends().of(start(LlamaCpp).model())).counter
    counted = counter.count(HELLO)
    counter.observe(HELLO, (), counted + 5)
    assert (counter.count(HELLO), counter.exact) == (counted + 5, False)
    counter.observe(HELLO, (), counted - 5)
    assert (counter.count(HELLO), counter.exact) == (counted, True)


def test_an_ollama_that_cannot_render_is_asked_once(start):
    provider = start(Ollama, can_render=False)
    lessons = Lessons(Backends().of(provider.model(num_ctx=4096)))
    assert {described(lessons, [HumanMessage(text)]) for text in "abc"} == {("estimate", False)}
    assert provider.paths.count("/api/chat") == 1
    assert "cannot render" in lessons.notices.take()[0]["message"]


def test_a_vocabulary_with_a_misnamed_splitting_rule_adapts_to_the_servers_count():
    text = 'Use "self.__dict__" (e.g., x[0]).\n'
    rebuilt = Vocabulary(vocabulary() | {"tokenizer.ggml.pre": "unheard-of"})
    assert rebuilt.count(text) > tokens(text)
    assert not rebuilt.adapt(text, 1)
    assert rebuilt.adapt(text, tokens(text))
    assert rebuilt.count(text * 3) == tokens(text * 3)


def test_a_sentencepiece_vocabulary_merges_by_score_and_falls_back_on_bytes():
    scores = {
        "<s>": 0,
        **{f"<0x{byte:02X}>": 0 for byte in range(256)},
        "▁": -9,
        "a": -9,
        "b": -9,
        "c": -9,
        "bc": -1,
        "ab": -2,
        "▁a": -3,
    }
    fields = {"model": "llama", "tokens": list(scores), "scores": list(scores.values()), "token_type": [3, 6]}
    assert Vocabulary(fields).count("abc!") == len(["<s>", "▁a", "bc", "<0x21>"])
    with pytest.raises(ValueError, match="'bert'"):
        Vocabulary(fields | {"model": "bert"})


def test_a_hugging_face_folder_counts_with_its_template_tools_included(tmp_path):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(TOKENIZER_JSON))
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(SettingsError, match="no chat template"):
        Compactor(window=4096, counter=tmp_path).maybe_compact(HELLO)
    tokenizer.chat_template = (
        "{% for tool in tools %}{{ tool.function.description }}{% endfor %}{% for m in messages %}|{{ m.content }}"
        "{% for call in m.tool_calls %}{{ call.function.arguments.number }}{% endfor %}{% endfor %}"
        "{% if add_generation_prompt %}|assistant{% endif %}"
    )
    tokenizer.save_pretrained(tmp_path)
    messages = [*HELLO, AIMessage("", tool_calls=[call("read", "a", number=7)]), ToolMessage("Yes", tool_call_id="a")]
    usage = Compactor(window=4096, counter=tmp_path, tools=[TOOL]).maybe_compact(messages).usage
    assert (usage.tokens, usage.exact) == (tokens(f"Read a shelf.|{HELLO[0].text}|7|Yes|assistant"), True)
    with pytest.raises(SettingsError, match="not 'estimate', 'tiktoken' or a Hugging Face tokenizer"):
        Compactor(window=4096, counter=tmp_path / "missing").maybe_compact(HELLO)
