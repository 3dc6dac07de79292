"""Every door, and every drop-in door over every upstream dialect."""

from benchmarks.doors import DOORS
from benchmarks.suites.core import burst, paced, warm_up
from benchmarks.targets import Gateway, Target, doors
from benchmarks.trial import Workload

DROP_IN_DOORS = {"chat": "drop-in", "messages": "messages", "responses": "responses"}


def pairings() -> list[Target]:
    return [
        Target(f"{name}/{dialect}", Gateway(dialect=dialect), door)
        for name, door in DROP_IN_DOORS.items()
        for dialect in ("chat", "anthropic", "responses")
    ]


def workloads() -> list[Workload]:
    mounted = [
        Target("serve", Gateway(), "drop-in"),
        Target("mounted", Gateway(module="benchmarks.mounted"), "drop-in"),
    ]
    return [
        Workload("mounted-paced", paced, mounted, "serve", warm_up=warm_up, oftener=5),
        Workload("door-paced", paced, doors(*DOORS), "drop-in", warm_up=warm_up),
        Workload("door-burst", burst, doors(*DOORS), "drop-in", warm_up=warm_up),
        Workload("pairing-paced", paced, pairings(), "chat/chat", warm_up=warm_up),
        Workload("pairing-burst", burst, pairings(), "chat/chat", warm_up=warm_up),
    ]
