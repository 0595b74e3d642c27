"""The ops and the trainer on a simulated second device."""

import json
import subprocess
import sys

import pytest

from tests.gpu.compiler import ROOT
from tests.gpu.on_second_device import CHECKS


@pytest.mark.slow
def test_nothing_strays_to_the_cpu_or_needs_what_apple_lacks():
    command = [sys.executable, "-m", "tests.gpu.on_second_device"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    faults = json.loads(done.stdout.splitlines()[-1])
    assert faults.keys() == CHECKS.keys()
    assert not any(faults.values()), "\n".join(filter(None, faults.values()))
