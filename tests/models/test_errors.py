"""An error is understood in each provider's words, and through gateways."""

import json

import pytest

from support.providers import Fail
from wakeloop import Agent
from wakeloop.testing import Harness

OVERFLOWS = [
    "prompt is too long: 1000400 tokens > 1000000 maximum",
    "input length and `max_tokens` exceed context limit: 190000 + 16000 > 200000",
    "This model's maximum context length is 8192 tokens.",
    "Your input exceeds the context window of this model.",
    "Input tokens exceed the configured limit of 272000 tokens.",
    "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
    "Input is too long for requested model.",
    "Input length 5210 exceeds the maximum allowed input length of 5000 tokens.",
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
    "Please reduce the length of the messages or completion.",
    "the request exceeds the available context size, try increasing it",
    "Your request exceeded model token limit: 262144",
    "Range of input length should be [1, 129024]",
    "Prompt contains 65673 tokens, too large for model with 32768 maximum context length",
    "prompt token count of 140000 exceeds the limit of 128000",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097",
    "Prompt exceeds max length",
    "Total tokens of image and text exceed max message tokens",
    "Invalid 'messages[3].content': string too long. Expected a string with maximum length 1048576",
    "Invalid 'input': array too long. Expected an array with maximum length 16384",
]


def openrouter(raw, code=400):
    return {"error": {"message": "Provider returned error", "code": code, "metadata": {"raw": raw}}}


WRAPPINGS = {
    "bare": lambda text: {"message": text},
    "in a list": lambda text: [{"error": {"code": 400, "message": text}}],
    "as a string": lambda text: {"error": text},
    "as a detail": lambda text: {"detail": text},
    "as OpenRouter's text": openrouter,
    "as OpenRouter's JSON": lambda text: openrouter(json.dumps({"error": {"message": text}})),
}


@pytest.fixture
def error_for(providers, monkeypatch):
    monkeypatch.setenv("WAKELOOP_MAX_MODEL_RETRIES", "0")
    model = providers.model("openai")

    async def ask(failure):
        providers.script(failure)
        return (await Harness(Agent("agent", model=model)).send("go")).error

    return ask


async def test_an_overflow_is_known_in_each_providers_words(error_for):
    assert [
        text for text in OVERFLOWS if (await error_for(Fail(400, text))).kind != "context_overflow"
    ] == []


@pytest.mark.parametrize("wrapping", WRAPPINGS)
async def test_the_cause_is_found_and_shown_however_it_is_wrapped(error_for, wrapping):
    error = await error_for(Fail(400, body=WRAPPINGS[wrapping](OVERFLOWS[0])))
    assert (error.kind, f": {OVERFLOWS[0]}." in error.message) == ("context_overflow", True)


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (
            Fail(400, "max_tokens: 200000 > 128000, the maximum allowed number of output tokens"),
            "request",
        ),
        (Fail(400, "Invalid 'tools[0].function.description': string too long."), "request"),
        (Fail(429, "Too many tokens, please wait before trying again."), "rate_limit"),
        (Fail(429, "Request too large on TPM: Limit 30000, Requested 50000."), "context_overflow"),
        (Fail(400, "API key not valid. Please pass a valid API key."), "auth"),
        (Fail(400, body={"error": {"code": "content_filter", "message": "Filtered."}}), "refusal"),
        (Fail(200, body=openrouter("Rate-limited upstream", code=429)), "rate_limit"),
        (Fail(402, "Insufficient credits"), "billing"),
        (Fail(402, "In-flight budget exhausted", headers={"Retry-After": "1"}), "rate_limit"),
        (
            Fail(
                402, body={"error": {"metadata": {"limit_source": "openrouter_in_flight_budget"}}}
            ),
            "rate_limit",
        ),
    ],
)
async def test_errors_that_look_alike_are_told_apart(error_for, failure, kind):
    assert (await error_for(failure)).kind == kind
