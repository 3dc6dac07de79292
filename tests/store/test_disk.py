"""A SQLite store's disk: what stays on it, and what happens when it is full."""

import asyncio
import itertools
import re
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from gateway.store.backends.sqlite import SqliteStore
from gateway.store.base import Append, Change, Delete, Set
from tests.support.model import says
from tests.support.servers import until
from tests.support.steps import answers_with, eventually, kill, outline, pausing, refusal, rest

SECRET = "the-cat-is-called-Quillon. "
LONG = SECRET * (100_000 // len(SECRET))


async def holds(folder, text=SECRET):
    """Asked of another process: closing a file in this one would drop SQLite's locks on it."""
    grep = await asyncio.create_subprocess_exec("grep", "-rqF", text, folder)
    return await grep.wait() != 1


async def erased_soon(folder):
    async with asyncio.timeout(10):
        while await holds(folder):
            await asyncio.sleep(0.1)


async def say(gateway, conversation, message="hi"):
    return await gateway.http.post("/chat", json={"message": message, "conversation": conversation})


async def health_becomes(status, gateway):
    async with asyncio.timeout(8):
        await answers_with(status, lambda: gateway.http.get("/healthz"))


class SmallDisk:
    """12 MB at `inside`, for the gateways that `serve` starts. The test sees it at `folder`."""

    def __init__(self, inside, pid, launch):
        self.folder = Path(f"/proc/{pid}/root{inside}")
        self.serve = lambda *flags: launch("--store", inside / "gateway.db", *flags, stderr=-3)

    def fill(self):
        with suppress(OSError), (self.folder / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))


@pytest.fixture
async def disk(cleanup, launch, tmp_path, monkeypatch):
    if not shutil.which("nsenter"):
        pytest.skip("needs Linux's mount namespaces")
    (inside := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=12m small "$0" && echo mounted && read _'
    holder = await asyncio.create_subprocess_exec(
        "unshare", "-Urm", "sh", "-c", script, inside, stdin=-1, stdout=-1
    )
    cleanup.push_async_callback(holder.communicate, b"\n")
    if not await holder.stdout.readline():
        pytest.skip("this user may not make a mount namespace")
    enter = f"nsenter -t {holder.pid} -U -m --preserve-credentials --wd=."
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {enter} "{sys.executable}" "$@"')
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    return SmallDisk(inside, holder.pid, launch)


async def test_deleted_and_expired_text_leaves_the_disk(model, node, process, tmp_path):
    """The gateway that deletes dies at once, and the one that stays never saw the text."""
    path = tmp_path / "data" / "gateway.db"
    model.script(says("Noted."))
    doomed, _ = await process(path, retention=0.2), await node(str(path))
    await say(doomed, "kept", "This stays.")
    await say(doomed, "short", SECRET)
    await say(doomed, "long", LONG)
    model.script(says(SECRET))
    await doomed.run(SECRET)
    assert await holds(path.parent)
    for name in ("short", "long"):
        assert (await doomed.http.delete(f"/v1/conversations/{name}")).is_success
    await kill(doomed)
    await erased_soon(path.parent)
    assert await holds(path.parent, "This stays.")


async def test_rows_that_moved_between_pages_leave_no_copy(tmp_path):
    await (store := SqliteStore(tmp_path / "gateway.db")).open("node_a")
    numbers = [number * 7919 % 6000 for number in range(6000)]
    texts = {n: b"<secret %d>" % n + b"." * (n % 700) for n in numbers}
    writes = [[Set(f"k{n}", "f", text), Append(f"l{n}", 1, text)] for n, text in texts.items()]
    await store.commit([Change(pair) for pair in writes])
    await store.commit([Change([Delete(f"k{n}"), Delete(f"l{n}")]) for n in range(4000)])
    await store.close()
    found = re.findall(rb"<secret (\d+)>", (tmp_path / "gateway.db").read_bytes())
    assert set(map(int, found)) == set(range(4000, 6000))


async def test_a_disk_that_another_program_filled(model, disk):
    model.script(says(LONG))
    gateway = await disk.serve()
    assert (await say(gateway, "old", SECRET)).is_success
    disk.fill()
    await health_becomes(503, gateway)
    for _ in range(130):  # more than the disk could ever hold
        response = await gateway.http.post("/v1/responses", json={"input": "hi"})
        assert refusal(response) == (503, "store_unavailable")

    assert (await gateway.http.delete("/v1/conversations/old")).is_success
    await erased_soon(disk.folder)
    (disk.folder / "filler").unlink()
    await health_becomes(200, gateway)
    for number in range(10):
        assert (await say(gateway, str(number))).is_success
        assert (await gateway.http.get("/healthz")).is_success
    assert shutil.disk_usage(disk.folder).free > 1 << 20


async def test_a_gateway_starts_on_a_full_disk_and_deletes_more_than_its_reserve(model, disk):
    gateway = await disk.serve()
    while (disk.folder / "gateway.db").stat().st_size < 5 << 20:
        assert (await say(gateway, "big", LONG)).is_success
    reserve = disk.folder / "gateway.db-reserve"  # given up to those writes, and soon made again
    while not reserve.exists() or reserve.stat().st_size < 4 << 20:
        await asyncio.sleep(0.05)
    await kill(gateway)
    disk.fill()
    gateway = await disk.serve()
    assert (await gateway.http.delete("/v1/conversations/big")).is_success
    await erased_soon(disk.folder)
    await health_becomes(200, gateway)
    assert (await say(gateway, "new")).is_success


async def test_a_write_that_is_too_large_for_the_disk_fails_no_other(model, disk):
    model.script(lambda request: says(LONG * 50 if "much" in str(request.body) else "ok"))
    gateway = await disk.serve()
    large = asyncio.create_task(say(gateway, "large", "Say much."))

    async def chat(name):
        deadline = time.monotonic() + 1.5  # the large one is tried again meanwhile
        while time.monotonic() < deadline:
            assert (await say(gateway, name)).is_success

    await asyncio.gather(*map(chat, "abcdef"))
    assert refusal(await large) == (503, "store_unavailable")
    assert (await gateway.http.delete("/v1/conversations/large")).is_success


async def test_a_disk_full_of_the_stores_own_data(model, disk, tmp_path):
    (config := tmp_path / "short.toml").write_text("runs.retention = 3")
    model.script(says(LONG))
    gateway = await disk.serve("--config", config)
    for count in itertools.count():
        if not (await say(gateway, str(count))).is_success:
            break
    assert count > 20
    assert (await gateway.http.delete("/v1/conversations/0")).is_success

    async def expiry_made_room_for_five():
        return all([(await say(gateway, f"new{n}")).is_success for n in range(5)])

    await eventually(expiry_made_room_for_five)
    await health_becomes(200, gateway)
    assert (await gateway.http.get("/v1/conversations/1")).json()["messages"][1]["content"] == LONG


async def test_a_conversation_whose_last_run_could_not_be_closed_is_deleted(model, disk):
    model.script(says(SECRET), talking := pausing(), says("Hello"))
    gateway = await disk.serve()
    assert (await say(gateway, "chat")).is_success
    async with gateway.stream(message=SECRET, conversation="chat") as events:
        run = (await until(events, "token"))[0]["run"]
        disk.fill()
        await health_becomes(503, gateway)
        assert (await gateway.http.delete("/v1/conversations/chat")).status_code == 409
        talking.go.set()
        assert (await rest(events))[-1]["error"]["code"] == "store_unavailable"

    assert (await gateway.http.delete("/v1/conversations/chat")).is_success
    assert (await gateway.http.get(f"/v1/runs/{run}/events")).status_code == 404
    await erased_soon(disk.folder)
    (disk.folder / "filler").unlink()
    await health_becomes(200, gateway)
    assert (await say(gateway, "chat")).is_success
    messages = (await gateway.http.get("/v1/conversations/chat")).json()["messages"]
    assert outline(messages) == [("user", "hi"), ("assistant", "Hello")]
