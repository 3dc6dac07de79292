"""A coding agent's request, late in its task: a long history in, and one token out."""

from msgspec.json import encode

from benchmarks.doors import Json, Question
from benchmarks.mock.script import Script
from benchmarks.replies import BenchmarkError
from benchmarks.suites.doors import pairings
from benchmarks.targets import Target, doors
from benchmarks.trial import Figures, Trial, Workload

ROUNDS, TOOLS = 100, 40
SCRIPT = Script(tell_size=True)


def tool(number: int) -> Json:
    properties = {
        name: {"type": kind, "description": f"The {name} that the tool is to use, if any."}
        for name, kind in (("path", "string"), ("offset", "integer"), ("pattern", "string"))
    }
    properties["flags"] = {"type": "array", "items": {"type": "string", "enum": ["a", "b"]}}
    return {
        "name": f"tool_{number}",
        "description": "Reads a file of the project, and says when to prefer another tool. " * 9,
        "parameters": {"type": "object", "properties": properties, "required": ["path"]},
    }


def tool_round(number: int) -> list[Json]:
    id, arguments = f"call_{number:024}", {"path": f"src/module_{number}.py", "offset": number}
    function = {"name": f"tool_{number % TOOLS}", "arguments": encode(arguments).decode()}
    source = "".join(f'{n:4}\t    total += price("item", {number}, {n})\n' for n in range(42))
    return [
        {
            "role": "assistant",
            "content": "I will read the next module, to see how it counts.",
            "tool_calls": [{"id": id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": id, "content": source},
    ]


def question(door: str) -> Question:
    opening = [
        {"role": "system", "content": "You are a careful coding agent in a large project. " * 200},
        {"role": "user", "content": "Find out why the totals are wrong."},
    ]
    history = opening + [message for number in range(ROUNDS) for message in tool_round(number)]
    tools = [tool(number) for number in range(TOOLS)]
    return Question(
        SCRIPT, history, tools=tools, extra={"store": False} if door == "responses" else {}
    )


async def warm_up(trial: Trial) -> None:
    await trial.send(
        [trial.request(question(trial.target.door))] * trial.size(600, 2), clients=4, seconds=3
    )


async def agent(trial: Trial) -> Figures:
    request = trial.request(question(trial.target.door))
    replies, cpu = await trial.metered(trial.send([request] * trial.size(400, 4), 4, seconds=2))
    sent = min(reply.request_size(SCRIPT) for reply in replies)
    if sent < 0.9 * len(request):
        raise BenchmarkError(f"only {sent} of {len(request)} bytes reached the model")
    return {"µs/request": cpu / len(replies)}


def workloads(peers: list[Target]) -> list[Workload]:
    # nginx would spool a body of this size to disk.
    relays = [peer for peer in peers if peer.takes_history and peer.name != "nginx"]
    targets = [*pairings(), *doors("native"), *relays]
    return [Workload("agent", agent, targets, warm_up=warm_up, oftener=3)]
