"""All the gateway's tools, and the part of them that one request gets."""

import asyncio
import logging
from collections.abc import Sequence
from functools import lru_cache

from gateway.callers import Caller
from gateway.commands import RunRequest
from gateway.errors import BadRequest, ConfigError
from gateway.tools.base import ToolSource
from gateway.tools.finder import Index, SearchedToolset
from gateway.tools.toolset import Registered, Toolset

log = logging.getLogger("gateway")


class _Withheld(Toolset):
    is_withheld = True


class Registry:
    """`named` says that the operator chose these tools, so drop-in doors offer them unasked."""

    def __init__(self, sources: Sequence[ToolSource], named: bool, max_offered: int) -> None:
        self.sources = sources
        self.tools = Toolset()
        self.problems: list[str] = []
        self.skipped: list[str] = []
        self._named, self._max_offered = named, max_offered
        self._index = Index([])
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
        tools, self.problems, skipped = Toolset(), [], []
        for source in self.sources:
            skipped += [f"{source.name}: skipped {reason}" for reason in source.skipped]
            for tool in source.tools:
                if clash := tools.get(tool.name):
                    self.problems.append(
                        f"{clash.source} and {source.name} both have a tool {tool.name!r}; "
                        "rename one of them"
                    )
                    continue
                try:
                    known = self.tools.get(tool.name)
                    if not known or known.tool is not tool:
                        known = Registered(tool, source.name)
                    tools[tool.name] = known
                except ValueError as error:
                    cause = str(error).partition("\n")[0][:200]
                    skipped.append(f"{source.name}: skipped {tool.name}: a bad schema: {cause}")
        if news := [line for line in skipped if line not in self.skipped]:
            more = f" (`gateway doctor` names {len(news) - 1} more)" if news[1:] else ""
            log.warning("%s%s", news[0], more)
        self.tools, self.skipped = tools, skipped
        self._index = Index([registered.tool for registered in tools.values()])
        self._select.cache_clear()

    def is_late(self, tool: str) -> bool:
        return tool not in self.tools and any(source.problem for source in self.sources)

    def select(self, request: RunRequest, caller: Caller) -> Toolset:
        names, prompt = request.server_tools, request.prompt
        if names is None and request.drop_in and not self._named:
            names = []
        selected = self._select(
            None if names is None else tuple(names),
            frozenset(prompt.tool_names) or None,
            request.interactive,
            not request.read_only,
            *(tuple(holder.tools) for holder in caller.lineage if holder.tools is not None),
        )
        return _Withheld() if selected and prompt.options.get("tool_choice") == "none" else selected

    def _selection(
        self,
        names: tuple[str, ...] | None,
        hidden: frozenset[str] | None,
        can_ask: bool,
        can_act: bool,
        *allowed: tuple[str, ...],
    ) -> Toolset:
        holders = [Caller("", tools=patterns) for patterns in allowed]
        offered = {
            name: registered
            for name, registered in self.tools.items()
            if (can_ask or not registered.tool.approval)
            and (can_act or registered.tool.read_only)
            and all(holder.may_use_tool(name) for holder in holders)
        }
        for name in names or ():
            if name not in offered:
                raise BadRequest(
                    f"Unknown server tool {name[:100]!r}. "
                    f"This caller and door have: {', '.join(offered)[:500] or 'none'}.",
                    "server_tools",
                )
        taken = hidden or frozenset()
        wanted = offered if names is None else dict.fromkeys(names)
        chosen = [offered[name] for name in wanted if name not in taken]
        if len(chosen) > self._max_offered:
            return SearchedToolset(chosen, self._index, self._max_offered, taken)
        return Toolset(chosen)
