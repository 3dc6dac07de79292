"""`gateway serve --reload`, as someone uses it who is writing tools."""

import asyncio

from tests.support.model import calls, says
from tests.support.servers import only, spawn

TOOL = '''from gateway import tool

@tool(read_only=True)
def version() -> str:
    """Which edit this is."""
    return "{}"
'''


async def test_each_save_is_served_and_a_broken_one_is_told(model, launch, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    tools, config = elsewhere / "mine.py", elsewhere / "my.toml"
    tools.write_text(TOOL.format(1))
    config.write_text('system = "one"')
    gateway = await launch(
        "--reload", "--tools", tools, "--config", config, stderr=asyncio.subprocess.PIPE
    )
    output, errors = gateway.process.stdout, gateway.process.stderr

    async def served():
        model.script(calls(("version", {})), says("ok"))
        [result] = only(await gateway.run(), "tool_result")
        return result["content"], model.requests[-1].body["messages"][0]["content"]

    assert await served() == ("1", "one")
    tools.write_text(TOOL.format(2) + "oops")
    told = await errors.readuntil(b"next save")
    assert b"NameError" in told and b"mine.py, line 7" in told and b"Traceback" not in told
    tools.write_text(TOOL.format(2))
    config.write_text("system = ")
    assert b"my.toml: not valid TOML" in await errors.readuntil(b"next save")
    config.write_text('system = "two"')
    await output.readuntil(b"\naccess ")
    assert await served() == ("2", "two")


async def test_reloading_needs_one_worker():
    flags = ("--reload", "--workers", 2, "--store", "redis://127.0.0.1:1")
    process = await spawn("serve", *flags, stderr=asyncio.subprocess.PIPE)
    assert b"`workers`" in (await process.communicate())[1] and process.returncode == 2
