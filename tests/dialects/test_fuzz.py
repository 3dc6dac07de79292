"""Seeded damage to what clients and upstreams send: never a 500, a hang or a leaked task."""

import json
import logging
import os
import random
from dataclasses import replace

import pytest

from gateway import tool
from gateway.dialects import UPSTREAMS
from tests.support.dialects import Thought, Use, answer
from tests.support.model import Reply
from tests.support.servers import stray_tasks

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
ODD = [None, True, 0, -1, 2**70, 1.5, "", "x", "\ud800", "\x00\r\n", "%s{}", [], [None], [[]], [{}]]
ODD += [{}, {"type": None}, {"type": []}, {"type": "text"}, {"role": "tool"}, "assistant", "system"]

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
PICTURE = "data:image/png;base64,AAAA"
CALL = {"id": "c1", "type": "function", "function": {"name": "mine", "arguments": "{}"}}
CHAT = {
    "model": "chat",
    "messages": [
        {"role": "system", "content": "s"},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "a"},
                {"type": "image_url", "image_url": {"url": PICTURE}},
            ],
        },
        {"role": "assistant", "content": "b", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "r"},
    ],
    "tools": [{"type": "function", "function": {"name": "mine", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "mine"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
    "stream": True,
    "stream_options": {"include_usage": True},
    "stop": ["x"],
    "n": 1,
    "user": "u",
    "reasoning_effort": "low",
    "server_tools": ["look"],
    "max_rounds": 2,
}
PNG = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
BODIES = {
    "/chat": {"model": "chat", "message": "hi", "conversation": "c", "temperature": 1},
    "/v1/runs": CHAT | {"conversation": "d", "detach": False, "ref": "r"},
    "/v1/chat/completions": CHAT,
    "/v1/messages": {
        "model": "chat",
        "max_tokens": 9,
        "system": [{"type": "text", "text": "s", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": PNG}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "t", "signature": "s"},
                    {"type": "tool_use", "id": "c1", "name": "mine", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": "r"},
                    {"type": "text", "text": "a"},
                ],
            },
        ],
        "tools": [{"name": "mine", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "mine"},
        "metadata": {"user_id": "u"},
        "stream": True,
    },
    "/v1/responses": {
        "model": "chat",
        "instructions": "s",
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": PICTURE}]},
            {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "e"},
            {"type": "function_call", "call_id": "c1", "name": "mine", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "r"},
        ],
        "tools": [{"type": "function", "name": "mine", "parameters": SCHEMA}],
        "tool_choice": {"type": "function", "name": "mine"},
        "text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
        "include": [],
        "stream": True,
    },
    "/v1/ag-ui": {
        "threadId": "t",
        "runId": "r",
        "messages": [
            {"id": "1", "role": "user", "content": [{"type": "text", "text": "a"}]},
            {"id": "2", "role": "assistant", "toolCalls": [CALL]},
            {"id": "3", "role": "tool", "toolCallId": "c1", "content": "r"},
            {"id": "4", "role": "user", "content": "b"},
        ],
        "tools": [{"name": "mine", "description": "d", "parameters": SCHEMA}],
        "context": [{"description": "d", "value": "v"}],
        "state": {},
        "forwardedProps": {"model": "chat"},
    },
    "/v1/ai-sdk": {
        "id": "t",
        "model": "chat",
        "trigger": "submit-message",
        "messages": [
            {
                "id": "1",
                "role": "user",
                "parts": [{"type": "file", "mediaType": "image/png", "url": PICTURE}],
            },
            {
                "id": "2",
                "role": "assistant",
                "parts": [
                    {
                        "type": "tool-mine",
                        "toolCallId": "c1",
                        "state": "output-available",
                        "input": {},
                        "output": 1,
                    }
                ],
            },
            {"id": "3", "role": "user", "parts": [{"type": "text", "text": "b"}]},
        ],
    },
    "/v1/embeddings": {"model": "chat", "input": ["a"]},
    "/v1/tokens": {"user": "u", "expires_in": 5, "tools": ["a"], "approve": True},
    "/v1/runs/run_0/resolve": {"call": "c", "approved": True, "reason": "r"},
}


def damaged(value, rng):
    """A copy with one value, anywhere in it, removed or replaced."""
    value, places = json.loads(json.dumps(value)), []
    unvisited = [value]
    while unvisited:
        holder = unvisited.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                unvisited.append(holder[key])
    holder, key = rng.choice(places)
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD)
    return value


def sample(request, with_call):
    """A sound stream in the dialect that was asked."""
    dialect = {"messages": "anthropic", "responses": "responses"}.get(request.path[4:], "chat")
    sections = [Thought("Hm."), "Hi there.", *[Use("look", {"q": "a"})] * with_call]
    return b"".join(answer(dialect, *sections)(replace(request, body={"stream": True})).steps)


@tool(read_only=True)
async def look(q: str = "") -> str:
    """Look."""
    return q


@pytest.fixture
async def gateway(model, start, caplog):
    upstreams = {
        name: {"base_url": model.url, "dialect": name, "models": [name], "retries": 0}
        for name in UPSTREAMS
    }
    running = await start(look, upstreams=upstreams, max_rounds=2)
    yield running
    assert await stray_tasks(running) == []
    assert not [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]


async def post(gateway, path, body):
    response = await gateway.http.post(path, content=json.dumps(body))
    assert response.status_code != 500 and "internal_error" not in response.text, json.dumps(body)
    return response


def on(body, upstream):
    return json.loads(json.dumps(body).replace('"model": "chat"', f'"model": "{upstream}"'))


@pytest.mark.parametrize("path", BODIES)
async def test_damaged_requests(gateway, model, path):
    rng = random.Random(path)
    model.script(lambda request: Reply(sample(request, with_call=False)))
    assert (await post(gateway, path, BODIES[path])).status_code == (
        404 if "run_0" in path else 200
    )
    for _ in range(ROUNDS):
        await post(gateway, path, damaged(on(BODIES[path], rng.choice(list(UPSTREAMS))), rng))


async def test_damaged_commands(gateway):
    rng = random.Random(0)
    about = {"run": "run_0", "ref": "r", "after": 1, "call": "c", "approved": True}
    commands = [about | {"type": kind} for kind in ("subscribe", "cancel", "resolve")]
    commands.append({"type": "start", "message": "hi", "ref": 1, "idempotency_key": "k"})
    async with gateway.socket() as socket:
        for number in range(ROUNDS):
            commands[-1]["idempotency_key"] = f"k{number}"
            command = damaged(rng.choice(commands), rng)
            await socket.send(json.dumps(command))
            while (event := json.loads(await socket.recv()))["type"] not in ("done", "rejected"):
                pass
            assert (event["error"] or {}).get("status") != 500, command


@pytest.mark.parametrize("upstream", UPSTREAMS)
async def test_damaged_replies(gateway, model, upstream):
    rng, sent = random.Random(upstream), []

    def reply(request):
        lines = sample(request, with_call=True).split(b"\n")
        at = rng.choice([n for n, line in enumerate(lines) if line.startswith(b"data: {")])
        match rng.randrange(8):
            case 0:
                del lines[at]
            case 1:
                lines[at] = lines[at][: rng.randrange(len(lines[at]))] + rng.randbytes(2)
            case 2:
                lines.insert(rng.randrange(len(lines)), b"\n%b\n" % lines[at])
            case _:
                lines[at] = b"data: " + json.dumps(damaged(json.loads(lines[at][6:]), rng)).encode()
        sent.append(b"\n".join(lines))
        return Reply(sent[-1])

    model.script(reply)
    hi = [{"role": "user", "content": "hi"}]
    doors = [
        ("/v1/runs", {"messages": hi}),
        ("/v1/chat/completions", {"messages": hi}),
        ("/v1/messages", {"messages": hi, "max_tokens": 9}),
        ("/v1/responses", {"input": hi}),
    ]
    for _ in range(2 * ROUNDS):
        path, body = rng.choice(doors)
        sent.clear()
        await post(gateway, path, body | {"model": upstream, "stream": rng.random() < 0.5})
        assert sent
