import subprocess
import sys
from pathlib import Path

from tests.support.servers import ROOT


def test_imports_point_one_way_and_the_pure_modules_do_no_io():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0 and "3 kept" in result.stdout, result.stdout
