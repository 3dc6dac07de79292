"""Real requests to real providers, each sent in at its own door, with the reply that it got."""

import gzip
import json
import re
from collections import Counter

import aiohttp
import msgspec
import pytest

from tests.support.dialects import DIALECTS, PATHS, answer
from tests.support.model import Reply
from tests.support.servers import SHARED

ONLY_ITS_OWN_PROVIDER_HAS = re.compile(
    rb'audio"|"video_url"|"document_url"|"file_(id|url)"|"source":\{"type":"url","url":"[^"]*pdf'
    rb'|"computer_\d|"server_tool_use"|"citations":\{"enabled":true|"logprobs":[t1-9]|"grammar"'
)


def recorded(dialect):
    path = SHARED / f"exchanges/{dialect}.jsonl.gz"
    if not path.exists():
        pytest.skip("../shared/exchanges is absent")
    return [*map(msgspec.json.decode, gzip.decompress(path.read_bytes()).splitlines())]


def objects(body):
    """A response's JSON: the whole of it, or each event's."""
    if body.lstrip().startswith(("{", "[")):
        return [json.loads(body)]
    return [*map(msgspec.json.decode, re.findall(r"^data: ?(\{.*)", body, re.MULTILINE))]


def chat_said(frames):
    text, calls = "", []
    for choice in (choice for frame in frames for choice in frame.get("choices") or ()):
        delta = choice.get("delta") or {}
        is_whole = len(frames) == 1 and "message" in choice
        delta = choice["message"] if is_whole else delta
        content = delta.get("content") or ""
        text += content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
        for call in delta.get("tool_calls") or ():
            function = call.get("function") or {}
            if function.get("name"):
                calls.append([function["name"], ""])
            given = function.get("arguments") or ""
            calls[-1][1] += given if isinstance(given, str) else json.dumps(given)
    return text, calls


def anthropic_said(frames):
    text, calls, kind = "", [], None
    for frame in frames:
        for block in frame.get("content") or filter(None, [frame.get("content_block")]):
            text, kind = text + block.get("text", ""), block["type"]
            if kind == "tool_use":
                calls.append([block["name"], json.dumps(block["input"]) if block["input"] else ""])
        delta = frame.get("delta", {})
        text += delta.get("text", "")
        if kind == "tool_use":
            calls[-1][1] += delta.get("partial_json", "")
    return text, calls


def responses_said(frames):
    output = frames[-1].get("response", frames[-1])["output"]
    parts = (part for item in output if item["type"] == "message" for part in item["content"])
    calls = [[i["name"], i["arguments"]] for i in output if i["type"] == "function_call"]
    return "".join(part.get("text", "") for part in parts), calls


def said(dialect, frames):
    read = {"chat": chat_said, "anthropic": anthropic_said, "responses": responses_said}[dialect]
    text, calls = read(frames)
    return text, [(name, re.sub(r"\s", "", arguments) or "{}") for name, arguments in calls]


def usage_with_choices(frames):
    return next((f["usage"] for f in reversed(frames) if f.get("usage") and f.get("choices")), None)


def error_fields(body):
    """Those of an error's `type`, `code` and `param` that it has."""
    found = objects(body)
    error = found[0].get("error") if found and isinstance(found[0], dict) else None
    error = error if isinstance(error, dict) else {}
    return {name: error[name] for name in ("type", "code", "param") if error.get(name)}


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(headers={"content-type": "application/json"}) as session:
        yield session


async def post(http, gateway, door, request):
    async with http.post(gateway.url + PATHS[door], data=msgspec.json.encode(request)) as response:
        return response.status, await response.text(), response


async def continuable(http, gateway, model, dialect, door, request):
    """The request, with a `previous_response_id` that this gateway has given out."""
    if not request.get("previous_response_id"):
        return request
    model.script(answer(dialect, "ok"))
    _, body, _ = await post(http, gateway, door, {"input": "hi"})
    return request | {"previous_response_id": json.loads(body)["id"]}


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_recorded_reply_reaches_its_client(dialect, model, gateway_on, http):
    gateway = await gateway_on(dialect, upstream={"cooldown": 0})
    faults = []
    for exchange in recorded(dialect):
        request = await continuable(http, gateway, model, dialect, dialect, exchange["request"])
        sent = exchange["response"]
        kind = "application/json" if sent.lstrip()[:1] in "{[" else "text/event-stream"
        headers = {"content-type": kind}
        model.script(Reply(sent.encode(), status=exchange["status"], headers=headers))
        model.requests.clear()
        status, got, _ = await post(http, gateway, dialect, request)
        if fault := fault_in(dialect, exchange, model, status, got):
            faults.append((fault, exchange["source"], got[-300:]))
    assert not faults, (Counter(fault[0] for fault in faults), faults[:5])


def fault_in(dialect, exchange, model, status, got):
    if exchange["status"] != 200:
        kept = error_fields(exchange["response"]).items() <= error_fields(got).items()
        is_hidden = model.url.split("/")[2] not in got
        return None if status == exchange["status"] and kept and is_hidden else "error"
    if not model.requests:
        return "refused"
    sent, frames = objects(exchange["response"]), objects(got)
    if any(part.get("error") for frame in sent for part in (frame, *frame.get("choices", ()))):
        return None if frames[-1].get("error") else "a failure that looks like an answer"
    if status != 200 or said(dialect, frames) != said(dialect, sent):
        return "answer"
    if usage := usage_with_choices(sent):
        told = next((frame["usage"] for frame in reversed(frames) if frame.get("usage")), {})
        if any(told.get(name) != value for name, value in usage.items()):
            return "usage"
    return None


@pytest.mark.parametrize("door", DIALECTS)
async def test_a_recorded_request_crosses_to_the_other_dialects(door, model, gateway_on, http):
    requests = [exchange["request"] for exchange in recorded(door) if exchange["status"] == 200]
    requests = [r for r in requests if not ONLY_ITS_OWN_PROVIDER_HAS.search(msgspec.json.encode(r))]
    refused = Counter()
    for dialect in set(DIALECTS) - {door}:
        gateway = await gateway_on(dialect)
        for request in requests:
            request = await continuable(http, gateway, model, dialect, door, request)
            model.script(answer(dialect, "ok"))
            model.requests.clear()
            status, got, _ = await post(http, gateway, door, request)
            if status != 200 or said(door, objects(got)) != ("ok", []):
                refused[dialect, got[:200]] += 1
    assert len(requests) > 20 and not refused
