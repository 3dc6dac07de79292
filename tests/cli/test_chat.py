import asyncio
import os
import pty
import re
import signal
import socket
from asyncio.subprocess import PIPE
from contextlib import suppress

import pytest

from tests.support.model import DROP, Reply, Silence, call, calls, chunk, end, says, token
from tests.support.servers import spawn


@pytest.fixture
def chat(cleanup):
    async def stop(process):
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()

    async def chat(url, *arguments, env=None):
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        process = await spawn("chat", "--url", url, *arguments, env=env, **pipes)
        cleanup.push_async_callback(stop, process)
        return process

    return chat


async def finish(process, typed=b""):
    answer, activity = await process.communicate(typed)
    return process.returncode, answer.decode(), activity.decode()


async def test_the_answer_streams_to_stdout_and_the_rest_to_stderr(start, model, chat, shop):
    rest = asyncio.Event()
    model.script(
        calls(("find_order", {"name": "北京"})),
        Reply(chunk({"reasoning": "Hmm."}), token("It is"), rest, token(" here."), end()),
    )
    shop.open()
    gateway = await start(*shop.tools, keys={"app": {"key": "k" * 32}})
    process = await chat(gateway.url, "--model", "big", "hi", env={"GATEWAY_API_KEY": "k" * 32})
    await process.stdout.readuntil(b"It is")
    rest.set()
    code, answer, activity = await finish(process)
    assert (code, answer) == (0, " here.\n")
    assert re.sub(r"\d+ ms", "N ms", activity).splitlines() == [
        '→ [1] find_order {"name": "北京"}',
        "  [1] searching for 北京 1/2",
        "✓ [1] find_order (N ms) found 北京",
        "Hmm.",
    ]
    assert model.requests[0].body["model"] == "big"


@pytest.mark.parametrize(("typed", "refunded"), [(b"Y\n", [7]), (b"n\n", []), (b"", [])])
async def test_events_keep_coming_during_a_question(start, model, chat, shop, typed, refunded):
    model.script(calls(("refund", {"order": 7}), ("find_order", {"name": "a"})), says("Done."))
    process = await chat((await start(*shop.tools)).url, "hi")
    assert b'refund {"order": 7}' in await process.stderr.readuntil(b"Run refund? [y/N] ")
    shop.open()
    await process.stderr.readuntil(b"found a\nRun refund? [y/N] ")
    assert (await finish(process, typed))[:2] == (0, "Done.\n")
    assert shop.refunded == refunded


async def test_a_question_that_expires_is_withdrawn(start, model, chat, shop):
    model.script(calls(("refund", {"order": 7})), says("Too late."))
    process = await chat((await start(*shop.tools, runs={"request_timeout": 0.1})).url, "hi")
    assert await process.wait() == 0  # with stdin still open and unanswered
    assert await process.stdout.read() == b"Too late.\n"


async def test_a_conversation_goes_on_after_ctrl_c(start, model, chat):
    model.script(says("One."), Reply(token("Tw"), asyncio.Event()), says("Three."))
    process = await chat((await start()).url)
    process.stdin.write(b"first\n\nsecond\n")
    await process.stdout.readuntil(b"One.\nTw")
    process.send_signal(signal.SIGINT)
    await process.stderr.readuntil(b"Cancelled.\n> ")
    assert (await finish(process, b"third\n"))[:2] == (0, "\nThree.\n")
    sent = [message["content"] for message in model.requests[2].body["messages"]]
    assert (sent[:2], sent[-1]) == (["first", "One."], "third")


async def test_ctrl_c_cancels_a_run_that_the_model_has_not_accepted(start, model, chat):
    model.script(Silence())
    process = await chat((await start(runs={"heartbeat": 600, "grace": 600})).url, "hi")
    request = await model.request(0)
    process.send_signal(signal.SIGINT)
    await request.hung_up.wait()
    assert await finish(process) == (130, "", "Cancelled.\n")


async def test_control_characters_never_reach_the_terminal(start, model, chat, shop):
    text = "a\x1b]0;title\x07\x9b2J\r\x08\u202eb"
    model.script(
        calls(("find_order", {"name": text}), (text, {})),
        Reply(chunk({"reasoning": text}), token(text), end()),
    )
    shop.open()
    _, answer, activity = await finish(await chat((await start(*shop.tools)).url, "hi"))
    assert answer == "a\\x1b]0;title\\x07\\x9b2J\\x08\\u202eb\n"
    assert "found a\\x1b" in activity
    assert activity.replace("\n", "").isprintable()


async def test_a_broken_answer_is_a_failure(start, model, chat):
    model.script(Reply(token("Half"), DROP))
    code, _, activity = await finish(await chat((await start()).url, "hi"))
    assert code == 1
    assert activity.startswith("Error: ")


@pytest.mark.parametrize(
    ("url", "key"),
    [("127.0.0.1:1", ""), ("http://127.0.0.1:99999", ""), ("http://127.0.0.1:1", "secret\n")],
)
async def test_a_bad_url_or_key_gets_one_line(chat, url, key):
    code, _, activity = await finish(await chat(url, "hi", env={"GATEWAY_API_KEY": key}))
    assert code == 2
    assert re.fullmatch("gateway: check the gateway's URL and key: .*\n", activity)
    assert "secret" not in activity


async def test_an_ascii_pipe_that_closes_early_is_no_error(start, model):
    rest = asyncio.Event()
    model.script(Reply(token("北京"), rest, token("more"), end()))
    reading, writing = os.pipe()
    arguments = ("chat", "--url", (await start()).url, "hi")
    process = await spawn(*arguments, env={"PYTHONIOENCODING": "ascii"}, stdout=writing)
    os.close(writing)
    assert await asyncio.to_thread(os.read, reading, 2) == b"??"
    os.close(reading)
    rest.set()
    assert await process.wait() == 0


async def test_no_gateway_gets_a_one_line_hint(chat):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        code, answer, activity = await finish(await chat(url, "hi"))
    assert (code, answer) == (1, "")
    assert re.fullmatch(f"Cannot reach the gateway at {url}: .*`gateway serve`.*\n", activity)


@pytest.mark.parametrize("typed", [b"y\n", b"y\ny\n"], ids=["late", "and ahead"])
async def test_a_yes_from_before_a_question_does_not_answer_it(typed, start, model, shop, cleanup):
    more, go = asyncio.Event(), asyncio.Event()
    second = Reply(token("Next"), more, token("!"), go, call("refund", {"order": 999}), end())
    model.script(calls(("refund", {"order": 1})), second, says("Done."))
    gateway = await start(*shop.tools)
    keys, terminal = pty.openpty()
    for descriptor in (keys, terminal):
        cleanup.callback(os.close, descriptor)
    process = await spawn("chat", "--url", gateway.url, "hi", stdin=terminal, stdout=-1, stderr=-1)
    await process.stderr.readuntil(b"[y/N] ")
    [asked] = (await gateway.app.approvals())["data"]
    await gateway.app.resolve(asked["run"], asked["call"], approved=True)
    await process.stdout.readuntil(b"Next")
    os.write(keys, typed)
    echoed = b""
    while echoed.count(b"\n") < typed.count(b"\n"):
        echoed += await asyncio.to_thread(os.read, keys, 100)
    more.set()
    await process.stdout.readuntil(b"!")
    go.set()
    await process.stderr.readuntil(b"[y/N] ")
    os.write(keys, b"n\n")
    await process.communicate()
    assert shop.refunded == [1]
