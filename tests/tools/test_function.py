from __future__ import annotations

import asyncio
import contextvars
import enum
import functools
import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from gateway.tools.base import ToolContext, ToolError
from gateway.tools.function import as_tool, tool
from tests.tools.driver import context

if TYPE_CHECKING:
    from decimal import Decimal


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Address:
    city: str


class Book(BaseModel):
    title: str = Field(description="As printed.")
    to: Address


class Node(BaseModel):
    label: str
    children: list[Node] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


@tool(read_only=True, timeout=3, name="ship")
async def ship_books(
    books: list[Book], ctx: ToolContext, speed: Speed = Speed.SLOW, on: date | None = None
) -> dict:
    """Ship some books.

    They go by post.

    Args:
        books: What to
            send.
        speed: How fast.
        ctx: Not for the model.

    Returns:
        A receipt.
    """
    return {"to": books[0].to.city, "speed": speed.name, "on": on, "by": ctx.caller.id}


def test_schema_comes_from_signature_and_docstring():
    address = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    book = {
        "type": "object",
        "properties": {"title": {"type": "string", "description": "As printed."}, "to": address},
        "required": ["title", "to"],
    }
    speed = {"type": "string", "enum": ["slow", "fast"], "default": "slow"}
    assert ship_books.parameters == {
        "type": "object",
        "properties": {
            "books": {"type": "array", "items": book, "description": "What to send."},
            "speed": speed | {"description": "How fast."},
            "on": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
        },
        "required": ["books"],
        "additionalProperties": False,
    }
    assert ship_books.description == "Ship some books.\n\nThey go by post."
    assert (ship_books.name, ship_books.read_only, ship_books.timeout) == ("ship", True, 3)


async def test_arguments_arrive_as_their_types_and_results_leave_as_json():
    books = [{"title": "红楼梦", "to": {"city": "北京"}}]
    result = await ship_books.run({"books": books, "speed": "fast", "on": "2026-05-01"}, context())
    assert result == '{"to":"北京","speed":"FAST","on":"2026-05-01","by":"alice"}'


async def test_what_only_the_types_refuse_is_told_to_the_model():
    with pytest.raises(ToolError, match="Invalid arguments: on: Input should be a valid date"):
        await ship_books.run({"books": [], "on": "2026-02-31"}, context())


@pytest.mark.parametrize(
    "docstring",
    ["Add.\n\n:param n: How many.", "Add.\n\nParameters\n----------\nn : int\n    How many."],
)
def test_other_docstring_styles(docstring):
    def add(n: int): ...

    add.__doc__ = docstring
    assert tool(add).description == "Add."
    assert tool(add).parameters["properties"]["n"]["description"] == "How many."


def test_recursive_and_tagged_types_still_validate():
    @tool
    def plant(tree: Node, pet: Annotated[Cat | Dog, Field(discriminator="kind")]): ...

    check = jsonschema_rs.validator_for(plant.parameters, offline=True).is_valid
    tree = {"label": "a", "children": [{"label": "b", "children": [{"label": "c"}]}]}
    assert check({"tree": tree, "pet": {"kind": "dog"}})
    assert not check({"tree": tree, "pet": {"kind": "fish"}})
    tree["children"][0]["children"][0]["label"] = 3
    assert not check({"tree": tree, "pet": {"kind": "dog"}})
    assert "Dog" not in json.dumps(plant.parameters)


async def test_any_name_and_kind_of_parameter_works():
    @tool
    def odd(schema: str, /, _id, model_config: int = Field(7, gt=0), *, title="t") -> Decimal:
        return [schema, _id, model_config, title]

    assert list(odd.parameters["properties"]) == ["schema", "_id", "model_config", "title"]
    assert await odd.run({"schema": "s", "_id": 1}, context()) == '["s",1,7,"t"]'
    assert odd("s", 1, 2) == ["s", 1, 2, "t"]


async def test_methods_are_tools():
    @dataclass
    class Till:
        total: int

        def plain(self, more: int):
            return self.total + more

        @tool(approval=True)
        async def marked(self, more: int):
            return self.total + more

    assert await as_tool(Till(1).plain).run({"more": 2}, context()) == "3"
    marked = as_tool(Till(5).marked)
    assert marked.approval
    assert list(marked.parameters["properties"]) == ["more"]
    assert await marked.run({"more": 2}, context()) == "7"
    assert await Till(5).marked(1) == 6


async def test_async_function_behind_a_sync_decorator():
    async def double(n: int):
        return n * 2

    wrapped = functools.wraps(double)(lambda *args, **kwargs: double(*args, **kwargs))
    assert await tool(wrapped).run({"n": 4}, context()) == "8"


def takes_anything(**options): ...
def takes_a_thread(thread: threading.Thread): ...
def takes_an_unknown(price: Decimal): ...
def streams():
    yield 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (takes_anything, r"takes_anything\(\).*name each parameter"),
        (takes_a_thread, r"takes_a_thread\(\).*Thread"),
        (takes_an_unknown, "'Decimal' is not defined"),
        (streams, "ctx.progress"),
        (functools.partial(takes_anything, key="secret"), "not partial"),
        (lambda: 1, "'<lambda>' must be 1 to 64"),
    ],
)
def test_unusable_functions_are_refused_with_the_cause(function, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        tool(function)


async def test_blocking_tool_keeps_context_variables_and_reports_progress():
    request = contextvars.ContextVar("request")
    request.set("mine")

    @tool
    def work(ctx: ToolContext | None = None):
        ctx.progress("half", 1, 2)
        return request.get()

    progress = asyncio.Queue()
    assert await work.run({}, context(progress)) == "mine"
    assert progress.get_nowait() == ("half", 1, 2)


async def test_exit_and_stop_iteration_are_ordinary_failures():
    with pytest.raises(ToolError, match="status 2"):
        await tool(name="quit")(lambda: sys.exit(2)).run({}, context())
    with pytest.raises(RuntimeError, match="StopIteration"):
        await tool(name="first")(lambda: next(iter([]))).run({}, context())


def test_stuck_tools_hold_up_neither_other_calls_nor_dns_nor_exit():
    program = """
import asyncio, threading
from gateway.tools.function import tool

async def main():
    stuck = tool(name="stuck")(lambda: threading.Event().wait())
    calls = [asyncio.create_task(stuck.run({}, None)) for _ in range(200)]
    await asyncio.sleep(0)
    await asyncio.get_running_loop().getaddrinfo("localhost", 80)
    print(await tool(name="quick")(lambda: "free").run({}, None), threading.active_count() > 200)

asyncio.run(main())
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"free True\n", b"")
