"""Every recorded Messages and Responses reply, through the running gateway and out of each door."""

import json

import pytest

from gateway.streaming import marks
from tests.dialects.apps import APPS
from tests.support.dialects import history
from tests.support.model import Reply
from tests.support.recordings import Recording
from tests.support.servers import shared_files

CASES = shared_files("streams/anthropic/*.sse") + shared_files("streams/responses/*.sse")
SILENT = {
    "anthropic": b'data: {"type":"message_stop"}\n\n',
    "responses": b'data: {"type":"response.completed","response":{}}\n\n',
}


def seals(recording):
    """The signatures and encrypted reasoning that must go back."""
    lines = recording.body.split(b"\n")
    for event in (json.loads(line[5:]) for line in lines if line.startswith(b"data: {")):
        if event["type"] == "content_block_delta":
            yield event["delta"].get("signature", "")
        elif event["type"] == "response.output_item.done":
            yield event["item"].get("encrypted_content") or ""


@pytest.mark.parametrize("path", CASES)
async def test_reads_right_on_every_door(path, model, gateway_on):
    recording, ran, dialect = Recording(path), [], path.parent.name
    gateway = await gateway_on(dialect, *recording.tools(ran))
    model.script(recording.reply(), Reply(SILENT[dialect]))
    recording.check_events(await gateway.run(), ran)
    for request in model.requests[1:]:
        sent = [entry[1:] for entry in history(request) if entry[0] == "call"]
        assert sent == [(call["name"], call["arguments"]) for call in recording.calls]
        assert all(seal in json.dumps(request.body) for seal in seals(recording))

    model.script(recording.reply())
    for app in APPS.values():
        for stream in (True, False):
            options = {"tools": recording.names, "extra_body": {"server_tools": []}}
            await _through(app(gateway, stream, **options), recording, dialect)


async def _through(app, recording, dialect):
    expected = recording.expected
    if expected["error"]:
        with pytest.raises(app.error, match=expected["error"][:30]):
            await app.say("hi")
        return
    seen = await app.say("hi")
    if b"response.refusal.delta" in recording.body:
        assert seen.finish == "refusal" and "I'm sorry" in str(seen.raw)
        return
    assert (seen.text, seen.reasoning) == (expected["text"], expected["reasoning"])
    assert seen.finish == ("length" if recording.is_cut else "tools" if seen.calls else "stop")
    assert len(seen.calls) == len(recording.calls) + len(recording.invalid)
    # Where the client cannot hold a signature, the id's mark is how the gateway finds it again.
    calls = [(marks.split(id)[0] if seen.reasoning else id, *rest) for id, *rest in seen.calls]
    recording.check_calls(calls[: len(recording.calls)])
    total, cached, out = seen.tokens
    counted = total - cached if dialect == "anthropic" else total
    assert {"input": counted, "output": out} == expected["usage"]
