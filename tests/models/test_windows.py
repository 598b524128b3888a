"""Which window is in force, and whom that is asked of."""

import pytest
from langchain_core.messages import AIMessage
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from lg_compact import Compactor, SettingsError, UnknownWindowError
from lg_compact.providers.backend import Backends, Window, resolve_model
from lg_compact.providers.errors import Overflow
from lg_compact.providers.lessons import Lessons
from lg_compact.providers.servers import discovery
from lg_compact.providers.servers.endpoint import Endpoint
from tests.support.model import scripted
from tests.support.providers import DROP, Answer, LlamaCpp, LmStudio, Ollama, OpenAI, Vllm


def window_of(model, **settings):
    return Backends(**settings).of(model).window()


def test_settings_come_before_the_server_and_the_server_before_the_profile(start):
    model = start(LlamaCpp, window=2048).model(model="gpt-5.4")
    assert window_of(model, window=1000) == Window(1000, input_only=False)
    assert window_of(model) == Window(2048, input_only=False)
    assert window_of(scripted(window=3000)) == Window(3000, input_only=True)


@pytest.mark.parametrize(
    ("kind", "state"),
    [
        (Vllm, {}),
        (LmStudio, {"loaded": True}),
        (LmStudio, {"loaded": False}),
        (LmStudio, {"has_v1": False}),
        (Ollama, {}),
        (Ollama, {"runner": "same-weights:latest"}),
    ],
)
def test_the_loaded_window_rules_and_not_the_declared_one(start, kind, state):
    assert window_of(start(kind, window=3000, **state).model()).tokens == 3000


def test_a_lora_adapter_has_the_window_of_its_base(start):
    provider = start(Vllm, window=3000)
    cards = [provider.card(), {"id": "adapter", "owned_by": "vllm", "parent": provider.name, "max_model_len": None}]
    provider.serve = lambda path, body: {"data": cards}
    assert window_of(provider.model(model="adapter")).tokens == 3000


def test_sglang_states_its_window_whatever_name_it_is_called_by(start):
    provider = start(Vllm, window=3000, owner="sglang")
    assert window_of(provider.model(model="default")) == Window(3000, input_only=False)


def test_ollamas_window_is_the_one_that_the_request_asks_for(start):
    provider = start(Ollama)
    assert window_of(provider.model(num_ctx=8192)).tokens == 8192
    assert window_of(provider.model(num_ctx=8192).bind(options={"num_ctx": 1024})).tokens == 1024
    assert window_of(provider.model(num_ctx=1_000_000)).tokens == 40_960
    assert "/api/chat" not in provider.paths


@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("qwen3", 1000),
        ("qwen3:latest", 1000),
        ("qwen3:32b", 2000),
        ("gpt-5.4", 3000),
        ("models/gemini", 4000),
        ("other", 5000),
    ],
)
def test_a_table_by_model(name, window):
    table = {"qwen3": 1000, "qwen3:32b": 2000, "openai:gpt-5.4": 3000, "gemini": 4000, "default": 5000}
    assert window_of(scripted(model_name=name), window=table).tokens == window


def test_a_model_that_is_not_in_the_table_is_discovered():
    assert window_of(scripted(window=3000), window={"other": 1000}).tokens == 3000


def test_copies_and_wrappers_share_a_backend_and_other_models_and_keys_do_not(start):
    provider, backends = start(OpenAI), Backends()
    backend = backends.of(model := provider.model())
    for same in (provider.model(), model.bind(stop=["x"]), model.with_retry(), model.with_fallbacks([scripted()])):
        assert backends.of(same) is backend
    assert backends.of(provider.model(model="gpt-4o")) is not backend
    assert backends.of(ChatOpenAI(model=provider.name, base_url=f"{provider.url}/v1", api_key="other")) is not backend


def test_an_identity_holds_no_secret():
    model = ChatOpenAI(model="m", base_url="http://me:secret@127.0.0.1:1/v1?key=secret", api_key="secret")
    assert Backends().of(model).identity == "ChatOpenAI m http://127.0.0.1:1/v1"


@pytest.mark.parametrize(("kind", "cause"), [(Ollama, "'typo' not found"), (Vllm, "serves only qwen3")])
def test_a_misspelt_model_is_named_as_the_cause(start, kind, cause):
    with pytest.raises(UnknownWindowError, match=cause):
        window_of(start(kind).model(model="typo"))


def test_a_server_that_was_down_is_asked_again(start, monkeypatch):
    monkeypatch.setattr(discovery.time, "monotonic", lambda: now)
    provider, now = start(LlamaCpp), 0
    backend, serve = Backends().of(provider.model()), provider.serve
    provider.serve = lambda path, body: DROP
    with pytest.raises(UnknownWindowError, match="could not be reached"):
        backend.window()
    assert Lessons(backend).counter.name == "estimate"
    provider.serve, now = serve, discovery.RETRY_SECONDS
    assert (backend.window().tokens, Lessons(backend).counter.name) == (4096, "llama.cpp tokenizer")
    provider.serve, now = lambda path, body: DROP, 2 * discovery.FRESH_SECONDS
    assert backend.window().tokens == 4096


def test_a_known_hosted_api_is_not_asked_for_a_window_that_the_profile_has(monkeypatch):
    asked = []
    monkeypatch.setattr(Endpoint, "ask", lambda endpoint, path: asked.append(path))
    common = {"model": "gpt-5.4", "api_key": "none"}
    for model in (
        ChatOpenAI(**common, base_url="https://api.openai.com/v1"),
        ChatOpenAI(**common, base_url="https://openrouter.ai/api/v1"),
        AzureChatOpenAI(**common, azure_endpoint="http://127.0.0.1:1", api_version="2025-04-01"),
    ):
        assert window_of(model).tokens == model.profile["max_input_tokens"]
    assert not asked


@pytest.mark.parametrize(
    "models",
    [
        {"data": [{"id": "gpt-5.4", "owned_by": "gateway"}]},
        {"data": [{"id": "anthropic.claude-v1:0"}]},
        {"data": None},
        {"data": ["gpt-5.4"]},
        Answer(200, "<html>", {"Content-Type": "text/html"}),
        Answer(403, {"error": {"message": "forbidden"}}),
    ],
    ids=str,
)
def test_any_other_gateway_is_asked_once_and_then_the_profile_counts(start, models):
    provider = start(OpenAI, serve=lambda path, body: models if path == "/v1/models" else Answer(404, {}))
    backend = Backends().of(provider.model())
    assert backend.window().tokens == provider.model().profile["max_input_tokens"]
    assert Lessons(backend).counter.name == "tiktoken o200k_base"
    assert provider.paths in (["/v1/models"], ["/v1/models", "/api/version"])


@pytest.mark.parametrize("field", ["max_input_tokens", "context_length", "context_window", "max_context_length"])
@pytest.mark.parametrize("name", ["house-model", "vendor/model-v1:0"])
def test_a_gateways_list_of_models_gives_the_window(start, field, name):
    cards = [{"id": "other:1", field: 1000}, {"id": name, field: 50_000}]
    provider = start(OpenAI, name=name, serve=lambda path, body: {"data": cards})
    assert window_of(provider.model()) == Window(50_000, input_only=False)
    assert provider.paths == ["/v1/models"]


@pytest.mark.parametrize(("listed", "window"), [(32_000, 32_000), (900_000, 128_000), ("many", 128_000), (0, 128_000)])
def test_the_smaller_of_a_gateways_window_and_the_profiles_counts(start, listed, window):
    provider = start(OpenAI, name="gpt-4o", card=lambda: {"id": "gpt-4o", "max_input_tokens": listed})
    assert window_of(provider.model()).tokens == window


def test_an_old_litellm_gives_the_window_of_its_smallest_deployment(start):
    deployments = [{"model_name": "pool", "model_info": {"max_input_tokens": size}} for size in (64_000, 32_000)]
    answers = {"/v1/models": {"data": [{"id": "pool"}]}, "/v1/model/info": {"data": deployments}}
    provider = start(OpenAI, name="pool", serve=lambda path, body: answers[path])
    backend = Backends().of(provider.model())
    assert [backend.window().tokens for _ in range(3)] == [32_000] * 3
    assert provider.paths == ["/v1/models", "/v1/model/info"]


@pytest.mark.parametrize(
    ("url", "name", "window", "asked"),
    [
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b", 131_072, []),
        ("https://api.moonshot.ai/v1", "kimi-k2.5", 262_144, []),
        ("https://openrouter.ai/api/v1", "lab/new-model", 77_000, ["/v1/models"]),
        ("https://openrouter.ai/api/v1", "lab/new-model:nitro", 77_000, ["/v1/models"]),
        ("https://ollama.com/v1", "new-model", 88_000, ["/api/show"]),
    ],
)
def test_a_hosted_api_is_asked_once_and_only_if_the_price_table_has_no_window(monkeypatch, url, name, window, asked):
    answers = {
        "/v1/models": {"data": [{"id": "lab/new-model", "context_length": 77_000}]},
        "/api/show": {"model_info": {"general.architecture": "new", "new.context_length": 88_000}},
    }
    paths = []
    monkeypatch.setattr(Endpoint, "ask", lambda endpoint, path, body=None: paths.append(path) or answers[path])
    backend = Backends().of(ChatOpenAI(model=name, base_url=url, api_key="none"))
    assert (backend.window().tokens, backend.window().tokens, backend.self_hosted) == (window, window, False)
    assert paths == asked


def test_a_learned_window_only_shrinks():
    backend = Backends().of(scripted(window=8000))
    for stated, window in ((9000, 8000), (None, 8000), (4000, 4000), (6000, 4000)):
        backend.learn(Overflow(window=stated))
        assert backend.window().tokens == window
    assert not backend.window().input_only


def test_a_learned_window_lapses_when_the_server_loads_another(start, monkeypatch):
    monkeypatch.setattr(discovery, "FRESH_SECONDS", 0)
    provider = start(LlamaCpp)
    backend = Backends().of(provider.model())
    backend.learn(Overflow(window=2048))
    assert backend.window().tokens == 2048
    provider.window = 8192
    assert backend.window().tokens == 8192


@pytest.mark.parametrize(
    ("counted", "reported", "cut"), [(3000, 3000, False), (3000, 40, False), (5000, 2048, True), (4000, 4096, True)]
)
def test_a_low_report_is_a_cut_only_where_the_prompt_cannot_have_fitted(start, counted, reported, cut):
    reply = AIMessage("Hi", usage_metadata={"input_tokens": reported, "output_tokens": 1, "total_tokens": 1})
    assert Backends().of(start(Ollama).model()).silent_cut(counted, reply) == (Overflow(window=4096) if cut else None)


def test_a_model_by_name_honours_ollama_base_url_unless_it_is_given_another(start, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", start(Ollama, window=3000).url)
    assert Compactor("ollama:qwen3").maybe_compact(["Hi"]).usage.window == 3000
    assert window_of(resolve_model("ollama:qwen3", base_url=start(Ollama, window=2000).url)).tokens == 2000


def test_a_name_that_stands_for_no_model():
    with pytest.raises(SettingsError, match="'no-such-model' could not be set up"):
        Compactor("no-such-model")
