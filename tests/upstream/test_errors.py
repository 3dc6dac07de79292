"""What a client learns of an upstream's error, and what the gateway does about it first."""

import gzip
import json

import pytest

from tests.support.model import MockModel, Reply, chunk, json_reply, says, token
from tests.support.servers import SHARED
from tests.support.strict import PATHS

HI = [{"role": "user", "content": "hi"}]
BODIES = {
    PATHS["chat"]: {"messages": HI},
    PATHS["anthropic"]: {"messages": HI},
    PATHS["responses"]: {"input": HI},
    "/v1/runs": {"messages": HI},
    "/chat": {"message": "hi"},
}
TOO_LONG = [
    {"message": "Too much.", "code": "context_length_exceeded"},
    {"message": "Your input exceeds the context window of this model."},
    {"message": "prompt is too long: 210000 tokens > 200000 maximum"},
    {"message": "This model's maximum context length is 4096 tokens.", "code": 400},
    {"message": "No.", "type": "invalid_request_prompt_too_long", "code": "3051"},
    {"message": "The input token count (9) exceeds the maximum number of tokens allowed (8)."},
    {"message": "the request exceeds the available context size, try increasing it"},
    {"message": "Please reduce the length of the messages or completion."},
    {"message": "This model's maximum prompt length is 8 but the request contains 9 tokens."},
    {"message": "Input is too long for requested model."},
    {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}},
]


def refusal(status=400, message="No.", **fields):
    return json_reply({"error": {"message": message} | fields}, status)


async def test_an_error_is_kept_whole_on_every_door(model, start, caplog):
    said = {"message": f"Slow down, says {model.url}/chat.", "type": "tokens", "code": "slow"}
    said["param"] = "messages"
    limits = {"x-ratelimit-remaining-tokens": "0", "anthropic-ratelimit-tokens-limit": "9"}
    headers = limits | {"retry-after-ms": "9000", "request-id": "req_1", "set-cookie": "a=b"}
    model.script(json_reply({"error": said}, 429, **headers))
    gateway = await start()
    for path, body in BODIES.items():
        for stream in (False, True):
            asked = body | {"stream": stream} if path in PATHS.values() else body
            response = await gateway.http.post(path, json=asked)
            assert response.status_code == 429
            expected = said | {"message": "Slow down, says [upstream]."}
            assert response.json()["error"].items() >= expected.items()
            ids = dict.fromkeys(("request-id", "x-request-id"), "req_1")
            assert dict(response.headers).items() >= (limits | ids | {"retry-after": "9"}).items()
            assert "set-cookie" not in response.headers and "main" not in response.text.split("'")
    assert f"'main' ({model.url}) gave 429: req_1" in caplog.text


async def test_a_prompt_that_is_too_long_is_known_in_any_words(model, start):
    gateway = await start()
    for error in TOO_LONG:
        model.script(json_reply({"error": error}, 400))
        for path, body in BODIES.items():
            told = (await gateway.http.post(path, json=body)).json()["error"]
            assert error["message"] in told["message"]
            if path == PATHS["anthropic"]:
                assert told["message"].startswith("prompt is too long")
            else:
                assert told["code"] == "context_length_exceeded", error


async def test_what_is_retried_and_what_falls_back(model, start):
    broke = "Your credit balance is too low to access the Anthropic API."
    slip = b'data: {"error": {"code": "tool_use_failed", "failed_generation": "<f"}}\n\n'
    soon = json_reply({}, 429, retry_after="60", retry_after_ms="1")
    cases = [
        (refusal(400, broke), 1, "spare"),
        (refusal(429, code="insufficient_quota"), 1, "spare"),
        (refusal(429, type="enforced_spend_limit_reached"), 1, "spare"),
        (refusal(402), 1, "spare"),
        (refusal(400, code="tool_use_failed"), 2, "ok"),
        (Reply(chunk({"reasoning": "Hm."}), slip), 2, "ok"),
        (Reply(token("Half"), slip), 1, None),
        (soon, 2, "ok"),
        (refusal(400), 1, None),
    ]
    async with MockModel() as spare:
        spare.script(says("spare"))
        main = {"retries": 1, "max_retry_wait": 0.01, "cooldown": 0}
        gateway = await start(
            upstream=main | {"fallbacks": [{"upstream": "spare"}]},
            upstreams={"spare": {"base_url": spare.url, "models": ["spare"]}},
        )
        for failure, tries, answer in cases:
            model.requests.clear()
            model.script(failure, says("ok"))
            response = await gateway.http.post("/chat", json={"message": "hi"})
            assert (len(model.requests), response.json().get("reply")) == (tries, answer)


async def test_a_list_of_models_that_never_ends_is_cut_off(model, start):
    model.script(json_reply({"data": [{"id": "mock"}], "has_more": True}))
    listed = (await (await start()).http.get("/v1/models")).json()["data"]
    assert [entry["id"] for entry in listed] == ["mock"]
    assert model.requests[-1].path == "/v1/models?limit=1000&after_id=mock"
    assert len(model.requests) == 2


@pytest.mark.parametrize("dialect", PATHS)
async def test_recorded_errors_keep_their_fields(dialect, model, start):
    if not (file := SHARED / f"exchanges/{dialect}.jsonl.gz").exists():
        pytest.skip("../shared/exchanges is absent")
    gateway = await start(upstream={"dialect": dialect})
    with gzip.open(file) as lines:
        recorded = [x for x in map(json.loads, lines) if x["status"] >= 400]
    assert recorded
    for exchange in recorded:
        model.script(Reply(exchange["response"].encode(), status=exchange["status"]))
        response = await gateway.http.post(PATHS[dialect], json=BODIES[PATHS[dialect]])
        assert response.status_code == exchange["status"] and model.url not in response.text
        if exchange["response"].startswith("{"):
            given = json.loads(exchange["response"])
            given = inner if isinstance(inner := given.get("error"), dict) else given
            kept = {name: given[name] for name in ("type", "code", "param") if name in given}
            assert response.json()["error"].items() >= kept.items()
