"""A tool sees its own request's context variables, or none."""

from contextvars import ContextVar

import httpx
import pytest

from gateway import Caller, tool
from tests.support.model import calls, says
from tests.support.steps import begin, ended, resolve

WHO = ContextVar("who", default=None)


async def sign_in(request):
    WHO.set(name := request.headers["authorization"].removeprefix("Bearer "))
    return Caller(name) if name == "boss" else Caller(name, parent=Caller("boss"))


@pytest.mark.parametrize(("restart", "expected"), [(False, "alice"), (True, None)])
async def test_never_the_approvers(restart, expected, model, start, tmp_path):
    seen = []

    @tool(approval=True)
    async def refund() -> str:
        seen.append(WHO.get())
        return "done"

    model.script(calls(("refund", {})), says("ok"))
    options = {"auth": sign_in, "store": str(tmp_path / "db")}
    gateway = await start(refund, key="alice", **options)
    run, _ = await begin(gateway, "tool_request")
    if restart:
        await gateway.app.close()
        gateway = await start(refund, **options)
    gateway.http.headers = httpx.Headers({"authorization": "Bearer boss"})
    assert (await resolve(gateway, run)).status_code == 200
    await ended(gateway, run)
    assert seen == [expected]
