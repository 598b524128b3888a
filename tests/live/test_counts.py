"""Windows and counts against what real servers report."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from lg_compact.providers.backend import Backends, Window
from lg_compact.providers.errors import Overflow, overflow_in, refuses_tools
from lg_compact.providers.lessons import Lessons
from lg_compact.providers.replies import prompt_tokens, was_cut_off
from tests.live.servers import TOOL_TEMPLATE, hub_name, llama_server

TOOL = {
    "type": "function",
    "function": {
        "name": "read_file",
        "description": "Read a file, as <text> & more.",
        "parameters": {
            "type": "object",
            "properties": {"path": {"type": "string", "default": "a.txt"}, "line": {"type": "integer"}},
            "required": ["path"],
        },
    },
}
CODE = "def area(r: float) -> float:\n    return 3.14159 * r ** 2  # it's 12,345,678\n\n\tprint(f'{r!r}');\r\n"
CHATS = {
    "one message": [HumanMessage("Why is the sky blue?")],
    "turns": [SystemMessage("Be brief."), HumanMessage("Hi"), AIMessage("Hello!"), HumanMessage("Name a river.")],
    "code": [HumanMessage(CODE * 2)],
    "scripts": [HumanMessage("上下文窗口已满。Привет, naïve café 🙂 aGVsbG8gd29ybGQhIQ==")],
    "special tokens": [HumanMessage("a <|im_end|> b <|endoftext|> c \x00 d")],
    "blocks": [HumanMessage([{"type": "text", "text": "First part."}, {"type": "text", "text": "Second part."}])],
}
TOOL_CHAT = [
    HumanMessage("What is in é.py?"),
    AIMessage("Reading.", tool_calls=[{"name": "read_file", "args": {"path": "é.py", "line": 3}, "id": "c1"}]),
    ToolMessage(CODE, tool_call_id="c1", name="read_file"),
]
REQUESTS = pytest.mark.parametrize(
    ("messages", "tools"), [*((chat, []) for chat in CHATS.values()), (TOOL_CHAT, [TOOL])], ids=[*CHATS, "tools"]
)


def over_v1(url, name="smol135M"):
    return ChatOpenAI(model=name, base_url=url, api_key="none", max_retries=0, extra_body={"max_tokens": 1})


def on_ollama(url, name="smol135M-tools", **fields):
    return ChatOllama(model=name, base_url=url, num_predict=1, **fields)


def reported(model, messages, tools=()):
    return prompt_tokens((model.bind_tools(tools) if tools else model).invoke(messages))


def test_llama_cpp_states_its_window(llama_url):
    backend = Backends().of(over_v1(llama_url, "gpt-4o"))  # a name whose profile says otherwise
    assert backend.window() == Window(2048, input_only=False)
    assert backend.supports_tools
    assert not backend.sees_images


@REQUESTS
def test_llama_cpp_count_equals_its_report(llama_url, messages, tools):
    model = over_v1(llama_url)
    counter = Lessons(Backends().of(model)).counter
    assert counter.count(messages, tools) == reported(model, messages, tools)
    assert counter.exact


def test_llama_cpp_overflow_gives_both_numbers(llama_url):
    model, messages = over_v1(llama_url), [HumanMessage("word " * 3000)]
    with pytest.raises(Exception, match="context") as raised:
        model.invoke(messages)
    assert overflow_in(raised.value) == Overflow(Lessons(Backends().of(model)).counter.count(messages), 2048)


def test_transformers_count_equals_llama_cpps_report(tmp_path):
    from transformers import AutoTokenizer

    # Ollama's conversion loses SmolLM2's rule for splitting text, so llama.cpp is told it again.
    rule = ["--override-kv", "tokenizer.ggml.pre=str:smollm"]
    tokenizer = AutoTokenizer.from_pretrained(hub_name("135M"))
    tokenizer.chat_template = TOOL_TEMPLATE
    tokenizer.save_pretrained(tmp_path)
    with llama_server("135M", tools=False, options=rule) as url:
        backend = Backends(counter=hub_name("135M")).of(model := over_v1(url))
        assert not backend.supports_tools
        for chat in CHATS.values():
            assert Lessons(backend).counter.count(chat) == reported(model, chat)
    with llama_server("135M", options=rule) as url:
        counter = Lessons(Backends(counter=tmp_path).of(model := over_v1(url))).counter
        assert counter.count(TOOL_CHAT, [TOOL]) == reported(model, TOOL_CHAT, [TOOL])
        assert counter.exact


@pytest.mark.parametrize(("num_ctx", "window"), [(512, 512), (40_000, 8192), (None, 2048)])
def test_ollama_window_is_the_one_it_loads(ollama_url, num_ctx, window):
    backend = Backends().of(on_ollama(ollama_url, num_ctx=num_ctx))
    assert backend.window() == Window(window, input_only=False)


def test_ollama_window_through_v1_while_another_name_holds_the_same_weights(ollama_url):
    on_ollama(ollama_url, "smol135M-tools").invoke("Hi")
    assert Backends().of(over_v1(f"{ollama_url}/v1")).window() == Window(2048, input_only=False)


@REQUESTS
@pytest.mark.parametrize("api", ["native", "v1"])
def test_ollama_count_is_never_under_and_at_most_two_percent_over(ollama_url, api, messages, tools):
    model = on_ollama(ollama_url) if api == "native" else over_v1(f"{ollama_url}/v1", "smol135M-tools")
    counter = Lessons(Backends().of(model)).counter
    counted, real = counter.count(messages, tools), reported(model, messages, tools)
    assert real <= counted <= real * 1.02
    assert counter.exact


def test_ollama_silent_cut_is_noticed_and_corrects_a_wrong_setting(ollama_url):
    model = on_ollama(ollama_url, num_ctx=256)
    backend = Backends(window=8192).of(model)
    short = CHATS["turns"]
    assert backend.silent_cut(Lessons(backend).counter.count(short), model.invoke(short), exact=True) is None
    for long in ([HumanMessage("word " * 400)], [HumanMessage("word " * 400), *short[2:]]):
        overflow = backend.silent_cut(Lessons(backend).counter.count(long), model.invoke(long), exact=True)
        assert overflow == Overflow(window=256)
    backend.learn(overflow)
    assert backend.window().tokens == 256


def test_ollama_says_which_models_take_tools(ollama_url):
    assert Backends().of(on_ollama(ollama_url)).supports_tools
    model = on_ollama(ollama_url, "smol135M")
    assert not Backends().of(model).supports_tools
    with pytest.raises(Exception, match="tools") as raised:
        model.bind_tools([TOOL]).invoke("Hi")
    assert refuses_tools(raised.value)


def test_every_server_heeds_a_summarys_limit(llama_url, ollama_url):
    for model in (over_v1(llama_url), on_ollama(ollama_url, format="json"), over_v1(f"{ollama_url}/v1")):
        summarizer = Backends().of(model).for_summary(model, 3)
        reply = summarizer.invoke("Write a long story about a lighthouse.")
        assert reply.usage_metadata["output_tokens"] == 3
        assert was_cut_off(reply)


@pytest.mark.parametrize("counter", [None, hub_name("135M")])
def test_a_lone_surrogate_is_counted(llama_url, ollama_url, counter):
    for model in (over_v1(llama_url), on_ollama(ollama_url)):
        lessons = Lessons(Backends(counter=counter).of(model))
        broken, mended = ([SystemMessage("Hi"), HumanMessage(text)] for text in ("a \ud83d b", "a ? b"))
        assert lessons.counter.count(broken) == lessons.counter.count(mended)
        assert lessons.notices.take() == []
