"""The server tools that one run may use."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec

from gateway.dialects.base import Dialect
from gateway.messages import Json, Message, Prompt
from gateway.tools.arguments import Schema
from gateway.tools.base import Tool
from gateway.tools.function import FunctionTool


class Registered:
    """A tool with its compiled schema, and its declaration in each dialect, made once."""

    def __init__(self, tool: Tool, source: str) -> None:
        self.tool = tool
        self.source = source
        self.schema = Schema(tool.parameters, rounds=isinstance(tool, FunctionTool))
        self._declarations: dict[str, bytes] = {}

    @cached_property
    def function(self) -> Json:
        tool = self.tool
        return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}

    def declaration(self, dialect: Dialect) -> bytes:
        if dialect.name not in self._declarations:
            self._declarations[dialect.name] = msgspec.json.encode(dialect.tool(self.function))
        return self._declarations[dialect.name]


class Toolset(dict[str, Registered]):
    """Requests that get the same tools share one of these."""

    finder: str | None = None
    """The name of the tool that searches the others, where they are too many to offer."""

    is_withheld = False
    """It is empty only because the request has `tool_choice: none`."""

    def __init__(self, tools: Iterable[Registered] = ()) -> None:
        super().__init__((registered.tool.name, registered) for registered in tools)
        self._declarations: dict[str, msgspec.Raw] = {}

    async def offered(self, messages: Sequence[Message], prompt: Prompt) -> "Toolset":
        """Those that the model is told of, after this history."""
        return self

    def declarations(self, dialect: Dialect) -> msgspec.Raw | None:
        """Comma-joined JSON, to be put in a list of tools as one item."""
        if self and dialect.name not in self._declarations:
            joined = b",".join(tool.declaration(dialect) for tool in self.values())
            self._declarations[dialect.name] = msgspec.Raw(joined)
        return self._declarations.get(dialect.name)

    @cached_property
    def instructions(self) -> list[Message]:
        """What the tools' servers want the model to know."""
        texts = dict.fromkeys(registered.tool.instructions for registered in self.values())
        return [Message({"role": "system", "content": text}) for text in texts if text]
