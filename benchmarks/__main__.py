"""Measures the gateway, beside any peers, against a mock model on loopback."""

import argparse
import os
import platform
import resource
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import uvloop

from benchmarks.report import report
from benchmarks.results import Results
from benchmarks.runner import run
from benchmarks.suites import suites
from benchmarks.targets import Target, peers
from benchmarks.trial import Workload

OPEN_FILES = 65_536


def parse() -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return text.split(",")

    listing = [f"{suite}: {', '.join(w.name for w in ws)}" for suite, ws in suites([]).items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n  ".join(["suites and their workloads:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--peers", type=Path, metavar="DIR", help="a folder with one folder for each peer")
    add("--only", type=names, default=["core"], metavar="NAME,...", help="suites, workloads or all")
    add("--targets", type=names, metavar="NAME,...", help="rows to measure; default all")
    add("--repeat", type=int, metavar="N", help="default 3, or 1 with --quick")
    add("--quick", action="store_true", help="tiny sizes, to see that it works")
    add("--json", type=Path, metavar="FILE", help="save every sample")
    add("--profile", type=Path, metavar="FILE", help="py-spy: flame graph if .svg, else stacks")
    return parser.parse_args()


def choose(only: list[str], targets: list[str] | None, rivals: list[Target]) -> list[Workload]:
    groups = suites(rivals)
    everything = [workload for group in groups.values() for workload in group]
    groups |= {"all": everything} | {workload.name: [workload] for workload in everything}
    refuse_unknown("--only", only, list(groups))
    chosen = list({w.name: w for name in only for w in groups[name]}.values())
    if targets is None:
        return chosen
    refuse_unknown("--targets", targets, sorted({t.name for w in chosen for t in w.targets}))
    return [replace(w, targets=[t for t in w.targets if t.name in targets]) for w in chosen]


def refuse_unknown(flag: str, given: list[str], known: list[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        sys.exit(f"{flag}: unknown {', '.join(unknown)}. Choose from {', '.join(known)}.")


def allow_open_files() -> None:
    """Servers inherit the limit. Going past the hard one takes a privilege."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (hard, max(hard, OPEN_FILES)):
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def main() -> int:
    options = parse()
    rivals = peers(options.peers) if options.peers else []
    if options.peers and not rivals:
        sys.exit(f"--peers: no folder in {options.peers} has a `start` script.")
    workloads = choose(options.only, options.targets, rivals)
    allow_open_files()
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    repeat = options.repeat or (1 if options.quick else 3)
    results = Results(machine, options.quick, repeat, [peer.name for peer in rivals])
    try:
        uvloop.run(run(workloads, results, options.profile))
    finally:
        print(report(results, workloads))
        if options.json:
            options.json.write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
