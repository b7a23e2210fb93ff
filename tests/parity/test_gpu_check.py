"""tools/gpu_check, rehearsed on the host emulation: green when all is well, and red for the right
reason under each planted fault.
"""

import json
import os
import re
import runpy
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

GPU_CHECK = Path(__file__).resolve().parents[2] / "tools" / "gpu_check"


@dataclass(frozen=True)
class Visit:
    folder: Path
    steps: dict[str, str]  # Maps each "part: step" to its status and its remark in the summary.
    verdict: str

    def not_passed(self):
        return {name for name, line in self.steps.items() if not line.startswith("passed")}

    def figures(self, part, step):
        lines = (self.folder / "figures.jsonl").read_text().splitlines()
        (found,) = (x for x in map(json.loads, lines) if (x["part"], x["step"]) == (part, step))
        return found


@pytest.fixture
def rehearse(starmoe, tmp_path):
    emulation = starmoe.path.parent / "cuda_host"
    if not (emulation / "libstarmoe_cuda.so").exists():
        pytest.skip("no CUDA toolkit")

    def run(*arguments, fault="", prelude=""):
        """`prelude` is shell code that runs before the program, and may change its arguments."""
        program, out = tmp_path / "starmoe", tmp_path / "out"
        program.write_text(f'#!/bin/sh\n{prelude}\nexec "{starmoe.path}" "$@"\n')
        program.chmod(0o755)
        environment = {
            "PYTHON": sys.executable,
            "LD_LIBRARY_PATH": str(emulation),
            "STARMOE_PLANTED_FAULT": fault,
            "OMP_NUM_THREADS": "1",
        }
        ended = subprocess.run(
            [GPU_CHECK, "--rehearse", out, *arguments, "--starmoe", program],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        print(ended.stdout, ended.stderr)
        assert (out / "summary.txt").read_text() == ended.stdout
        summary, _, verdict = ended.stdout.partition("== Verdict\n")
        lines = re.findall(r"^([\w ]+): (.*?) \(\d+ s\)(.*)$", summary, re.MULTILINE)
        visit = Visit(out, {name: status + detail for status, name, detail in lines}, verdict)
        red = bool(visit.not_passed())
        assert ended.returncode == red
        assert verdict.splitlines()[-1].startswith("RED" if red else "GREEN")
        assert re.search("host emulation.*proves nothing about a GPU", verdict)
        return visit

    return run


def adding(command, setting):
    return f'[ "$1" != {command} ] || set -- "$@" {setting}'


def test_the_first_command_is_green(rehearse, starmoe):
    visit = rehearse()
    assert not visit.not_passed()
    families = json.loads(starmoe("selftest", "--list", "--json"))["families"]
    assert {name.split(": ")[1] for name in visit.steps} >= families.keys()
    assert "Are the gradients right, on the expected implementations? yes" in visit.verdict
    for shape in ("182m", "olmoe"):
        assert re.search(f"bench_{shape}: .* times as fast as PyTorch eager", visit.verdict)
        assert visit.figures("gradients", f"bench_{shape}")["passed"] == 2
    assert re.search("Quick start: .* in bf16 on CUDA device", visit.verdict)
    assert re.search("GroupedGemm .* bf16  CUTLASS", (visit.folder / "profile.txt").read_text())
    assert len(list(visit.folder.iterdir())) == 4


def test_the_ranks_and_encoders_are_green(rehearse):
    visit = rehearse("ranks", "encoders", "--only=expert_ranks=1|encoders")
    assert not visit.not_passed()
    assert {"ranks: expert_ranks=1", "encoders: bert", "encoders: vit"} <= visit.steps.keys()


@pytest.mark.long
def test_the_second_command_is_green(rehearse):
    visit = rehearse("rest")
    assert not visit.not_passed()
    parts = {name.split(": ")[0] for name in visit.steps}
    assert parts == {"host", "ranks", "encoders", "variants", "star-182m", "parity", "sanitizer"}
    for count in (1, 2):
        assert visit.figures("ranks", f"expert_ranks={count}")["ranks"] == 2


@pytest.mark.parametrize("harm", ["zeroed", "negated", "overwritten"])
def test_wrong_expert_gradients(rehearse, harm):
    visit = rehearse("gradients", "--only=bench_182m", fault=f"{harm}_gradients")
    reason = "FAILED: Gradients_recipe_bf16: the gradient of layers.0.moe.experts."
    assert visit.steps["gradients: bench_182m"].startswith(reason)
    assert "Are the gradients right, on the expected implementations? NOT SHOWN" in visit.verdict


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("lost_rank", r"Gradients_recipe_bf16: rank \d: the gradient of \w+"),
        ("dead_rank", "there is no report: .*rank 1: it exited with status 1"),
    ],
    ids=["lost", "dead"],
)
def test_a_missing_rank(rehearse, fault, reason):
    visit = rehearse("ranks", "--only=expert_ranks=1", fault=fault)
    assert re.match(f"FAILED: {reason}", visit.steps["ranks: expert_ranks=1"])


def test_a_second_rank_that_fails_at_its_exit(rehearse, starmoe):
    prelude = f'[ "$RANK" != 1 ] || {{ "{starmoe.path}" "$@"; exit 3; }}'
    visit = rehearse("ranks", "--only=expert_ranks=1", prelude=prelude)
    assert visit.steps["ranks: expert_ranks=1"] == "FAILED: rank 1: it exited with status 3"


def test_ranks_that_each_run_alone(rehearse):
    alone = "unset RANK WORLD_SIZE; set -- selftest --device cuda --only Tril --json"
    prelude = f'[ -z "$RANK" ] || {{ {alone}; }}'
    visit = rehearse("ranks", "--only=expert_ranks=1", prelude=prelude)
    assert visit.steps["ranks: expert_ranks=1"] == "FAILED: 1 of 2 ranks took part"


@pytest.mark.parametrize(
    ("switch", "reason"),
    [
        ("cutlass", "GroupedOuterProduct ran as cuBLASLt, not CUTLASS"),
        ("cudnn", "AttentionBackward ran as plain, not cuDNN"),
    ],
    ids=["cutlass", "cudnn"],
)
def test_a_silent_fallback(rehearse, switch, reason):
    prelude = "\n".join(adding(name, f"cuda.{switch}=false") for name in ("selftest", "bench"))
    visit = rehearse("--only=bench_182m|182m: starmoe", prelude=prelude)
    assert visit.not_passed() == {"gradients: bench_182m", "bench-182m: starmoe"}
    for name in visit.not_passed():
        assert reason in visit.steps[name]
    assert "Speed of bench_182m: starmoe" in visit.verdict


def test_a_fallback_on_the_second_rank_alone(rehearse):
    prelude = '[ "$RANK" != 1 ] || set -- "$@" cuda.cutlass=false'
    visit = rehearse("ranks", "--only=ranks: gradients", prelude=prelude)
    assert "ran as CUTLASS and cuBLASLt, not CUTLASS" in visit.steps["ranks: gradients"]


def test_a_differing_loss(rehearse):
    visit = rehearse("bench-182m", prelude=adding("bench", "optimizer.lr=0.01"))
    assert visit.not_passed() == {"bench-182m: PyTorch eager"}
    assert "differ from starmoe's: the loss of step 2" in visit.steps["bench-182m: PyTorch eager"]


def test_a_crash_in_cutlass_hides_no_later_step(rehearse):
    visit = rehearse("--only=grouped_gemm|bench_182m|182m: starmoe", fault="cutlass_crash")
    assert visit.not_passed() == {"kernels: grouped_gemm"}
    reason = r"FAILED: .*\(Aborted\).*going on with cuda.cutlass=false"
    assert re.match(reason, visit.steps["kernels: grouped_gemm"])
    assert visit.steps["gradients: bench_182m"].startswith("passed")
    assert "Speed of bench_182m: starmoe" in visit.verdict
    assert "NOT SHOWN" in visit.verdict


def test_a_missed_tolerance_switches_nothing_off(rehearse):
    visit = rehearse("--only=grouped_gemm", fault="negated_gradients")
    assert visit.not_passed() == {"kernels: grouped_gemm"}
    assert "cuda.cutlass=false" not in visit.verdict


def test_only_a_given_deadline_stretches_the_budgets(monkeypatch):
    monkeypatch.syspath_prepend(GPU_CHECK.with_name("gpu"))
    time_limit = runpy.run_module("schedule")["time_limit"]
    for stretch, most in ((False, 40), (True, 100)):
        limits = [time_limit(20, 80, left, stretch) for left in (50, 110, 150, 500)]
        assert limits == [10, 30, 40, most]


def test_a_hang_is_cut_off_with_its_children(rehearse, tmp_path):
    child = tmp_path / "child"
    hang = f'case "$*" in *"--family attention"*) sleep 600 & echo $! >"{child}"; wait;; esac'
    began = time.monotonic()
    visit = rehearse("--only=attention|bench_182m", "--deadline=24", prelude=hang)
    assert time.monotonic() - began < 24
    assert re.match("TIMED OUT: .*with cuda.cudnn=false", visit.steps["kernels: attention"])
    assert visit.steps["gradients: bench_182m"].startswith("passed")
    state = Path("/proc", child.read_text().strip(), "stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def test_steps_that_cannot_run_are_failures(rehearse):
    visit = rehearse("bench-olmoe", prelude='[ "$1" != bench ] || exit 3')
    assert visit.steps["bench-olmoe: starmoe"] == "FAILED: it exited with status 3"
    assert visit.steps["bench-olmoe: PyTorch eager"].startswith("NOT RUN")


@pytest.mark.parametrize(
    "arguments", [[], ["ranks"], ["out", "rank"], ["out", "device=cpu"], ["out", "--text=absent"]]
)
def test_a_wrong_command_line_starts_nothing(arguments, tmp_path):
    environment = os.environ | {"PYTHON": sys.executable}
    ended = subprocess.run(
        [GPU_CHECK, *arguments], cwd=tmp_path, env=environment, capture_output=True, check=False
    )
    assert ended.returncode == 2
    assert b"usage: gpu_check" in ended.stderr
    assert not list(tmp_path.iterdir())
