"""What the stages make of a text must not depend on how it was split."""

import json
import random

import pytest

from gateway.dialects.free_text import FreeText
from gateway.dialects.text_stages import stages_for
from gateway.events import Token
from gateway.messages import Prompt
from gateway.streaming.assembler import Assembler, CallIds

D = "\uff5cDSML\uff5c"
PROPERTIES = {
    "city": {"type": "string"},
    "days": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
}
TOOL = {"function": {"name": "weather", "parameters": {"properties": PROPERTIES}}}
LIMA = [("weather", {"city": "Lima"})]
HERMES = '<tool_call>\n{"name": "weather", "arguments": {"city": "Lima"}}\n</tool_call>'


def splits(text):
    yield [text]
    yield list(text)
    chance = random.Random(text)
    for _ in range(30):
        cuts = sorted(chance.choices(range(len(text) + 1), k=chance.randint(1, 6)))
        yield [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]


def begun(stop=None):
    tokens = []
    reply = Assembler(
        lambda kind, text: kind is Token and tokens.append(text), id, CallIds(), ["weather"], 9
    )
    prompt = Prompt(messages=[], tools=[TOOL], options={"stop": stop})
    reply.begin(None, stages_for(reply, prompt, reads_tags=True, reads_calls=True))
    return reply, tokens


def read(text, stop=None):
    """The reasoning, text and calls that every split gives."""
    outcomes = []
    for pieces in splits(text):
        reply, tokens = begun(stop)
        for piece in pieces:
            reply.add_text(piece)
        reply.settle()
        assert "".join(tokens) == reply.text
        outcomes.append((reply.reasoning, reply.text, [(c.name, c.arguments) for c in reply.calls]))
        assert outcomes[-1] == outcomes[0], pieces
    return outcomes[0]


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("\n<think>\nIs a<b? </thin</think>\n\n Yes <think>.", "Is a<b? </thin", "Yes <think>."),
        ("<think>\n\n</think>\n\nHi", "", "Hi"),
        ("<think>Cut off </th", "Cut off </th", ""),
        (f"<think>{HERMES}</think>No.", HERMES, "No."),
    ],
)
def test_a_think_block_that_opens_the_text_is_reasoning(text, reasoning, answer):
    assert read(text) == (reasoning, answer, [])


@pytest.mark.parametrize(
    "text",
    [
        "Use <think> and </think>.",
        " <thinker>",
        "\n<thi",
        " " * 300 + "a",
        "1 < 2 <tool_ca",
        "Models write <tool_call> and then some JSON.",
        f"Like this:\n```\n{HERMES}\n```\nSee?",
        '<tool_call>{"name": "weather", "arguments": {"city": "Li',
        "<tool_call>\n<function=weather>\n<parameter=city>\nLi",
        '<tool_call>{"no": "name"}</tool_call>',
    ],
)
def test_other_text_is_left_as_it_is(text):
    assert read(text) == ("", text, [])


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (HERMES, LIMA),
        (HERMES.removesuffix("</tool_call>"), LIMA),
        (
            f"{HERMES}\n{HERMES.replace('Lima', '</tool_call>')}",
            [*LIMA, ("weather", {"city": "</tool_call>"})],
        ),
        ('<tool_call>{"name": "weather", "arguments": {city}}</tool_call>', [("weather", None)]),
        ('<function=weather>{"city": "Lima"}</function>', LIMA),
        (
            "<tool_call>\n<function=weather>\n<parameter=city>\n42\n</parameter>\n"
            "<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>",
            [("weather", {"city": "42", "days": 3})],
        ),
        (
            "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Lima</arg_value>\n</tool_call>",
            LIMA,
        ),
        (
            f'<{D}tool_calls>\n<{D}invoke name="weather">\n'
            f'<{D}parameter name="at" string="false">[1]</{D}parameter>\n'
            f"</{D}invoke>\n</{D}tool_calls>",
            [("weather", {"at": [1]})],
        ),
        (
            '<minimax:tool_call>\n<invoke name="weather">\n'
            '<parameter name="city">Lima</parameter>\n</invoke>\n</minimax:tool_call>',
            LIMA,
        ),
    ],
)
def test_markup_becomes_calls(text, calls):
    assert read(f"I use `<tool_call>`. {text}") == ("", "I use `<tool_call>`. ", calls)


@pytest.mark.parametrize(
    ("text", "stop", "answer"),
    [
        ("one aab aaab two", "aaab", "one aab "),
        ("abcd", ["abcd", "bc"], "a"),
        ("It ends with EN", ["END", ""], "It ends with EN"),
        ("<think>END</think>一。二", ["END", "。"], "一"),
        (f"Look\n\n{HERMES}", "\n\n", "Look"),
    ],
)
def test_the_text_ends_before_a_stop_sequence(text, stop, answer):
    assert read(text, stop)[1:] == (answer, [])


def test_text_is_held_no_longer_than_it_must_be():
    reply, tokens = begun("END")
    for piece in ("Hi", " E", "ND"[0], "!", " <tool_call> is", " a tag", " E"):
        reply.add_text(piece)
    assert tokens == ["Hi", " ", "EN!", " ", "<tool_call> is a tag", " "]
    reply.add_call(0, "call_1", "weather")
    assert tokens[-1] == "E"


@pytest.mark.parametrize("text", ['a "b"\\n\n\\u12 é 😀😀\t}', ""])
@pytest.mark.parametrize("form", [' { "input" : %s, "more": "x"}', '{"patch": %s}', "%s"])
def test_free_text_is_read_out_of_its_arguments(text, form):
    for pieces in splits(form % json.dumps(text)):
        reader = FreeText()
        assert "".join(map(reader.feed, pieces)) + reader.rest() == text, pieces


def test_free_text_that_is_not_valid_json_is_not_cut_short():
    for pieces in splits('{"input": "a\n\\d \\t say("hi")\\n"}'):
        reader = FreeText()
        assert "".join(map(reader.feed, pieces)) + reader.rest() == 'a\n\\d \t say("hi")\n'
