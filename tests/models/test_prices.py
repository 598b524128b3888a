"""Prices are found under every seller's name for a model. The table changes, so the tests compare its entries."""

import subprocess
import sys
from dataclasses import replace

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_ollama import ChatOllama
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from lg_compact.core.tokens.prices import Prices
from lg_compact.providers.description import describe
from lg_compact.providers.prices import prices_of
from tests.support.model import scripted
from tests.support.providers import Bedrock, Gemini


def openai(name, url=None):
    return prices_of(describe(ChatOpenAI(model=name, base_url=url, api_key="none")))


def claude(name="claude-sonnet-4-5"):
    return prices_of(describe(ChatAnthropic(model=name, api_key="none")))


def test_only_input_that_is_written_to_the_cache_pays_the_premium():
    prices = claude()
    assert prices.in_dollars
    assert (prices.fresh, prices.cached, prices.output) == (3, 0.3, 15)
    assert prices.cost(100_000, 0, 0) == pytest.approx(0.3)
    assert prices.cost(100_000, 0, 0, written=40_000) == pytest.approx(0.6 * 0.3 + 0.4 * 0.375)


def test_a_long_prompt_pays_the_dearer_tier_for_all_its_tokens():
    prices = openai("gpt-5.4")
    assert prices.dearer_above == pytest.approx(272_000, abs=1)
    assert prices.cost(300_000, 0, 0) == pytest.approx(2 * 3 * prices.cost(100_000, 0, 0))
    assert openai("gpt-4o").dearer is None


def test_resellers_names_are_found(start):
    azure = AzureChatOpenAI(
        azure_endpoint=start(Gemini).url, azure_deployment="gpt-4o", api_version="1", api_key="none"
    )
    vertex = replace(describe(None, "claude-sonnet-4-5@20250929"), cloud="vertex")
    arn = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1"
    profile = start(Bedrock, name=arn).model(provider="anthropic", base_model="anthropic.claude-sonnet-4-6")
    assert prices_of(describe(azure)) == openai("gpt-4o")
    assert prices_of(vertex) == claude()
    assert prices_of(describe(profile)).fresh > claude("claude-sonnet-4-6").fresh  # a region costs a tenth more
    assert prices_of(describe(start(Gemini, name="models/gemini-2.5-flash").model())).in_dollars
    assert openai("meta-llama/llama-3.3-70b-instruct", "https://openrouter.ai/api/v1").in_dollars


@pytest.mark.parametrize(
    "name", ["anthropic/claude-sonnet-4-5", "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0"]
)
def test_a_gateway_passes_on_the_prices_of_a_model_that_nobody_can_host(name):
    assert openai(name, "http://127.0.0.1:4000/v1") == claude()


@pytest.mark.parametrize("name", ["gpt-oss-20b", "deepseek-chat", "mistral-small", "house-model"])
def test_a_self_hosted_model_has_only_the_usual_ratios(name):
    assert openai(name, "http://127.0.0.1:8000/v1") == prices_of(describe(ChatOllama(model=name))) == Prices()


def test_so_has_an_unknown_one():
    assert prices_of(describe(scripted())) == prices_of(describe(None)) == openai("gpt-0") == Prices()


def test_an_unlisted_cache_costs_a_tenth_only_where_there_is_one(start):
    bedrock = start(Bedrock, name="us.meta.llama3-3-70b-instruct-v1:0")
    without = prices_of(describe(bedrock.model()))
    with_cache = prices_of(describe(bedrock.model(profile={"cache": {"implicit": True}})))
    assert without.cached == without.fresh == pytest.approx(10 * with_cache.cached)


def test_the_table_is_not_loaded_on_import():
    check = "import sys, lg_compact.providers.prices; sys.exit('genai_prices' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
