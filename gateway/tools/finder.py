"""Tool search, for a run that may use more tools than a model should be sent."""

import asyncio
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import count, takewhile
from typing import TYPE_CHECKING

from gateway.dialects import web_search
from gateway.messages import MOST_TOOLS, Message, Prompt
from gateway.tools.base import Tool
from gateway.tools.function import tool
from gateway.tools.toolset import Registered, Toolset

if TYPE_CHECKING:
    from gateway.tools.ranking import Ranking

_AT_FIRST, _EACH_SEARCH = 20, 5
_MOST_FOUND = 100  # which leaves room for the first offer
_SUMMARY_CHARS = 200


class Index:
    """Of all the gateway's tools. The first run that needs it builds it, off the event loop."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._ranking: Ranking | None = None
        self._building = asyncio.Lock()

    async def best(self, query: str, count: int, among: Container[str]) -> list[str]:
        async with self._building:
            self._ranking = self._ranking or await asyncio.to_thread(self._build)
        return self._ranking.best(query, count, among)

    def _build(self) -> "Ranking":
        from gateway.tools.ranking import Ranking

        return Ranking(self._tools)


class SearchedToolset(Toolset):
    """The offer is the start of what a provider caches, so it follows from the history alone:
    the best tools for the first question, and after them whatever the searches have found.
    """

    def __init__(
        self, tools: Iterable[Registered], index: Index, max_offered: int, taken: Container[str]
    ) -> None:
        super().__init__(tools)
        self._index = index
        self._at_first = min(_AT_FIRST, max_offered) - 1
        names = (f"find_tools_{n}" if n > 1 else "find_tools" for n in count(1))
        self.finder: str = next(name for name in names if name not in self and name not in taken)
        finder = tool(name=self.finder, read_only=True)(self._find)
        self._searched = frozenset(self)
        self[self.finder] = Registered(finder, "tools.max_offered")

    async def _find(self, query: str) -> str:
        """Search the many other tools that you have. Use it whenever no listed tool fits the task.

        The tools that it finds can be called straight away.

        Args:
            query: What the tool should do, in a few words.
        """
        found = await self._index.best(query, _EACH_SEARCH, self._searched)
        lines = (f"{name}: {_summary(self[name].tool)}" for name in found)
        return "\n".join(lines) or "No tool matches. Try other words, or English ones."

    async def offered(self, messages: Sequence[Message], prompt: Prompt) -> Toolset:
        said = (m for m in messages if m.role in ("user", "assistant"))
        question = " ".join(m.text for m in takewhile(lambda m: m.role == "user", said))
        best = await self._index.best(question, self._at_first, self._searched)
        found = [*dict.fromkeys(self._found(messages))][-_MOST_FOUND:]
        choice = prompt.options.get("tool_choice")
        function = isinstance(choice, dict) and choice.get("function")
        forced = isinstance(function, dict) and str(function.get("name"))
        asked_for = (forced or "", web_search.TOOL if prompt.web_search else "")
        if found:  # or they would be cut, where the client's own tools leave little room
            del best[max(MOST_TOOLS - 1 - len(found) - len(prompt.tools), 0) :]
        names = (self.finder, *best, *found, *asked_for)
        return Toolset(self[name] for name in names if name in self)

    def _found(self, messages: Sequence[Message]) -> Iterator[str]:
        searches: Container[str] = ()
        for message in messages:
            if calls := message.calls:
                functions = (call for call in calls if call.get("function"))
                searches = [c["id"] for c in functions if c["function"]["name"] == self.finder]
            elif searches and message.chat.get("tool_call_id") in searches:
                names = (line.partition(":")[0] for line in message.text.splitlines())
                yield from filter(self.__contains__, names)


def _summary(found: Tool) -> str:
    return " ".join(found.description[:_SUMMARY_CHARS].split())
