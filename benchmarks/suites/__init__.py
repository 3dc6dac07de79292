"""The workloads, by suite."""

from benchmarks.suites import agent, core, doors, hooks, lists, scale, store, tools, wide
from benchmarks.targets import Target
from benchmarks.trial import Workload


def suites(peers: list[Target]) -> dict[str, list[Workload]]:
    return {
        "core": core.workloads(peers),
        "agent": agent.workloads(peers),
        "doors": doors.workloads(),
        "hooks": hooks.workloads(),
        "tools": tools.workloads(),
        "store": store.workloads(),
        "lists": lists.workloads(),
        "scale": scale.workloads(),
        "wide": wide.workloads(),
    }
