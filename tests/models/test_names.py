import pytest

from wakeloop import Agent, SetupError
from wakeloop._server.telemetry.tracing import _provider_and_model


@pytest.mark.parametrize("name", ["qwen3:8b", "gpt-5", "google:gemini-3", 7])
def test_a_name_without_a_provider_is_refused_with_the_list(name):
    with pytest.raises(SetupError, match="anthropic, azure, bedrock"):
        Agent("agent", model=name)


@pytest.mark.parametrize(
    ("name", "in_spans"),
    [
        ("qwen3:8b", ("_OTHER", "qwen3:8b")),
        ("mistral:7b", ("_OTHER", "mistral:7b")),
        ("object:qwen3:8b#2", ("_OTHER", "qwen3:8b")),
        ("ollama:qwen3:8b", ("ollama", "qwen3:8b")),
        ("mistral:mistral-large-latest", ("mistral_ai", "mistral-large-latest")),
        ("bedrock:anthropic.claude-v1:0", ("aws.bedrock", "anthropic.claude-v1:0")),
        ("claude-opus-5-5", ("anthropic", "claude-opus-5-5")),
    ],
)
def test_a_colon_in_a_models_own_name_is_not_taken_for_a_provider(name, in_spans):
    assert _provider_and_model(name) == in_spans
