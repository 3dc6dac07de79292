"""The benchmark runs, and gives no figure for an answer that is not whole."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

if sys.platform != "linux":
    pytest.skip("the benchmark reads Linux's process counters", allow_module_level=True)

from benchmarks.goals import goals
from benchmarks.mock.frames import DIALECTS, Chat
from benchmarks.mock.model import Model
from benchmarks.mock.script import Script
from benchmarks.replies import BenchmarkError, Reply
from benchmarks.results import Results


def python(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def reply_of(stream):
    reply = Reply()
    for at in range(0, len(stream), 7):
        reply.add(stream[at : at + 7])
    return reply


def test_a_quick_run_measures_both_doors_and_can_be_drawn(tmp_path):
    saved, drawn = tmp_path / "run.json", tmp_path / "chart.svg"
    printed = python("benchmarks", "--quick", "--only", "paced,tool-turn", "--json", saved)
    samples = json.loads(saved.read_bytes())["samples"]
    assert {name: list(rows) for name, rows in samples.items()} == {
        "paced": ["drop-in", "native"],
        "tool-turn": ["drop-in", "native"],
    }
    assert samples["paced"]["native"]["µs/token"][0] > 0
    assert "| native |" in printed
    python("benchmarks.chart", saved, drawn)
    assert "gateway, native" in ElementTree.parse(drawn).getroot().itertext()


def test_an_agents_whole_history_reaches_the_model_from_each_door():
    targets = ["chat/chat", "messages/chat", "responses/chat"]
    printed = python("benchmarks", "--quick", "--only", "agent", "--targets", ",".join(targets))
    assert all(f"| {target} |" in printed for target in targets)


@pytest.mark.parametrize("path", DIALECTS)
def test_tokens_are_counted_in_every_dialect(path):
    script = Script(tokens=12, word="北京", gap_ms=1)
    writes = Model().answer(DIALECTS[path], script.prompt.encode())
    assert len(reply_of(b"".join(frames for frames, _ in writes)).delays_ms(script)) == 12


@pytest.mark.parametrize(
    ("numbers", "ending", "problem"),
    [
        ([0, 1], b"data: [DONE]\n\n", "2 came, 3 were sent"),
        ([0, 1, 1], b"data: [DONE]\n\n", "wrong tokens"),
        ([0, 2, 1], b"data: [DONE]\n\n", "wrong tokens"),
        ([0, 1, 2], b"", "cut short"),
        ([0, 1, 2], b'data: {"error":{"message":"no"}}\n\ndata: [DONE]\n\n', "an error"),
    ],
)
def test_an_answer_that_is_not_whole_is_refused(numbers, ending, problem):
    stream = b"".join(Chat().token(f"w~{number} ", number) for number in numbers) + ending
    with pytest.raises(BenchmarkError, match=problem):
        reply_of(stream).check(Script(tokens=3))


def test_a_goal_is_met_only_against_every_peer_it_names():
    results = Results("", quick=False, repeat=1, peers=[])
    sizes = {"drop-in": 40, "native": 40, "portkey": 70, "ai-sdk": 300, "litellm": 80}
    for target, size in sizes.items():
        results.add("held", target, {"KB/stream": size})
    assert [g.verdict for g in goals(results)] == ["**missed**", "open: no figure for pydantic-ai"]
    results.add("held", "pydantic-ai", {"KB/stream": 180})
    assert [g.verdict for g in goals(results)] == ["**missed**", "met"]


def test_a_ratio_compares_figures_of_the_same_repeat():
    results = Results("", quick=False, repeat=3, peers=[])
    for ours, theirs in ((10, 40), (30, 50), (20, 25)):
        results.add("paced", "drop-in", {"µs/token": ours})
        results.add("paced", "portkey", {"µs/token": theirs})
    assert [(goal.value, goal.verdict) for goal in goals(results)] == [(0.6, "**missed**")]
