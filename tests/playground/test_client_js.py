"""What only the browser client has: types for TypeScript, and integers too large for a number."""

import asyncio
import json
import re

import pytest

from tests.playground.steps import in_the_browsers_loop
from tests.support.model import calls, says
from tests.support.servers import ROOT

pytestmark = in_the_browsers_loop
TSC = ROOT / "tests/node/node_modules/typescript/bin/tsc"

APP = """
import { Client, GatewayError, stringify } from "./client.js";

const client = new Client(new URL("URL"), { retries: 0 });
const seen: string[] = [];
for await (const event of client.run({ message: "hi", conversation: "c", temperature: 0 })) {
  if (event.type === "token") seen.push(event.text.toUpperCase());
  if (event.type === "tool_request") {
    await client.steer(event.run, "Be brief.");
    await client.resolve(event.run, event.call, { approved: true, arguments: { order: 8 } });
  }
  if (event.type === "tool_start") seen.push(stringify(event.arguments));
  if (event.type === "steered") seen.push(event.text);
  if (event.type === "done") seen.push(`${event.reason} ${event.rounds.length} ${event.cost}`);
}
seen.push((await client.conversations({ limit: 1 })).data[0].title);
await client.state("none").catch((error) => error instanceof GatewayError && seen.push(error.code));
console.log(JSON.stringify(seen));
"""

MISUSES = {
    "event.text;": "TS2339",
    'if (event.type === "token") event.reason;': "TS2339",
    'if (event.type === "tokens") break;': "TS2367",
    'if (event.type === "done") event.reason === "finished";': "TS2367",
    'if (event.type === "done") event.cost.toFixed();': "TS18047",
    'if (event.type === "tool_result") event.images.length;': "TS18048",
    'client.resolve(event.run, "call", { reason: "no" });': "TS2345",
    'client.run({ model: "no message" });': "TS2345",
}


async def test_typescript_narrows_events_and_refuses_misuse(start, model, shop, node_js, tmp_path):
    if not TSC.exists():
        pytest.skip("typescript is not installed: run `npm install` in tests/node")
    model.script(calls(("refund", {"order": 7})), says("ok"))
    gateway = await start(*shop.tools)
    served = await gateway.http.get("/playground/client.d.ts")
    (tmp_path / "client.d.ts").write_text(served.text)
    (tmp_path / "app.ts").write_text(APP.replace('"URL"', json.dumps(gateway.url)))
    opening = 'import { Client } from "./client.js"; const client = new Client("");'
    lines = [opening + 'for await (const event of client.events("run")) {', *MISUSES, "}"]
    (tmp_path / "misuse.ts").write_text("\n".join(lines))

    flags = ("--strict", "--target", "es2022", "--module", "nodenext", "--skipDefaultLibCheck")
    tsc = await asyncio.create_subprocess_exec(
        "node", TSC, *flags, "app.ts", "misuse.ts", cwd=tmp_path, stdout=-1
    )
    report = (await tsc.communicate())[0].decode()
    assert re.findall(r"^(\S+)\((\d+),\d+\): error (\w+)", report, re.MULTILINE) == [
        ("misuse.ts", str(line), code) for line, code in enumerate(MISUSES.values(), 2)
    ], report
    seen = json.loads(await node_js((tmp_path / "app.js").read_text()))
    assert seen == ['{"order":8}', "Be brief.", "OK", "stop 2 null", "hi", "run_not_found"]


async def test_all_that_the_client_has_is_declared(node_js):
    names = await node_js("""
        import * as all from "./client.js";
        const methods = Object.getOwnPropertyNames(all.Client.prototype);
        console.log([...Object.keys(all), ...methods].join(" "));
    """)
    types = (ROOT / "gateway/playground/client.d.ts").read_text()
    declared = re.findall(r"^(?:export (?:class|function) |  (?=\w+\())(\w+)", types, re.MULTILINE)
    assert set(declared) == set(names.split())


async def test_large_integers_are_read_and_written_exactly(node_js):
    value = {
        "safe": [2**53 - 1, 0.12345678901234568, 1.5e300, None, {"startsWith": 1}],
        "large": [2**53, 2**53 + 1, -(2**63), 10**40 + 1],
        "9007199254740993": ["9007199254740993", 'a\\", 9007199254740993, "\\'],
    }
    source = """
        import { parse, stringify } from "./client.js";
        const value = parse(process.argv[2]);
        const kinds = (list) => [...new Set(list.map((each) => typeof each))];
        console.log(stringify([value, kinds(value.safe), kinds(value.large)], 2));
    """
    echoed = json.loads(await node_js(source, json.dumps(value)))
    assert echoed == [value, ["number", "object"], ["bigint"]]
