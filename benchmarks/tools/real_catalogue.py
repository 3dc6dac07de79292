"""The 1,090 tools of ../shared/catalogue, which are offered and never called."""

import json
from pathlib import Path

from gateway.tools.base import Tool

FOLDER = Path(__file__).parents[3] / "shared" / "catalogue"


async def unused(arguments: object, ctx: object) -> str:
    return ""


def tools() -> list[Tool]:
    return [Tool(run=unused, **entry) for entry in json.loads((FOLDER / "tools.json").read_bytes())]


if FOLDER.exists():
    globals().update({f"tool_{n}": tool for n, tool in enumerate(tools())})
