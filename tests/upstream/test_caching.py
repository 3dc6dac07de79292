"""Cache marks go where a later request can read them, and nowhere else."""

import pytest

from benchmarks.bill import CASES, bill
from gateway import tool
from tests.support.dialects import Use, answer
from tests.support.strict import PATHS

LONG = "word " * 500
SYSTEM, ASK = {"role": "system", "content": LONG}, {"role": "user", "content": LONG}
MARK = {"cache_control": {"type": "ephemeral"}}


@tool
async def clock() -> str:
    """The time."""
    return "noon"


@pytest.fixture
def marks(model):
    """Which parts of each request so far were marked."""
    model.script(answer("anthropic", "ok"))

    def marked(body):
        parts = {name: body.get(name) for name in ("tools", "system")}
        parts |= dict(enumerate(body["messages"]))
        return [name for name, part in parts.items() if "cache_control" in str(part)]

    return lambda: [marked(request.body) for request in model.requests]


@pytest.fixture
def on_claude(start):
    def on_claude(*tools, **upstream):
        return start(*tools, upstream={"dialect": "anthropic"} | upstream)

    return on_claude


async def test_a_lone_question_pays_only_for_a_start_that_has_come_before(on_claude, marks):
    gateway = await on_claude()
    for _ in range(2):
        await gateway.http.post(PATHS["chat"], json={"messages": [SYSTEM, ASK]})
    assert marks() == [[], ["system"]]


async def test_each_round_reads_where_the_last_one_wrote(on_claude, model, marks):
    model.script(*(answer("anthropic", Use("clock", {}, f"call_{n}")) for n in range(3)))
    await (await on_claude(clock)).run(messages=[ASK], max_rounds=3)
    assert marks() == [["tools", 0], ["tools", 0, 2], ["tools", 2]]


async def test_a_conversation_is_marked_to_its_end(on_claude, marks):
    gateway = await on_claude()
    for _ in range(2):
        await gateway.run(LONG, conversation="c", server_tools=[])
    assert marks() == [[0], [0, 2]]


async def test_a_forced_round_writes_no_history(on_claude, marks):
    body = {"messages": [SYSTEM, ASK], "tool_choice": "required"}
    await (await on_claude(clock)).http.post(PATHS["chat"], json=body)
    assert marks() == [["tools", "system"]]


async def test_nothing_is_added_to_a_clients_marks_a_relay_or_when_turned_off(on_claude, marks):
    own = {"role": "user", "content": [{"type": "text", "text": LONG} | MARK]}
    talk = [ASK, {"role": "assistant", "content": "Yes."}, ASK]
    await (await on_claude(clock)).http.post(PATHS["chat"], json={"messages": [SYSTEM, own]})
    await (await on_claude()).http.post(PATHS["anthropic"], json={"messages": talk})
    await (await on_claude(clock, cache_marks=False)).run(messages=talk)
    assert marks() == [[0], [], []]


@pytest.mark.parametrize("name", [name for name in CASES if "turns" not in CASES[name]])
async def test_most_of_a_conversation_is_read_from_the_cache(name):
    case = CASES[name]
    cached, dollars = await bill(**case)
    if "window" in case:
        assert cached >= 0.85
    else:
        assert cached >= 0.9 and dollars < (await bill(**case, marks=False)).dollars / 4
