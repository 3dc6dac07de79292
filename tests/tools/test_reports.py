"""Faults that people met in other tool loops, each played against a real process."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.servers import SHARED

RUN = SHARED / "reports/run"


def play(*cases):
    environment = os.environ | {"GATEWAY_COMMAND": f"{sys.executable} -m gateway"}
    command = [sys.executable, RUN, *cases]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.skipif(not RUN.exists(), reason="../shared/reports is absent")
def test_every_reported_case_passes():
    done = play()
    # The runner frees a port before its gateway takes it, and another server may get there first.
    if failed := re.findall(r"^FAIL (\w+)", done.stdout, re.MULTILINE):
        done = play(*(RUN.with_name("cases") / f"{name}.json" for name in failed))
    assert done.returncode == 0, done.stdout + done.stderr
