"""Fixtures for the tests of the clients: Python, browser and terminal."""

import asyncio
import shutil

import pytest

from gateway import ToolContext, tool
from tests.support.proxy import Proxy
from tests.support.servers import ROOT


@pytest.fixture
def proxy_to(cleanup):
    return lambda gateway: cleanup.enter_context(Proxy(gateway.url))


@pytest.fixture
def shop():
    return Shop()


class Shop:
    """A lookup that reports progress and ends when it is let, and a refund that needs approval."""

    def __init__(self):
        self.refunded = []
        self.may_report = asyncio.Event()
        self.may_finish = asyncio.Event()

        @tool(read_only=True)
        async def find_order(name: str, ctx: ToolContext) -> str:
            """Look up an order."""
            await self.may_report.wait()
            ctx.progress(f"searching for {name}", 1, 2)
            await self.may_finish.wait()
            return f"found {name}"

        @tool(approval=True)
        async def refund(order: int) -> str:
            """Refund an order."""
            self.refunded.append(order)
            return "refunded"

        self.tools = (find_order, refund)

    def open(self):
        self.may_report.set()
        self.may_finish.set()


@pytest.fixture
def node_js(tmp_path):
    """Runs a module that sits beside a copy of the browser client, and returns what it prints."""
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    shutil.copy(ROOT / "gateway/playground/client.js", tmp_path)
    (tmp_path / "package.json").write_text('{"type": "module"}')

    async def node(source, *arguments):
        (tmp_path / "main.js").write_text(source)
        process = await asyncio.create_subprocess_exec(
            "node", "main.js", *arguments, cwd=tmp_path, stdout=asyncio.subprocess.PIPE
        )
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output.decode()

    return node
