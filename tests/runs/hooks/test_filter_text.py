"""A filter sees whole sentences, however the tokens were split, and holds none back for long."""

import asyncio
import random
import re
from itertools import pairwise

import pytest

from gateway import Gateway, Refuse, hooks, tool
from gateway.events import Reasoning, Token
from gateway.streaming.sentences import LONGEST
from gateway.testing import ScriptedModel, reasoning
from tests.support.dialects import DIALECTS, HI, answer, sse
from tests.support.model import DROP, Reply, call, end, says, token
from tests.support.servers import only, until

CARD = re.compile(r"\d{4}( \d{4}){3}")
WORDS = ["4111 1111 1111 1111", "pay ", "3.14", ". ", '!" ', "\n", "卡号是", "。", "？", " ", "é"]


@hooks.filter_text
async def mask(text, ctx):
    if "forbidden" in text:
        raise Refuse("No.")
    return f"<{CARD.sub('[card]', text)}>"


async def filtered(*rounds):
    """For each round: its text and its reasoning, as a client gets them."""
    model, shown = ScriptedModel(*rounds), []
    async with Gateway(hooks=[mask], upstream=model, store="memory") as gateway:
        for _ in rounds:
            events = [event async for event in gateway.run("hi")]
            texts = ["".join(e.text for e in events if type(e) is k) for k in (Token, Reasoning)]
            assert texts[0] == events[-1].text
            shown.append(texts)
    return shown


@pytest.mark.parametrize("seed", range(12))
async def test_any_split_gives_the_same_text(seed):
    chance = random.Random(seed)
    words = WORDS[:3] if seed % 4 == 0 else WORDS + ["forbidden"] * (seed % 4 == 1)
    text = "".join(chance.choices(words, k=600 if seed % 4 == 0 else 40))

    def split(count):
        cuts = sorted(chance.sample(range(len(text)), min(count, len(text))))
        return [text[a:b] for a, b in pairwise([0, *cuts, len(text)])]

    whole, *others = await filtered(text, *map(split, (1, 5, 30, 400)))
    assert others == [whole] * 4 and "4111 1111 1111 1111" not in whole[0]
    assert all(len(piece) <= LONGEST for piece in re.findall("<(.*?)>", whole[0], re.DOTALL))


async def test_where_it_cuts():
    pieces = [
        reasoning("卡号 4111 1111"),
        reasoning(" 1111 1111"),
        "Pi is 3.",
        "14. Yes!\n好。",
        "再见",
    ]
    assert await filtered(pieces) == [["<Pi is 3.14. ><Yes!\n><好。><再见>", "<卡号 [card]>"]]


async def test_a_card_is_not_cut_in_two_by_the_longest_hold():
    text = "word " * (LONGEST // 5 - 2) + "4111 1111 1111 1111 and on"
    [(shown, _)] = await filtered(list(text))
    assert "[card]" in shown and shown.count("<") == 2


@pytest.mark.parametrize("sentence", ["Hello. ", "你好。", "A line\n", "x" * LONGEST])
async def test_a_sentence_goes_out_as_soon_as_it_is_whole(sentence, model, start):
    model.script(Reply(token(sentence), asyncio.Event()))
    async with (await start(hooks=[mask])).stream(message="hi") as events:
        assert (await until(events, "token"))[-1]["text"] == f"<{sentence}>"


async def test_a_refusal_ends_the_model_call(model, start):
    model.script(Reply(token("Fine. This is forbidden. And more. "), asyncio.Event()))
    done = (await (await start(hooks=[mask])).run())[-1]
    assert (done["reason"], done["refusal"], done["text"]) == ("content_filter", "No.", "<Fine. >")
    await model.requests[0].hung_up.wait()


async def test_half_a_sentence_of_a_broken_stream_is_shown_to_nobody(model, start):
    model.script(Reply(token("Fine. It is 4111 1111 11"), DROP))
    gateway = await start(hooks=[mask])
    assert (await gateway.run(conversation="c"))[-1]["text"] == "<Fine. >"
    assert "4111" not in (await gateway.http.get("/v1/conversations/c")).text


async def test_text_stays_ahead_of_the_calls_after_it(model, start):
    @tool(read_only=True)
    async def look(at: str) -> str:
        return "seen"

    model.script(Reply(token("Let me look"), call("look", {"at": "it"}), end()), says("Done"))
    events = await (await start(look, hooks=[mask])).run()
    assert [event["type"] for event in events[1:4]] == ["token", "tool_delta", "tool_start"]
    assert "".join(e["text"] for e in only(events, "token")) == "<Let me look>\n\n<Done>"


@pytest.mark.parametrize("field", [{"n": 2}, {"logprobs": True}])
async def test_what_would_go_round_the_filter_is_refused(field, model, start):
    body = {"messages": [{"role": "user", "content": "hi"}]} | field
    response = await (await start(hooks=[mask])).http.post("/v1/chat/completions", json=body)
    assert (response.json()["error"]["param"], model.requests) == (*field, [])


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_stop_sequence_still_ends_the_answer(dialect, model, start):
    model.script(answer(dialect, "On 4111 1111 1111 1111 END and more"))
    gateway = await start(hooks=[mask], upstream={"dialect": dialect})
    body = {"messages": HI, "stop_sequences": ["END"]}
    message = (await gateway.http.post("/v1/messages", json=body)).json()
    assert (message["content"][0]["text"], message["stop_sequence"]) == ("<On [card] >", "END")


@pytest.mark.parametrize(
    ("raw", "shown"), [("4111 1111 1111 1111", "<Hm. ><[card]>"), ("Hm. ", "<Hm. >")]
)
async def test_reasoning_that_only_a_closing_item_holds_is_filtered(raw, shown, model, start):
    item = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": "Hm. "}],
    }
    item["content"] = [{"type": "reasoning_text", "text": raw}]
    events = sse(
        {"type": "response.reasoning_summary_text.delta", "item_id": "rs_1", "delta": "Hm. "},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {}},
    )
    model.script(Reply(events), answer("responses", "Hello"))
    gateway = await start(hooks=[mask], upstream={"dialect": "responses"})
    events = await gateway.run(conversation="c")
    await gateway.run(conversation="c")
    assert "".join(event["text"] for event in only(events, "reasoning")) == shown
    assert "4111" not in str(model.requests[1].body)
