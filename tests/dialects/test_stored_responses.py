"""What the Responses door keeps, through the official client's own methods."""

import sqlite3
from contextlib import closing

import openai
import pytest

from tests.support import shop
from tests.support.dialects import DIALECTS, Thought, Use, answer, history
from tests.support.model import calls, says
from tests.support.nodes import node, store  # noqa: F401
from tests.support.steps import outline

PICK = {"type": "function", "name": "pick", "parameters": {"type": "object"}}
LOOK_UP = Use("look_up", {"order": "L1"}, "call_l")


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture
async def api(start, dialect):
    return (await start(shop.look_up, upstream={"dialect": dialect})).openai().responses


def said(text):
    return {"role": "user", "content": text}


def references(response):
    return [{"type": "item_reference", "id": item.id} for item in response.output]


async def test_it_is_fetched_as_it_was_given_until_it_is_deleted(model, api, dialect):
    model.script(answer(dialect, Thought("Hm"), LOOK_UP), answer(dialect, "Shipped."))
    made = await api.create(
        model="mock", input="Where?", instructions="Be brief", metadata={"a": "b"}
    )
    assert (made.output_text, await api.retrieve(made.id)) == ("Shipped.", made)
    events = [event async for event in await api.create(model="mock", input="Hi", stream=True)]
    assert await api.retrieve(events[-1].response.id) == events[-1].response

    await api.delete(made.id)
    unstored = await api.create(model="mock", input="Hi", store=False)
    for id in (made.id, unstored.id, "resp_x"):
        for method in (api.retrieve, api.delete):
            with pytest.raises(openai.NotFoundError):
                await method(id)
    with pytest.raises(openai.BadRequestError, match="Previous response not found"):
        await api.create(model="mock", input="And?", previous_response_id=made.id)
    with pytest.raises(openai.BadRequestError, match="An item was not stored"):
        await api.create(model="mock", input=[said("Where?"), *references(made), said("And?")])
    await api.create(model="mock", input=[said("Where?"), *made.output, said("And?")])
    assert "L1 has shipped" not in str(model.requests[-1].body)


@pytest.mark.parametrize("sent_back", [references, lambda response: response.output])
async def test_items_bring_their_hidden_rounds_back(model, api, dialect, sent_back):
    model.script(
        answer(dialect, Thought("Hm"), LOOK_UP),
        answer(dialect, "Pick.", Use("pick", {}, "call_p")),
        answer(dialect, Use("look_up", {"order": "L2"}, "call_m")),
        answer(dialect, "Done."),
    )
    first = await api.create(model="mock", input="Go", tools=[PICK])
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "red"}
    items = [said("Go, reworded"), *sent_back(first), result]
    second = await api.create(model="mock", input=items, tools=[PICK])
    await api.create(model="mock", input=[*items, *sent_back(second), said("Thanks")], tools=[PICK])
    assert history(model.requests[-1]) == [
        ("user", "Go, reworded"),
        *[("call", "look_up", {"order": "L1"}), ("result", "look_up", "L1 has shipped")],
        *[("assistant", "Pick."), ("call", "pick", {}), ("result", "pick", "red")],
        *[("call", "look_up", {"order": "L2"}), ("result", "look_up", "L2 has shipped")],
        *[("assistant", "Done."), ("user", "Thanks")],
    ]
    assert "_gw" not in str(model.requests[-1].body)


async def test_only_its_caller_can_fetch_delete_or_refer_to_it(model, start):
    model.script(says("A secret"))
    gateway = await start(keys={name: {"key": f"key-of-{name}"} for name in ("ann", "bob")})
    ann, bob = (gateway.openai(api_key=f"key-of-{name}").responses for name in ("ann", "bob"))
    made = await ann.create(model="mock", input="Tell")
    items = [said("Tell"), *references(made), said("Again")]
    for attempt in (bob.retrieve(made.id), bob.delete(made.id), bob.create(input=items)):
        with pytest.raises((openai.NotFoundError, openai.BadRequestError)):
            await attempt
    await ann.create(model="mock", input=items)
    assert outline(model.requests[-1].body["messages"])[1] == ("assistant", "A secret")


async def test_a_chain_grows_with_its_length(model, start, tmp_path):
    model.script(says("a" * 1500))
    gateway = await start(store=str(path := tmp_path / "gateway.db"))
    previous = None
    for turn in range(80):
        body = {"input": f"{turn:02}" * 750, "previous_response_id": previous, "stream": True}
        response = await gateway.http.post("/v1/responses", json=body)
        previous = response.headers["x-run-id"].replace("run_", "resp_")
    sent = [message["content"][:2] for message in model.requests[-1].body["messages"]]
    assert sent == [text for turn in range(80) for text in (f"{turn:02}", "aa")][:-1]
    await gateway.app.close()
    with closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM")
    assert path.stat().st_size < 6 * 80 * 3000


async def test_a_chain_goes_on_without_a_deleted_turn(model, node, store):  # noqa: F811
    model.script(calls(("pick", {})), says("Two"), says("Three"), says("Four"))
    api = (await node(store)).openai().responses
    first = await api.create(model="mock", input="One", tools=[PICK])
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "red"}
    second = await api.create(model="mock", input=[result], previous_response_id=first.id)
    third = await api.create(model="mock", input="More", previous_response_id=second.id)
    await api.delete(first.id)
    await api.create(model="mock", input="Last", previous_response_id=third.id)
    assert outline(model.requests[-1].body["messages"]) == [
        *[("assistant", "Two"), ("user", "More"), ("assistant", "Three"), ("user", "Last")]
    ]
