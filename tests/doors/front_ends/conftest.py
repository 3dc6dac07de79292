import asyncio
import json
import shutil

import pytest

from gateway import tool
from tests.support.servers import ROOT

NODE = ROOT / "tests" / "node"


class User:
    """Someone at a real client, in a Node process. Each action returns what they then see."""

    def __init__(self, process, door):
        self._process = process
        self.door = door

    async def do(self, action, argument=None, until=None):
        """With `until`, returns once that text has come, and leaves the request open."""
        command = {"action": action, "argument": argument, "until": until}
        self._process.stdin.write(json.dumps(command).encode() + b"\n")
        line = await self._process.stdout.readline()
        assert line, "the client failed; see its output"
        return json.loads(line)

    async def open(self, gateway, token=None, chat="chat/1"):
        """A fresh page."""
        headers = {"authorization": f"Bearer {token}"} if token else gateway.headers
        await self.do(
            "open", {"door": self.door, "url": gateway.url, "headers": headers, "chat": chat}
        )

    async def say(self, text, until=None):
        return await self.do("say", text, until)

    async def answer(self, **answers):
        return await self.do("answer", answers)


@pytest.fixture(params=["ai-sdk", "ag-ui"])
def door(request):
    return request.param


@pytest.fixture
async def user(door):
    if not shutil.which("node") or not (NODE / "node_modules").is_dir():
        pytest.skip("needs node, and `npm install` in tests/node")
    process = await asyncio.create_subprocess_exec(
        "node", "front_ends.js", cwd=NODE, stdin=-1, stdout=-1
    )
    yield User(process, door)
    if process.returncode is None:
        process.kill()
    await process.wait()


@pytest.fixture
def refunded():
    return []


@pytest.fixture
def refund(refunded):
    @tool(approval=True)
    async def refund(order: int, percent: int = 100) -> str:
        refunded.append(order)
        return f"refunded {order}"

    return refund
