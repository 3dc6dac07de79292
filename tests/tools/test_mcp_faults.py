"""One fault of an MCP server costs no more than the tool that has it."""

import pytest

from tests.tools.driver import mcp_answering, offered, outcomes, service, toolbox


def taking(name, **value):
    return {"name": name, "inputSchema": {"type": "object", "properties": {"value": value}}}


async def test_odd_tools_are_used_where_they_can_be(model, start):
    tools = [
        taking("tuple", type="array", items=[{"type": "integer"}]),
        taking("pattern", type="string", pattern=r"^[\w-.]+\Z", required=True),
        taking("bounded", type="integer", minimum=0, exclusiveMinimum=True),
        taking("hopeless", type="whatever"),
        {"name": "union", "inputSchema": {"anyOf": [{"required": ["id"]}, {"required": ["slug"]}]}},
        {"name": "bare", "description": 7, "annotations": [], "outputSchema": {"type": "array"}},
        {"description": "It has no name."},
        None,
    ]
    async with service(mcp_answering(tools, lambda given: {"content": ["ran"]})) as (url, _):
        gateway = await start(mcp={"odd": {"url": url}})
        right = {"tuple": [1], "pattern": "a.b", "bounded": 1, "bare": 0}
        wanted = [
            *((name, {"value": value}) for name, value in right.items()),
            ("union", {"id": 1}),
        ]
        assert await outcomes(model, gateway, *wanted) == ["ran"] * 5
        wrong = ("tuple", {"value": ["a"]}), ("bounded", {"value": 0}), ("union", {})
        assert all("Invalid arguments" in text for text in await outcomes(model, gateway, *wrong))
    assert offered(model.requests[0]) == ["bare", "bounded", "pattern", "tuple", "union"]


@pytest.mark.parametrize("last", ["", "2", 2, "refused"])
async def test_a_cursor_that_leads_nowhere_ends_the_list(last):
    pages = {
        None: {"tools": [taking("b")], "nextCursor": "2"},
        "2": {"tools": [taking("a"), taking("b")], "nextCursor": last},
    }
    async with (
        service(mcp_answering(pages.get)) as (url, _),
        toolbox(mcp={"s": {"url": url}}) as box,
    ):
        assert (list(box.tools), box.sources[0].problem) == (["a", "b"], None)
