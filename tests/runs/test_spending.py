"""Leaving before the upstream reports its usage does not dodge `tokens_per_day`."""

import asyncio

import pytest

from tests.support.dialects import Use, answer
from tests.support.steps import answers_with

BULK = "word " * 3200
HI = [{"role": "user", "content": "hi"}]
TOOL = {"type": "function", "function": {"name": "note"}}
CASES = {
    "partial usage": ("anthropic", BULK, "/v1/runs", {"message": "hi"}),
    "arguments": ("chat", Use("note", {"a": BULK}), "/v1/runs", {"message": "hi", "tools": [TOOL]}),
    "system": ("chat", "word word ", "/v1/messages", {"system": BULK, "max_tokens": 9}),
    "tools": (
        *("chat", "word word ", "/v1/chat/completions"),
        {"tools": [TOOL | {"function": {"name": "note", "description": BULK}}]},
    ),
    "nothing yet": ("chat", None, "/v1/messages", {"system": BULK, "max_tokens": 9}),
}


@pytest.mark.parametrize(("dialect", "output", "path", "body"), CASES.values(), ids=CASES)
async def test_a_call_that_is_left_still_counts(dialect, output, path, body, model, start):
    said = [output] if output else []
    model.script(answer(dialect, *said, before_end=[asyncio.Event()]), answer(dialect, "ok"))
    keys = {"app": {"key": "k" * 20, "quota": {"tokens_per_day": 1000}}}
    gateway = await start(key="k" * 20, keys=keys, upstream={"dialect": dialect}, runs={"grace": 0})
    if path != "/v1/runs":
        body = {"model": "mock", "messages": HI, "stream": True} | body
    async with gateway.http.stream("POST", path, json=body) as response:
        seen, chunks = b"", response.aiter_bytes()
        while output and seen.count(b"word") < (3000 if path == "/v1/runs" else 1):
            seen += await anext(chunks)
    await model.requests[0].hung_up.wait()

    await answers_with(429, lambda: gateway.http.post("/chat", json={"message": "hi"}))
    assert len(model.requests) < 10  # each further answer counts for only 15
