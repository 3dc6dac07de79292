"""All the gateway's tools, and the part of them that one request gets."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

import jsonschema_rs
import msgspec

from gateway.callers import Caller
from gateway.commands import RunRequest
from gateway.dialects.base import Dialect
from gateway.errors import BadRequest, ConfigError
from gateway.messages import Json
from gateway.tools.base import Tool, ToolSource

log = logging.getLogger("gateway")


class Schema:
    """Raises `ValueError` if it is not one."""

    def __init__(self, schema: Json) -> None:
        # Offline, since a `$ref` in someone else's schema must not make the gateway fetch a URL.
        self._validator = jsonschema_rs.validator_for(schema, offline=True)

    def complaint(self, arguments: Json) -> str | None:
        if self._validator.is_valid(arguments):
            return None
        errors = zip(range(5), self._validator.iter_errors(arguments), strict=False)
        return "; ".join(
            f"{'.'.join(map(str, error.instance_path)) or 'arguments'}: {error.message[:300]}"
            for _, error in errors
        )


class Registered:
    def __init__(self, tool: Tool, source: str) -> None:
        self.tool = tool
        self.source = source
        self.schema = Schema(tool.parameters)

    @cached_property
    def function(self) -> Json:
        tool = self.tool
        return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


class Toolset(dict[str, Registered]):
    """The server tools of a request. Requests that get the same ones share one of these."""

    def __init__(self, tools: Iterable[Registered] = ()) -> None:
        super().__init__((registered.tool.name, registered) for registered in tools)
        self._declarations: dict[str, msgspec.Raw] = {}

    def declarations(self, dialect: Dialect) -> msgspec.Raw | None:
        if self and dialect.name not in self._declarations:
            listed = msgspec.json.encode([dialect.tool(tool.function) for tool in self.values()])
            self._declarations[dialect.name] = msgspec.Raw(listed[1:-1])
        return self._declarations.get(dialect.name)


class Registry:
    """`named` says that the operator chose these tools, so drop-in doors offer them unasked."""

    def __init__(self, sources: Sequence[ToolSource], named: bool) -> None:
        self.sources = sources
        self.tools = Toolset()
        self.problems: list[str] = []
        self._named = named
        self._select = lru_cache(256)(self._selection)

    async def start(self) -> None:
        await asyncio.gather(*(source.start(self._changed) for source in self.sources))
        self._gather()
        if self.problems:
            raise ConfigError(self.problems[0])

    async def close(self) -> None:
        await asyncio.gather(*(source.close() for source in self.sources))

    def _changed(self) -> None:
        self._gather()
        for problem in self.problems:
            log.warning("%s", problem)

    def _gather(self) -> None:
        tools, self.problems = Toolset(), []
        for source in self.sources:
            for tool in source.tools:
                if clash := tools.get(tool.name):
                    self.problems.append(
                        f"{clash.source} and {source.name} both have a tool {tool.name!r}; "
                        "rename one of them"
                    )
                    continue
                try:
                    known = self.tools.get(tool.name)
                    unchanged = known and known.tool is tool and known
                    tools[tool.name] = unchanged or Registered(tool, source.name)
                except ValueError as error:
                    log.warning(
                        "%s: %r is left out, since its parameters are not a JSON Schema: %s",
                        *(source.name, tool.name, str(error).partition("\n")[0]),
                    )
        self.tools = tools
        self._select.cache_clear()

    def select(self, request: RunRequest, caller: Caller) -> Toolset:
        names, prompt = request.server_tools, request.prompt
        if names is None and request.drop_in and not self._named:
            names = []
        selected = self._select(
            None if names is None else tuple(names),
            frozenset(prompt.tool_names) if prompt.tools else None,
            request.interactive,
            *(tuple(holder.tools) for holder in caller.lineage if holder.tools is not None),
        )
        return Toolset() if prompt.options.get("tool_choice") == "none" else selected

    def _selection(
        self,
        names: tuple[str, ...] | None,
        hidden: frozenset[str] | None,
        can_ask: bool,
        *allowed: tuple[str, ...],
    ) -> Toolset:
        holders = [Caller("", tools=patterns) for patterns in allowed]
        offered = {
            name: registered
            for name, registered in self.tools.items()
            if (can_ask or not registered.tool.approval)
            and all(holder.may_use_tool(name) for holder in holders)
        }
        for name in names or ():
            if name not in offered:
                raise BadRequest(
                    f"Unknown server tool {name[:100]!r}. "
                    f"This caller and door have: {', '.join(offered)[:500] or 'none'}.",
                    "server_tools",
                )
        chosen = offered if names is None else names
        return Toolset(offered[name] for name in chosen if name not in (hidden or ()))
