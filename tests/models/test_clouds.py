"""What is particular to Bedrock and Vertex. `test_providers.py` runs on them too."""

import anthropic
import pytest

from support.providers import KEY, Say
from wakeloop import Agent, SetupError, run
from wakeloop.models import Bedrock, Vertex
from wakeloop.testing import Harness

ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"


def sdk_client(kind, url):
    if kind == "bedrock":
        return anthropic.AsyncAnthropicBedrock(aws_region="eu-west-1", api_key=KEY, base_url=url)
    return anthropic.AsyncAnthropicVertex(
        project_id="shop", region="global", access_token=KEY, base_url=f"{url}/v1"
    )


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("bedrock", "eu.anthropic.claude-v1:0"),
        ("bedrock", ARN),
        ("vertex", "claude-opus-4@20250514"),
    ],
)
async def test_the_path_and_the_version_are_those_that_the_sdk_would_send(providers, kind, name):
    providers.script("ours", "theirs")
    await run("go", model=providers.model(kind, name))
    async with sdk_client(kind, providers.url) as client:
        messages = [{"role": "user", "content": "go"}]
        stream = await client.messages.create(
            model=name, max_tokens=9, messages=messages, stream=True
        )
        await stream.close()
    ours, theirs = providers.requests
    assert providers.paths[0] == providers.paths[1]
    assert ours["anthropic_version"] == theirs["anthropic_version"]


async def test_bedrocks_requests_are_signed_for_the_region(providers):
    providers.script("ok")
    await run("go", model=providers.model("bedrock"))
    signature = providers.headers[0]["Authorization"]
    assert signature.startswith("AWS4-HMAC-SHA256 Credential=DUMMY/")
    assert "/eu-west-1/bedrock/" in signature


async def test_a_short_name_takes_its_settings_from_the_environment(providers, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", providers.url)
    providers.script("ok")
    result = await run("go", model="bedrock:us.anthropic.claude-opus-5-5")
    assert providers.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert result.usage.usd == pytest.approx((100 * 4.4 + 20 * 22) / 1e6)


async def test_throttling_inside_bedrocks_stream_is_no_overflow(providers, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_MODEL_RETRIES", "0")
    providers.script(Say("half", cut="error"))
    state = await Harness(Agent("agent", model=providers.model("bedrock"))).send("go")
    assert state.error.kind == "rate_limit"


async def test_googles_credentials_that_cannot_be_read_are_named(providers, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "shop")
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{providers.url}/v1")
    state = await Harness(Agent("agent", model="vertex:claude-opus-5-5")).send("go")
    assert (state.error.kind, "missing.json" in state.error.message) == ("auth", True)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Bedrock("m", api_key=KEY), "AWS_REGION"),
        (lambda: Bedrock("m", access_key="DUMMY"), "secret_key"),
        (lambda: Vertex("m", access_token=KEY), "ANTHROPIC_VERTEX_PROJECT_ID"),
    ],
)
def test_a_missing_setting_is_named(make, complaint):
    with pytest.raises(SetupError, match=complaint):
        make().check()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(Bedrock, "_library", "not_installed")
    with pytest.raises(SetupError, match=r"wakeloop\[bedrock\]"):
        Bedrock("m", region="eu-west-1", api_key=KEY).check()
