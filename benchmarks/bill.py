"""What prompt caching saves: `python -m benchmarks.bill`.

The strict `anthropic` stand-in in ../shared counts the tokens, so every run gives the same figures.
"""

import asyncio
from typing import NamedTuple

from gateway.tools.base import Tool
from tests.support.strict import strict_gateway

MODEL, TURNS, TOOLS = "claude-sonnet-5-6", 10, 30
PRICE, WRITE_PRICE, READ_PRICE, OUTPUT_PRICE = 2, 2.5, 0.1, 10
OUTPUT_TOKENS = 9
CASES = {
    "native": {"door": "native"},
    "chat": {"door": "chat"},
    "native, past a window of 5,500": {"door": "native", "window": 5500},
    "native, 60 turns past one of 9,000": {"door": "native", "turns": 60, "window": 9000},
}


class Bill(NamedTuple):
    cached: float
    """The share of the input tokens after the first turn that were read from the cache."""
    dollars: float


async def forecast(arguments: object, context: object) -> str:
    return "Sunny until noon, then showers from the west. " * 8


def tools() -> list[Tool]:
    text = {"type": "string", "description": "A city or region, as the user wrote it."}
    parameters = {"type": "object", "properties": {"location": text, "day": text}}
    names = ["get_current_weather", *(f"look_up_{n}" for n in range(1, TOOLS))]
    about = "Looks a place up in one of the company's records, and says what is known. " * 3
    return [Tool(name=n, description=about, parameters=parameters, run=forecast) for n in names]


async def bill(door: str, turns: int = TURNS, window: int = 16_000, *, marks: bool = True) -> Bill:
    """One conversation, with a tool round in each turn."""
    settings = {"model": MODEL, "upstream": {"cache_marks": marks}}
    async with strict_gateway("anthropic", *tools(), **settings) as gateway:
        provider, messages = gateway.provider, []
        provider.play(window=window)
        for turn in range(turns):
            question = f"Question {turn}: what is the weather in Paris?"
            if door == "native":
                assert (await gateway.run(question, conversation="c"))[-1]["error"] is None
            else:
                messages.append({"role": "user", "content": question})
                body = {"messages": messages, "user": "ann"}
                answer = (await gateway.http.post("/v1/chat/completions", json=body)).json()
                messages.append(answer["choices"][0]["message"])
    replies = provider.replies
    later = replies[2:]
    cached = sum(r.read for r in later) / sum(r.read + r.written + r.fresh for r in later)
    paid = (r.fresh * PRICE + r.written * WRITE_PRICE + r.read * READ_PRICE for r in replies)
    return Bill(cached, (sum(paid) + len(replies) * OUTPUT_TOKENS * OUTPUT_PRICE) / 1e6)


async def main() -> None:
    print("| Door | Read from cache | Bill | Without marks |\n| --- | --: | --: | --: |")
    for name, case in CASES.items():
        marked, unmarked = await bill(**case), await bill(**case, marks=False)
        print(f"| {name} | {marked.cached:.1%} | ${marked.dollars:.3f} | ${unmarked.dollars:.3f} |")


if __name__ == "__main__":
    asyncio.run(main())
