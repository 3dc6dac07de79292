"""What hooks that do nothing add."""

from functools import partial

from benchmarks.suites.core import paced, request, warm_up
from benchmarks.targets import Gateway, Target
from benchmarks.trial import Workload

DOORS = ("drop-in", "native")
KINDS = {"none": (), "async": ("idle_hooks.py",), "sync": ("idle_sync_hooks.py",)}


def workloads() -> list[Workload]:
    targets = [
        Target(f"{door}-{kind}", Gateway(tools=("wait.py", *modules)), door)
        for door in DOORS
        for kind, modules in KINDS.items()
    ]
    in_sentences = partial(paced, sentence=10)
    return [
        Workload("hooks-paced", in_sentences, targets, "drop-in-none", warm_up=warm_up),
        Workload("hooks-request", request, targets, "drop-in-none", warm_up=warm_up),
    ]
