"""How a model is set up for a summary, as the provider receives it."""

import pytest
from langchain_openai import ChatOpenAI

from lg_compact.providers.backend import Backends
from lg_compact.providers.quirks import for_summary
from tests.support.agents import read
from tests.support.model import scripted
from tests.support.providers import Anthropic, Bedrock, BedrockInvoke, Gemini, LlamaCpp, Ollama, OpenAI


def summary_body(provider, model):
    Backends().of(model).for_summary(model, 99).invoke("Summarize it.")
    return provider.summary_requests[-1].body


def test_a_summary_drops_what_shapes_the_agents_replies_and_leaves_the_users_model_alone(start):
    provider = start(LlamaCpp)
    extra = {"top_k": 5, "grammar": "root ::= x", "chat_template_kwargs": {"tone": "dry", "enable_thinking": True}}
    model = provider.model(stop=["\n"], max_tokens=5, extra_body=extra, temperature=0.3)
    before = repr(model)
    body = summary_body(provider, model.bind_tools([read], tool_choice="any").with_retry())
    assert not body.keys() & {"stop", "grammar", "tools", "tool_choice"}
    assert (body["top_k"], body["temperature"], body["max_tokens"]) == (5, 0.3, 99)
    assert body["chat_template_kwargs"] == {"tone": "dry", "enable_thinking": False}
    assert repr(model) == before


def test_a_summary_does_not_make_ollama_load_the_model_anew(start):
    provider = start(Ollama)
    for model in (provider.model(num_ctx=2048, format="json"), provider.model().bind(options={"num_ctx": 2048})):
        body = summary_body(provider, model)
        assert body["options"] == {"num_ctx": 2048, "num_predict": 99}
        assert not body.get("format")


def test_a_model_that_always_thinks_is_asked_for_little(start):
    provider = start(Ollama, name="gpt-oss")
    assert summary_body(provider, provider.model())["think"] == "low"


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize(
    "switch",
    [{"thinking": {"type": "disabled"}}, {"reasoning": {"effort": "none"}}, {"reasoning": {"enabled": False}}],
    ids=str,
)
def test_a_switch_that_turns_thinking_off_holds_for_summaries(start, switch, is_bound):
    provider = start(OpenAI)
    model = provider.model().bind(extra_body=switch) if is_bound else provider.model(extra_body=switch)
    body = summary_body(provider, model)
    assert {key: body[key] for key in body.keys() & {"thinking", "reasoning", "reasoning_effort"}} == switch


@pytest.mark.parametrize(
    ("kind", "name", "switch"),
    [
        (OpenAI, "o3", {"reasoning_effort": "none"}),
        (Anthropic, "claude-sonnet-4-6", {"thinking": {"type": "disabled"}}),
    ],
)
def test_so_does_a_field_of_the_model(start, kind, name, switch):
    provider = start(kind, name=name)
    assert switch.items() <= summary_body(provider, provider.model(**switch)).items()


def test_a_switch_that_turns_thinking_on_is_dropped(start):
    provider = start(OpenAI, name="house-model")
    assert "thinking" not in summary_body(provider, provider.model(extra_body={"thinking": {"type": "enabled"}}))


def test_deepseek_is_told_not_to_think_since_it_would_by_default():
    model = ChatOpenAI(model="deepseek-v4-flash", base_url="https://api.deepseek.com", api_key="none")
    assert for_summary(model, 99, None).extra_body == {"thinking": {"type": "disabled"}}


def test_a_model_that_never_thinks_gets_no_switch(start):
    provider = start(OpenAI, name="gpt-4o")
    assert "reasoning_effort" not in summary_body(provider, provider.model())


@pytest.mark.parametrize(("name", "budget"), [("gemini-2.5-flash", []), ("gemini-2.5-pro", [128])])
def test_gemini_2_5_thinks_as_little_as_it_can(start, name, budget):
    provider = start(Gemini, name=name)
    body = summary_body(provider, provider.model(thinking_level=None, thinking_budget=4096))
    assert list(body["generationConfig"].get("thinkingConfig", {}).values()) == budget


def test_chat_bedrock_writes_a_summary_without_thinking_or_tools(start):
    provider = start(BedrockInvoke)
    model = provider.model(max_tokens=9000, model_kwargs={"thinking": {"type": "adaptive"}, "top_k": 5})
    body = summary_body(provider, model.bind_tools([read]))
    assert not body.keys() & {"thinking", "tools"}
    assert (body["max_tokens"], body["top_k"]) == (99, 5)


def test_a_fallback_is_set_up_for_its_own_provider(start):
    down, provider = start(LlamaCpp, window=1), start(OpenAI)
    body = summary_body(provider, down.model().with_fallbacks([provider.model()]))
    assert body["max_completion_tokens"] == 99
    assert "chat_template_kwargs" not in body


def test_an_unknown_kind_of_model_is_called_as_it_is():
    backend = Backends().of(model := scripted())
    assert backend.for_summary(model, 99) is backend.for_agent(model) is model


@pytest.mark.parametrize(
    ("name", "binds"),
    [
        ("claude-3-7-sonnet-20250219", False),
        ("claude-haiku-4-5-20251001", False),
        ("claude-opus-5", False),
        ("claude-opus-5-20260701", False),
        ("claude-fable-5-1", True),
        ("us.anthropic.claude-sonnet-5-5", True),
        ("anthropic/claude-opus-5.5", True),
        ("gpt-5.5", False),
    ],
)
def test_which_models_bind_reasoning_to_its_prefix(name, binds):
    assert Backends().of(scripted(model_name=name)).binds_reasoning is binds


@pytest.mark.parametrize(
    ("kind", "name", "cached"),
    [
        (Anthropic, "glm-4.6", False),
        (Bedrock, "us.amazon.nova-pro-v1:0", True),
        (Bedrock, "us.meta.llama3-3-70b-instruct-v1:0", False),
        (BedrockInvoke, "us.anthropic.claude-sonnet-4-6", True),
        (BedrockInvoke, "us.meta.llama3-3-70b-instruct-v1:0", False),
        (OpenAI, "claude-sonnet-5-5", True),
        (OpenAI, "qwen3-claude-distilled", False),
    ],
)
def test_only_a_model_with_an_explicit_cache_gets_the_marker(start, kind, name, cached):
    assert bool(Backends().of(start(kind, name=name).model()).cache_rules) is cached
