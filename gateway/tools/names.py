"""Tool names that every provider accepts."""

import re
from collections.abc import Iterable, Iterator
from itertools import count
from zlib import crc32

_MAX_LENGTH = 64
_ILLEGAL = re.compile(r"[^a-zA-Z0-9_-]")
_WRAPPING = re.compile(r"""^["'`]?((functions?|tools?|default_api)[.:/])?|(:\d+|\(\))?["'`]?$""")
_SEPARATOR = re.compile(r"[-. ]")


def is_legal(name: str) -> bool:
    return 0 < len(name) <= _MAX_LENGTH and not _ILLEGAL.search(name)


def made_legal(name: str) -> str:
    return _ILLEGAL.sub("_", name[:_MAX_LENGTH]) or "unnamed"


def check_name(name: str) -> str:
    if not is_legal(name):
        raise ValueError(f"The tool name {name!r} must be 1 to 64 of a-z, A-Z, 0-9, _ and -.")
    return name


def meant(written: str, names: Iterable[str]) -> str | None:
    """The one name that differs only in case, separators, or what models put around names."""
    bare = _WRAPPING.sub("", written[:1000].partition("<|")[0].strip())
    found = [name for name in names if _loosely(name) == _loosely(bare)]
    return bare if bare in found else found[0] if len(found) == 1 else None


def _loosely(name: str) -> str:
    return _SEPARATOR.sub("_", name.casefold())


class Names:
    """Gives each server's tools legal, unique names. A name, once given, never changes hands."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._given: dict[tuple[str, str], str] = {}

    def assign(self, server: str, tools: Iterable[str]) -> dict[str, str]:
        """Map each tool's own name to the model's name for it, whatever order they come in."""
        ordered = sorted(tools, key=lambda tool: (not is_legal(tool), tool))
        for tool in ordered:
            if (server, tool) not in self._given:
                free = (n for n in _candidates(server, tool) if n not in self._taken)
                name = self._given[server, tool] = next(filter(is_legal, free))
                self._taken.add(name)
        return {tool: self._given[server, tool] for tool in ordered}


def _candidates(server: str, tool: str) -> Iterator[str]:
    plain, prefixed = _ILLEGAL.sub("_", tool), _ILLEGAL.sub("_", f"{server}_{tool}")
    if plain.strip("_"):  # a name in another script leaves nothing to read
        yield plain
        yield prefixed
    for attempt in count():
        yield f"{prefixed[: _MAX_LENGTH - 9]}_{crc32(f'{server}/{tool}'.encode(), attempt):08x}"
