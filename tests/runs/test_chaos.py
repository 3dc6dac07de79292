"""Many runs, whose clients keep disconnecting while their gateways keep being killed.

FAULT_RUNS and FAULT_SEED choose how many runs and which faults; `-s` shows the tally.
"""

import asyncio
import json
import os
import random
import shutil
from collections import Counter
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import pairwise

import anthropic
import httpx
import httpx2
import openai
import pytest
import websockets

from gateway.runs.recovery import SEQ_GAP
from tests.support.model import Reply, call, end, token
from tests.support.redis import free_port
from tests.support.servers import Running, events_of, frames_of, only
from tests.support.steps import kill, resolve

RUNS = int(os.environ.get("FAULT_RUNS", 48))
SEED = os.environ.get("FAULT_SEED", "1")
CLIENTS = 16
RUNS_PER_KILL = 20
WORDS = 8
TOOLS = [(), ("charge",), ("refund",), ("look_up", "charge"), ("refund", "charge", "locate")]
LOCATE = {"type": "function", "function": {"name": "locate"}}
CUT_OFF = (httpx.TransportError, OSError, websockets.WebSocketException)

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {}
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  upstream nodes { server 127.0.0.1:%d max_fails=0; server 127.0.0.1:%d max_fails=0; }
  server {
    listen 127.0.0.1:%d;
    location / {
      proxy_pass http://nodes;
      proxy_http_version 1.1;
      proxy_set_header Host $http_host;
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection $http_connection;
    }
  }
}
"""


class Pace(asyncio.Event):
    async def wait(self):
        await asyncio.sleep(0.025)


class Order:
    """One run: what the model does in it, and a client that sees it through."""

    def __init__(self, name):
        self.name = name
        self.chance = random.Random(f"{SEED}:{name}")
        self.tools = self.chance.choice(TOOLS)
        self.approved = self.chance.random() < 0.8
        self.seen = []
        self.rounds = []
        self.connections = 0

    def words(self, round):
        return [f"{round}.{place} " for place in range(WORDS)]

    def reply(self, messages):
        self.rounds.append(round := 1 if len(messages) == 1 else 2)
        tools = self.tools if round == 1 else ()
        made = [call(t, {"order": f"{self.name}/{t}"}, n, id=t) for n, t in enumerate(tools)]
        said = [(token(word), Pace()) for word in self.words(round)]
        return Reply(said, made, end("tool_calls" if made else "stop"))

    async def see_through(self, front):
        unanswered = []
        while not only(self.seen, "done"):
            try:
                while unanswered:
                    await self._answer(front, unanswered[0])
                    del unanswered[0]
                async with self._connection(front) as events:
                    self.connections += 1
                    async for event in events:
                        self.seen.append(event)
                        if event["type"] == "tool_request":
                            unanswered.append(event)
                        if unanswered or event["type"] == "done" or self.chance.random() < 0.2:
                            break
            except CUT_OFF:
                await asyncio.sleep(0.05)

    async def _answer(self, front, request):
        await asyncio.sleep(self.chance.uniform(0, 0.5))
        is_approval = request["needs"] == "approval"
        answer = {"approved": self.approved} if is_approval else {"content": "Paris"}
        response = await resolve(front, request["run"], request["call"], **answer)
        await _expect(response, 200, 409)
        assert response.status_code == 200 or "already_resolved" in response.text

    @asynccontextmanager
    async def _connection(self, front):
        if not self.seen:
            body = {"message": self.name, "conversation": self.name, "tools": [LOCATE]}
            key = {"idempotency-key": self.name}
            request = front.http.stream("POST", "/v1/runs", json=body, headers=key)
        else:
            run, after = self.seen[-1]["run"], self.seen[-1]["seq"]
            header, query = {"last-event-id": str(after)}, {"after": after}
            way = self.chance.choice([{"headers": header}, {"params": query}, None])
            if not way:
                async with front.socket(close_timeout=0) as socket:
                    await socket.send(json.dumps({"type": "subscribe", "run": run, "after": after}))
                    yield frames_of(socket)
                return
            request = front.http.stream("GET", f"/v1/runs/{run}/events", **way)
        async with request as response:
            await _expect(response, 200)
            yield events_of(response)

    def check(self, stored, history, effects):
        seen, done = self.seen, self.seen[-1]
        assert seen[0]["seq"] == 1
        assert only(seen, "done") == only(stored, "done") == [done]
        for events in (seen, stored):
            for before, after in pairwise(event["seq"] for event in events):
                assert after == before + 1 or after // SEQ_GAP > before // SEQ_GAP
        assert [event for event in seen if event in stored] == stored
        for before, after in pairwise(seen):
            if before not in stored:  # only what came right before a crash
                assert after not in stored or after["seq"] != before["seq"] + 1
                assert before["type"] != "tool_request"

        said = [event["text"] for event in only(seen, "token")]
        whole = self.words(1) + (["\n\n", *self.words(2)] if self.tools else [])
        assert self.rounds in ([], [1], [1, 2])
        if done["reason"] == "stop":
            assert (said, done["text"]) == (whole, "".join(whole))
        else:
            assert (done["reason"], done["seq"] > SEQ_GAP) == ("interrupted", True)
            assert said == whole[: len(said)]

        for tool in self.tools:
            events = [e for e in (stored if tool == "look_up" else seen) if e.get("call") == tool]
            starts, results = only(events, "tool_start"), only(events, "tool_result")
            assert len(starts) <= len(results) <= 1
            if tool in ("charge", "refund"):
                succeeded = sum(not result["is_error"] for result in results)
                assert succeeded <= effects[f"{self.name}/{tool}"] <= len(starts)
        assert self.approved or not effects[f"{self.name}/refund"]
        called = [made["id"] for message in history for made in message.get("tool_calls", ())]
        assert called == [m["tool_call_id"] for m in history if m["role"] == "tool"]


class SdkOrder:
    """A charge asked for through a stock SDK, which times out or is cut off, and tries again."""

    def __init__(self, name):
        self.name = name
        self.chance = random.Random(f"{SEED}:{name}")
        self.is_answered = False

    def reply(self, messages):
        if len(messages) > 1:
            return Reply([(token("Paid "), Pace()) for _ in range(WORDS)], end())
        return Reply(Pace(), call("charge", {"order": self.name}), end("tool_calls"))

    async def see_through(self, front):
        options = {"api_key": "none", "timeout": self.chance.choice([0.2, 0.4, 10])}
        options["http_client"] = front.sdk_http
        asked = {"model": "mock", "stream": self.chance.random() < 0.3}
        messages = [{"role": "user", "content": self.name}]
        client = openai.AsyncOpenAI(base_url=f"{front.url}/v1", **options)
        claude = anthropic.AsyncAnthropic(base_url=front.url, **options)
        ask = self.chance.choice(
            [
                partial(client.chat.completions.create, messages=messages),
                partial(client.responses.create, input=self.name),
                partial(claude.messages.create, messages=messages, max_tokens=99),
            ]
        )
        with suppress(openai.APIError, anthropic.APIError, httpx2.TransportError):
            answer = await ask(**asked)
            self.is_answered = "Paid" in str(
                [p async for p in answer] if asked["stream"] else answer
            )


async def _expect(response, *statuses):
    if response.status_code == 502:  # from nginx, whose node has died
        raise ConnectionError
    assert response.status_code in statuses, await response.aread()


async def _behind_nginx(ports, folder, cleanup):
    program = shutil.which("nginx") or pytest.skip("nginx is not installed")
    (folder / "nginx.conf").write_text(NGINX % (*ports, port := free_port()))
    nginx = await asyncio.create_subprocess_exec(program, "-p", folder, "-c", "nginx.conf")
    cleanup.push_async_callback(nginx.wait)
    cleanup.callback(nginx.kill)
    while nginx.returncode is None and not (folder / "nginx.pid").exists():
        await asyncio.sleep(0.01)
    return port


@pytest.mark.timeout(120 + RUNS)
@pytest.mark.parametrize(
    ("store", "count"), [("sqlite", 1), ("redis", 2), ("postgres", 2)], indirect=["store"]
)
async def test_nothing_is_lost_or_repeated(model, process, cleanup, ledger, tmp_path, store, count):
    orders = {f"order{n}": Order(f"order{n}") for n in range(RUNS)}
    sdk_orders = {f"sdk{n}": SdkOrder(f"sdk{n}") for n in range(RUNS // 4)}
    everyone = orders | sdk_orders
    model.script(lambda r: everyone[r.body["messages"][0]["content"]].reply(r.body["messages"]))
    ports = [free_port() for _ in range(count)]

    def boot(port):
        return process(store, "--port", port, lease=2)

    nodes = dict(zip(ports, await asyncio.gather(*map(boot, ports)), strict=True))
    port = await _behind_nginx(ports, tmp_path, cleanup) if count > 1 else ports[0]
    front = Running(f"http://127.0.0.1:{port}")
    cleanup.push_async_callback(front.aclose)
    queue, chance, tally = [*everyone.values()], random.Random(SEED), Counter()
    chance.shuffle(queue)

    async def client():
        while queue:
            order = queue.pop()
            try:
                await asyncio.wait_for(order.see_through(front), 30)
            except TimeoutError:
                pytest.fail(f"{order.name} is stuck: {str(vars(order))[-1000:]}")

    async def killer():
        for left in range(len(everyone) - RUNS_PER_KILL, 0, -RUNS_PER_KILL):
            while len(queue) > left:
                await asyncio.sleep(0.01)
            await asyncio.sleep(chance.uniform(0, 0.4))
            await kill(nodes[port := chance.choice(ports)])
            tally["SIGKILLs"] += 1
            nodes[port] = await boot(port)

    await asyncio.gather(killer(), *(client() for _ in range(CLIENTS)))

    effects = Counter(ledger.orders)
    for order in orders.values():
        stored = await front.replay(order.seen[0]["run"])
        conversation = (await front.http.get(f"/v1/conversations/{order.name}")).json()
        assert conversation["run"] is None
        order.check(stored, conversation["messages"], effects)
        done = stored[-1]
        tally[done["reason"]] += 1
        tally["went on after a crash"] += done["reason"] == "stop" and done["seq"] > SEQ_GAP
        tally.update(events=len(order.seen), reconnections=order.connections - 1)
    for order in sdk_orders.values():
        assert order.is_answered <= effects[order.name]
        tally.update({"SDK requests": 1, "SDK answers": int(order.is_answered)})
    print(f"\n{RUNS} runs, {len(effects)} side effects: {dict(tally)}")
    assert max(effects.values()) == 1
    assert tally["interrupted"] and tally["stop"] and tally["SDK answers"]
