"""What is read from a model's fields."""

import boto3
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrock, ChatBedrockConverse
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from lg_compact.providers.description import describe
from lg_compact.providers.limits import MediaLimits, media_limits
from tests.support.providers import Anthropic, Bedrock, BedrockInvoke, Gemini, OpenAI

URL = "http://127.0.0.1:9"  # never called
CLAUDE = "us.anthropic.claude-sonnet-4-6"


def azure(**fields):
    return AzureChatOpenAI(azure_endpoint=URL, azure_deployment="gpt-4o", api_version="1", **fields)


def bedrock_with_own_client(key):
    keys = {"aws_access_key_id": key, "aws_secret_access_key": key}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=URL, **keys)
    return ChatBedrockConverse(model=CLAUDE, client=client, bedrock_client=client, region_name="us-east-1")


WITH_KEY = {
    "OpenAI": lambda key: ChatOpenAI(base_url=URL, api_key=key),
    "a gateway's header": lambda key: ChatOpenAI(base_url=URL, api_key="none", default_headers={"x-user": key}),
    "Azure": lambda key: azure(api_key="none", azure_ad_token=key),
    "Anthropic": lambda key: ChatAnthropic(model="claude-opus-5", base_url=URL, api_key=key),
    "Gemini": lambda key: ChatGoogleGenerativeAI(model="gemini-3.5-flash", base_url=URL, api_key=key, vertexai=False),
    "Bedrock": lambda key: ChatBedrock(
        model=CLAUDE, region="us-east-1", endpoint_url=URL, aws_access_key_id=key, aws_secret_access_key=key
    ),
    "Bedrock's own client": bedrock_with_own_client,
}


@pytest.mark.parametrize("kind", WITH_KEY)
def test_models_differ_by_their_credentials_and_show_none(kind):
    first, again, other = (describe(WITH_KEY[kind](key)) for key in ("secret-1", "secret-1", "secret-2"))
    assert first == again != other
    assert "secret" not in repr(first)


def test_an_azure_deployment_names_a_model_that_has_no_other_name():
    assert describe(azure(api_key="none")).name == "gpt-4o"
    assert describe(azure(api_key="none", model="gpt-4.1")).name == "gpt-4.1"


@pytest.mark.parametrize(
    ("kind", "name", "input_only"),
    [
        (Anthropic, "claude-haiku-4-5", False),
        (Bedrock, CLAUDE, False),
        (BedrockInvoke, CLAUDE, False),
        (OpenAI, "gpt-4o", False),
        (OpenAI, "gpt-5.4", False),
        (OpenAI, "gpt-5.2", True),
        (Gemini, "gemini-3.5-flash", True),
    ],
)
def test_whether_a_profiles_limit_leaves_out_the_reply(start, kind, name, input_only):
    provider = start(kind, name=name)
    assert describe(provider.model()).profile_limit
    assert describe(provider.model()).profile_is_input_only is input_only
    assert describe(provider.model(profile={"max_input_tokens": 9000})).profile_is_input_only


@pytest.mark.parametrize(
    ("kind", "name", "limits"),
    [
        (Anthropic, "claude-haiku-4-5", MediaLimits(32_000_000, 100, None, 100, 2000)),
        (Bedrock, CLAUDE, MediaLimits(20_000_000, 600, 5, 600, 2000)),
        (BedrockInvoke, CLAUDE, MediaLimits(20_000_000, 600, None, 600, 2000)),
        (Bedrock, "us.amazon.nova-pro-v1:0", MediaLimits(documents=5)),
        (OpenAI, "house-model", MediaLimits()),
    ],
)
def test_limits_on_media_follow_the_model_and_who_serves_it(start, kind, name, limits):
    assert media_limits(describe(start(kind, name=name).model())) == limits
