"""Ranks that other programs start train as PyTorch's one process does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from checks import assert_same_curves, random_corpus
from program import Run, write_recipe
from recipe import Model, Moe, Optimizer, Router, Training
from torch_moe import LlamaMoe
from torch_train import train

_MODEL = Model(
    2, 32, 4, 2, 8, vocab_size=101, moe=Moe(4, 2, 24, router=Router("star", gha_rate=0.01))
)
_TRAINING = Training(4, 16, 8, 8, 2, Optimizer())
_ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def launch(starmoe, tmp_path):
    """Runs the launcher's words followed by `starmoe train ...`, and compares the run."""
    corpus = random_corpus(tmp_path, _MODEL.vocab_size, _TRAINING)
    start = starmoe.initialize(tmp_path / "start", _MODEL, _TRAINING, corpus)
    recipe = write_recipe(
        tmp_path / "run", _MODEL.recipe() | {"init_from": start}, _TRAINING, corpus
    )
    settings = [recipe, "parallel={expert_ranks: 2, timeout_seconds: 60}"]

    def run(*launcher, command=("train",), **environment):
        result = subprocess.run(
            [*launcher, starmoe.path, *command, *settings],
            capture_output=True, text=True, cwd=tmp_path, env=os.environ | environment,
            timeout=300, check=False,
        )  # fmt: skip
        assert result.returncode == 0, result.stderr
        assert "ranks: 2 of" in result.stderr
        expected = train(LlamaMoe(_MODEL, start), _TRAINING, corpus)
        assert_same_curves(Run(tmp_path / "run").curves(), expected)
        return result

    return run


def test_torchrun(launch):
    launch(
        sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1",
        "--nproc-per-node=2", "--no-python",
    )  # fmt: skip


def test_open_mpi(launch):
    launch("mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "localhost:2", "-n", "2")


# Each rank has a network namespace of its own, and a virtual cable joins the two. Neither can reach
# the other's loopback, or anything else.
_TWO_MACHINES = """
set -eu
ip link set lo up
unshare --net sleep 300 &
far=$!
trap 'kill $far' EXIT
until [ "$(readlink /proc/$far/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
there="nsenter --target $far --net"
ip link add name near type veth peer name far netns $far
ip address add 192.0.2.1/24 dev near
ip link set near up
$there sh -ec 'ip link set lo up; ip address add 192.0.2.2/24 dev far; ip link set far up'
until ip link show near | grep -q 'state UP' && $there ip link show far | grep -q 'state UP'; do
  sleep 0.01
done
export WORLD_SIZE=2 LOCAL_RANK=0
RANK=1 GLOO_SOCKET_IFNAME=${LISTED:+far,lo} $there "$@" &
RANK=0 GLOO_SOCKET_IFNAME=${LISTED:+near,lo} "$@"
wait $!
"""


@pytest.mark.parametrize(
    "variables", [{}, {"MASTER_ADDR": "192.0.2.1", "MASTER_PORT": "29500"}, {"LISTED": "1"}]
)
def test_two_network_namespaces(launch, variables):
    alone = ["unshare", "--map-root-user", "--net"]
    cable = ["ip", "link", "add", "name", "near", "type", "veth", "peer", "name", "far"]
    assert shutil.which("ip"), "tools/setup full installs iproute2"
    if subprocess.run([*alone, *cable], capture_output=True, check=False).returncode != 0:
        pytest.skip("this machine allows no network namespaces, or no virtual cable")
    launch(*alone, "sh", "-c", _TWO_MACHINES, "sh", **variables)


# Stand-ins: the first job is out of time after one step, and requeueing runs the script again.
_SRUN = """#!/bin/sh
export SLURM_STEP_ID=0 SLURM_NTASKS=2
set -- "$@" train.time_limit_minutes=${LIMIT:-1e-9}
SLURM_PROCID=1 "$@" &
SLURM_PROCID=0 "$@"
first=$?
wait $!
second=$?
exit $((first > second ? first : second))
"""
_SCONTROL = """#!/bin/sh
[ "$*" = "requeue 7" ] && LIMIT=0 exec sh requeued
"""
_SBATCH = """#!/bin/sh
printf "'%s' " "$@" >requeued
exec "$@"
"""


def test_the_slurm_script_requeues_until_the_run_is_finished(launch, tmp_path):
    for name, text in {"srun": _SRUN, "scontrol": _SCONTROL, "sbatch": _SBATCH}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    script, path = _ROOT / "tools/slurm/train.sbatch", f"{tmp_path}:{os.environ['PATH']}"
    result = launch(tmp_path / "sbatch", script, command=(), PATH=path, SLURM_JOB_ID="7")
    assert "from step 1" in result.stderr
