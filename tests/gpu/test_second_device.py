"""The ops and the trainer on a simulated second device."""

import json
import subprocess
import sys

import pytest
import torch.distributed as dist

from fastgssl.train import TrainingError, process_group
from fastgssl.train.distributed.processes import Processes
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


def test_a_timeout_on_nccl_is_described_as_torch_describes_it():
    """Only with this variable does NCCL raise, and not end the process."""
    assert "TORCH_NCCL_BLOCKING_WAIT" in dist.init_process_group.__doc__
    assert "TORCH_NCCL_BLOCKING_WAIT" in process_group.__doc__
    processes = Processes(None)
    processes.group = object()
    with pytest.raises(TrainingError, match="did not answer in time"), processes.losses_explained():
        raise dist.DistBackendError("[Rank 0] Watchdog caught collective operation timeout")
