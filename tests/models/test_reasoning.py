"""Reasoning is never the answer."""

import pytest

from support.agents import add
from support.providers import Chunks, Say, delta
from wakeloop import Message, run
from wakeloop.models import ModelRequest, ModelStream
from wakeloop.models._reasoning import AnswerWriter, split_reasoning
from wakeloop.testing import Scripted

DRAFT = '<think>Maybe\n```json\n{"refund": true}\n```\nNo.</think>\n\n{"refund": false}'
LEADING = [
    "<think>Hm.</think>\n\nYes.",
    "\n<think>\n\n</think>Yes.",
    "<thinking>a < b</thinking>\n<thinking>So.</thinking>\nYes.",
    "<thought>Hm.</thought>Yes.",
    "[THINK]Hm.[/THINK]Yes.",
    "◁think▷Hm.◁/think▷Yes.",
    "<|channel>thought\nHm.<channel|>Yes.",
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
]


@pytest.mark.parametrize(
    "text",
    [
        *LEADING,
        "The template opened it.\n</think>\n\nYes.",
        "Hm.</think>Yes.",
        "Hm.</seed:think>Yes.",
        '{"refund": true}? No.</think>\nYes.',
        '```json\n{"refund": true}\n```\nNo.</think>\nYes.',
    ],
)
def test_reasoning_before_the_answer_is_set_apart(text):
    reasoning, answer = split_reasoning(text)
    assert (answer, reasoning + answer) == ("Yes.", text)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>It never ends", ""),
        ("One.\n<think>Hm.</think>\nTwo.", "One.\nTwo."),
        ('Hm.\n</think>"Yes."', '"Yes."'),
    ],
)
def test_an_unfinished_block_and_one_between_lines_are_reasoning_too(text, answer):
    assert split_reasoning(text)[1] == answer


@pytest.mark.parametrize(
    "text",
    [
        "I think so.",
        "Qwen writes <think> and </think> around it.",
        "Strip all up to `</think>`.",
        "Like this:\n```\n<think>Hm.</think>\n```",
        '{"log": "a</think>B"}',
        '["a</think>B"]',
        '```json\n{"log": "a</think>B"}\n```',
        "<b>think</b>",
    ],
)
def test_an_answer_about_the_tags_is_left_whole(text):
    assert split_reasoning(text) == ("", text)


@pytest.mark.parametrize("text", [*LEADING, "<b>Yes</b>", "[1] Yes."])
def test_watchers_hear_only_the_answer_wherever_the_text_is_cut(text):
    for size in range(1, len(text) + 1):
        heard = []
        writer = AnswerWriter(ModelStream(heard.append))
        for at in range(0, len(text), size):
            writer.write(text[at : at + size])
        assert "".join(heard) == split_reasoning(text)[1]


@pytest.mark.parametrize("kind", ["anthropic", "openai", "responses"])
async def test_no_api_gives_reasoning_as_text(providers, kind):
    providers.script(DRAFT)
    heard, request = [], ModelRequest(messages=[Message("user", content="Refund?")])
    reply = await providers.model(kind).respond(request, ModelStream(heard.append))
    assert reply.message.text == "".join(heard) == '{"refund": false}'


async def test_a_draft_is_not_the_typed_result_of_any_model():
    model = Scripted([Message("assistant", content=DRAFT)])
    assert (await run("Refund?", model=model, output=dict[str, bool])).data == {"refund": False}


async def test_tagged_reasoning_goes_back_with_the_calls_that_it_led_to(providers):
    providers.script(Say("<think>Add.</think>", [("add", {"a": 1, "b": 2})]), "3")
    result = await run("go", model=providers.model("openai"), tools=[add])
    assert result.state.messages[1].text == ""
    assert providers.requests[1]["messages"][1]["content"] == "<think>Add.</think>"


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hm."},
        {"reasoning_content": "Hm."},
        {"content": [{"type": "thinking", "thinking": "Hm."}]},
    ],
)
async def test_reasoning_in_a_field_of_its_own_is_not_text(providers, fields):
    providers.script(Chunks([delta(**fields), delta("stop", content="Yes.")]))
    assert (await run("go", model=providers.model("openai"))).text == "Yes."


@pytest.mark.parametrize("kind", ["anthropic", "openai", "responses"])
async def test_an_answer_that_is_all_reasoning_is_asked_for_again(providers, kind):
    providers.script(Say("<think>Hm.</think>", thinking="Hm."), "Yes.")
    assert (await run("go", model=providers.model(kind))).text == "Yes."
