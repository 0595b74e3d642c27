"""The command line under torchrun, whose store listens on every interface: hence namespaces."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fastgssl.cli import main

TORCHRUN = f"{shlex.quote(sys.executable)} -m torch.distributed.run --master-port 29500"
TRAIN = "train dgi edges.csv --epochs 4 --hidden-channels 8 --no-scores --no-pictures"
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "sh", "-ec"]
LINK = "ip link add name host0 type veth peer name host1"


@pytest.fixture
def run_isolated(tmp_path, monkeypatch):
    """Runs a script in network and process namespaces of its own, beside a small edge list."""
    for program in ("unshare", "ip"):
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")
    probe = subprocess.run([*ISOLATED, LINK], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"network namespaces are not permitted here: {probe.stderr.strip()}")
    monkeypatch.chdir(tmp_path)
    edges = "".join(f"n{n},n{(n * n + 1) % 23}\n" for n in range(23))
    Path("edges.csv").write_text(f"source,target\n{edges}")
    paths = [str(Path(__file__).parents[2]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}

    def run(script):
        command = [*ISOLATED, f"ip link set lo up\n{script}"]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


def assert_equals_one_process(folder):
    assert main([*TRAIN.split(), "--out", "alone"]) == 0
    ours, alone = (np.load(f"{name}/embeddings.npy") for name in (folder, "alone"))
    np.testing.assert_allclose(ours, alone, atol=1e-5)


@pytest.mark.slow
def test_two_processes_on_one_host(run_isolated):
    launch = f"GLOO_SOCKET_IFNAME=lo {TORCHRUN} --master-addr 127.0.0.1 --nproc-per-node 2"
    output = run_isolated(f"{launch} -m fastgssl {TRAIN} --out run")
    assert output.count("Trained dgi") == 1
    assert_equals_one_process("run")


@pytest.mark.slow
def test_two_hosts_without_a_shared_folder(run_isolated):
    def host(rank):
        return (
            f"ip address add 10.0.0.{rank + 1}/24 dev host{rank}; ip link set host{rank} up; "
            f"GLOO_SOCKET_IFNAME=host{rank} {TORCHRUN} --master-addr 10.0.0.1 --nnodes 2 "
            f"--node-rank {rank} -m fastgssl {TRAIN} --out run{rank}"
        )

    second = f"echo > made; read _ < linked; ip link set lo up; {host(1)}"
    run_isolated(
        f"""mkfifo made linked; {LINK}
        unshare --net sh -ec {shlex.quote(second)} &
        read _ < made; ip link set host1 netns $!; echo > linked
        {host(0)}
        wait $!"""
    )
    assert not Path("run1").exists()
    assert_equals_one_process("run0")
