"""A real model behind llama.cpp, which speaks all three APIs. See docs/development.md."""

import os

import pytest

from wakeloop import run, tool
from wakeloop.models import Anthropic, OpenAICompatible

URL = os.environ.get("WAKELOOP_TEST_MODEL_URL")


@pytest.mark.skipif(not URL, reason="opt-in: set WAKELOOP_TEST_MODEL_URL to a local llama-server")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("api", ["messages", "chat", "responses"])
async def test_a_real_model_makes_a_tool_round_trip(api):
    cities = []

    @tool
    async def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "17 degrees and foggy"

    options = {"api_key": "dummy", "max_tokens": 200}
    if api == "messages":
        model = Anthropic("smollm2", base_url=URL, **options)
    else:
        model = OpenAICompatible("smollm2", base_url=f"{URL}/v1", api=api, **options)
    result = await run(
        "What is the weather in Oslo?", model=model, tools=[get_weather], max_turns=4
    )

    assert cities == ["Oslo"]
    assert "17" in result.text
    assert result.usage.output_tokens > 0
