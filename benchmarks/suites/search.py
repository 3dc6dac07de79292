"""Tool search, on a catalogue of real tools and real users' questions."""

import json
import time
from statistics import mean

from benchmarks.doors import Question
from benchmarks.mock.script import Script
from benchmarks.targets import Gateway, Target
from benchmarks.tools.real_catalogue import FOLDER, tools
from benchmarks.trial import Figures, Trial, Workload
from gateway.dialects.chat import DIALECT as CHAT
from gateway.messages import Message, Prompt
from gateway.tools.finder import Index, SearchedToolset
from gateway.tools.toolset import Registered, Toolset

QUESTIONS = FOLDER / "questions.jsonl"


async def hit_rates() -> Figures:
    """In this process, since the mock model cannot tell what it was offered."""
    catalogue = tools()
    everything = Toolset(Registered(tool, "") for tool in catalogue)
    searched = SearchedToolset(everything.values(), Index(catalogue), 128, ())
    offers, found, seconds, sizes = [], [], [], []
    for line in QUESTIONS.read_bytes().splitlines():
        case = json.loads(line)
        messages = [Message({"role": "user", "content": case["question"]})]
        offer = await searched.offered(messages, Prompt(messages=messages))
        offers.append(case["tool"] in offer)
        sizes.append(len(offer.declarations(CHAT)))
        began = time.thread_time()
        lines = await searched[searched.finder].tool.run({"query": case["question"]}, None)
        seconds.append(time.thread_time() - began)
        found.append(f"\n{case['tool']}:" in f"\n{lines}")
    return {
        "% offered at once": 100 * mean(offers),
        "% found": 100 * mean(found),
        "% fewer tool bytes": 100 - 100 * mean(sizes) / len(everything.declarations(CHAT)),
        "ms/search": 1000 * mean(seconds),
    }


async def tool_search(trial: Trial) -> Figures:
    script = Script(tell_size=True)
    questions = [json.loads(line)["question"] for line in QUESTIONS.read_bytes().splitlines()]
    asked = ([{"role": "user", "content": question}] for question in questions)
    requests = [trial.request(Question(script, history)) for history in asked]
    await trial.send(requests[:1])  # builds the index
    replies, cpu = await trial.metered(trial.send(requests))
    sent = mean(reply.request_size(script) for reply in replies) / 1000
    figures = {"µs/request": cpu / len(replies), "KB sent": sent}
    return figures | (await hit_rates() if trial.target.name == "searched" else {})


def workloads() -> list[Workload]:
    # A chat upstream is never sent more than 128 tools.
    configs = {"all-offered": "tools.max_offered = 2000", "searched": ""}
    targets = [
        Target(name, Gateway(("real_catalogue.py",), dialect="anthropic", config=config), "native")
        for name, config in configs.items()
    ]
    return [Workload("tool-search", tool_search, targets, "all-offered")]
