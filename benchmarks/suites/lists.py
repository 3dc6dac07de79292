"""What the lists cost: to read as the store grows, and to keep."""

import random
import statistics
import time

import msgspec

from benchmarks.doors import http
from benchmarks.replies import BenchmarkError
from benchmarks.suites.core import request, warm_up
from benchmarks.suites.store import STORES
from benchmarks.targets import Gateway, Target
from benchmarks.trial import Figures, Trial, Workload
from gateway.callers import LOCAL
from gateway.commands import RunRequest
from gateway.config.load import load_settings
from gateway.events import ToolRequest
from gateway.messages import Message, Prompt
from gateway.store import lists, make_store, run_lists, run_record
from gateway.store.base import Append, Change, Index, Set
from gateway.store.conversations import StoredConversation
from gateway.store.nodes import PARKED
from gateway.store.plan import Plan, new_node_id

NAMES = ("runs", "conversations", "approvals")
RECORDS = {"small": (10_000, 100), "large": (1_000_000, 1000)}
PAGE = 50
FIRST_MS = 1_700_000_000_000
QUESTION = [Message({"role": "user", "content": "Please refund my order."})]


def record(number: int) -> Change:
    """Of a run that waits for an approval in a conversation of its own, all that the lists read."""
    ms, name = FIRST_MS + number, f"chat-{number}"
    run = f"run_{ms:011x}{number:020x}"
    asked = RunRequest(prompt=Prompt(messages=[]), conversation=name)
    plan = Plan(id=run, caller=LOCAL, door="runs", model="bench", request=asked)
    event = ToolRequest(run, 2, "call_1", "refund", {"order": number}, "approval")
    pending = run_record.Pending(event, time.time() + 86_400)
    conversation = StoredConversation(LOCAL.account, name)
    writes = [
        run_record.planning(plan),
        run_record.requesting(pending),
        Set(run_record.key_of(run), "node", PARKED.encode()),
        Index(run_lists.index_of(LOCAL.account), run, ms * 1000),
        *run_lists.listing_request(LOCAL, pending, ms * 1000),
        *(w for w in conversation.releasing(plan, QUESTION, None) if isinstance(w, Append)),
        conversation.listing(ms * 1000, None),
    ]
    return Change(writes)


def records_of(trial: Trial) -> int:
    return trial.size(*RECORDS[trial.target.name.rpartition("-")[2]])


async def fill(trial: Trial) -> None:
    store, count = (
        make_store(load_settings(trial.server.folder / "gateway.toml")),
        records_of(trial),
    )
    await store.open(new_node_id())
    try:
        for first in range(0, count, 500):
            await store.commit([*map(record, range(first, min(first + 500, count)))])
    finally:
        await store.close()
    await page(trial)


async def page(trial: Trial) -> Figures:
    figures = {}
    async with trial.connect() as client:
        for name in NAMES:
            times = []
            for _ in range(trial.size(300, 5)):
                ms = FIRST_MS + random.randrange(PAGE, records_of(trial))
                path = f"/v1/{name}?limit={PAGE}&after={lists.cursor_of((ms * 1000, ''))}"
                began = time.perf_counter()
                await (reply := client.send(http("GET", path, trial.server.port, {}))).ended.wait()
                times.append(time.perf_counter() - began)
                body = b"".join(piece for _, piece in reply.pieces)
                if reply.status != 200 or len(msgspec.json.decode(body)["data"]) != PAGE:
                    raise BenchmarkError(f"not a whole page: {body[:200]!r}")
            figures[f"ms, {name}"] = statistics.median(times) * 1000
    return figures


def workloads() -> list[Workload]:
    sized = [
        # Targets with the same settings would share a server, and so a store.
        Target(f"{store}-{size}", Gateway(store=store, config=f"# {size}"), "native")
        for store in STORES
        for size in RECORDS
    ]
    pairs = [
        Target(store + suffix, Gateway(store=store, module=module), "native")
        for store in STORES
        for suffix, module in (("", "gateway"), ("-unindexed", "benchmarks.unindexed"))
    ]
    return [
        Workload("index-request", request, pairs, warm_up=warm_up, oftener=5),
        Workload("list-page", page, sized, warm_up=fill, most_seconds=1800),
    ]
