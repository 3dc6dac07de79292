"""Many calls at once to an MCP server, and many tools on offer."""

import json
import sys

from benchmarks.mock.script import Script
from benchmarks.suites import search
from benchmarks.suites.core import request, seconds_to_answer, warm_up
from benchmarks.targets import TOOLS, Gateway, Target, doors
from benchmarks.trial import Figures, Trial, Workload

MCP = f"""
[mcp.naps]
command = {json.dumps(sys.executable)}
args = [{json.dumps(str(TOOLS / "mcp_server.py"))}]
approval = "never"
"""


async def mcp_round(trial: Trial) -> Figures:
    script = Script(tool="nap", waits_ms=(200,) * 20)
    return {"ms": 1000 * await seconds_to_answer(trial, script)}


async def many_tools(trial: Trial) -> Figures:
    script = Script(tell_size=True)
    [reply] = await trial.send([trial.request(script)])
    return await request(trial) | {"KB sent": reply.request_size(script) / 1000}


def workloads() -> list[Workload]:
    offers = [
        Target("1-tool", Gateway(), "drop-in"),
        Target("128-tools", Gateway(tools=("wait.py", "catalogue.py")), "drop-in"),
    ]
    return [
        Workload("mcp-round", mcp_round, doors("drop-in", "native", program=Gateway(config=MCP))),
        Workload("many-tools", many_tools, offers, "1-tool", warm_up=warm_up),
        *search.workloads(),
    ]
