"""The parts that run `starmoe selftest`: kernels, gradients, ranks and the sanitizer."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tiny
from processes import Command, Ended
from schedule import CORES, Failure, Stage, Step, TimedOut, Work
from target import Target

# These groups of cases train a model, so they wait until it is known which fast paths can be used.
_MODEL_FAMILIES = ("gradients", "training")
_SWITCH_OF_FAMILY = {"grouped_gemm": "cuda.cutlass", "attention": "cuda.cudnn"}
_NAMED_FAILURES = 3

# The CPU computes the other side, so there are few layers and sequences.
_TWO_SEQUENCES = "train={batch_size: 4, micro_batch_size: 2}"
_LAYERS_AT_REAL_WIDTHS = {"bench_182m": 2, "bench_olmoe": 1}

# The mangled name of each of our kernels starts so. NVIDIA's would only cost time.
_SANITIZER_FLAGS = (
    "--kernel-name kns=_ZN7starmoe --target-processes all --launch-timeout 0 "
    "--report-api-errors no --print-limit 10 --error-exitcode 86"
)
_SANITIZER_PREFIX = "========="


class Broke(Failure):
    """A case crashed, threw, or gave a result that no tolerance could excuse."""


@dataclass(frozen=True)
class Selftest:
    """A step. It passes if every case does, on the right device and implementations."""

    target: Target
    family: str = ""
    recipe: str = ""
    only: str = ""
    overrides: Sequence[str] = ()
    ranks: int = 1
    quick: bool = False
    threads: int = CORES
    sanitizer: Sequence[str] = ()

    def __call__(self, work: Work) -> str:
        endings = work.run(*self._commands())
        report = _report_of(endings)
        work.results.keep_figures(work.part, work.step, report)
        self.target.check_device(report["device"])
        if report["ranks"] != self.ranks:
            raise Failure(f"{report['ranks']} of {self.ranks} ranks took part")
        if faults := self._faults(report) + _left_out(endings):
            more = f"; and {len(faults) - _NAMED_FAILURES} more" * (len(faults) > _NAMED_FAILURES)
            kind = Broke if None in report["worst"].values() else Failure  # JSON has no infinity.
            raise kind("; ".join(faults[:_NAMED_FAILURES]) + more)
        if any(ended.status != 0 for ended in endings):
            raise Failure(_complaints(endings))
        return f"{report['passed']} cases, worst error {max(report['worst'].values()):.2f} of 1"

    def _commands(self) -> list[Command]:
        target = self.target
        arguments = [*self.sanitizer, str(target.program), "selftest", "--device", target.device]
        if self.recipe:
            arguments += ["--recipe", self.recipe, *target.overrides, *self.overrides]
        else:
            arguments += ["--family", self.family, *target.device_overrides(), *self.overrides]
        arguments += ["--only", self.only] if self.only else []
        arguments += ["--quick"] if self.quick or target.rehearsal else []
        arguments += ["--ranks", str(self.ranks), "--json"]
        shared = {
            "OMP_NUM_THREADS": str(max(1, self.threads // self.ranks)),
            "OMP_WAIT_POLICY": "passive",
        }
        return [Command(arguments, shared | self._place(rank)) for rank in range(self.ranks)]

    def _place(self, rank: int) -> dict[str, str]:
        if self.ranks == 1:
            return {}
        place = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(self.ranks)}
        place["NCCL_DEBUG"] = "WARN"
        if self.target.gpus >= self.ranks:
            return place
        # NCCL takes two ranks on one GPU only if they seem to be on different hosts.
        apart = {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
        return place | apart

    def _cases(self) -> list[str]:
        """Returns the cases that must run, if this step checks a whole model."""
        if self.recipe:
            cases = ["Gradients_recipe_fp32", "Gradients_recipe_bf16"]
        else:
            cases = self.target.families[self.family] if self.family in _MODEL_FAMILIES else []
        return [case for case in cases if self.only in case]

    def _faults(self, report: dict[str, Any]) -> list[str]:
        faults = [f"{case}: {detail}" for case, detail in report["failures"].items()]
        cases, count = self._cases(), report["passed"] + report["failed"]
        if count < max(1, len(cases)):
            faults.append(f"only {count} cases ran")
        for case in cases:
            if case.startswith("Gradients_") and case.endswith("_bf16"):
                ran = report["implementations"].get(case, {})
                fallbacks = self.target.fallbacks(ran, family=case.split("_")[1])
                faults += [f"{case}: {fallback}" for fallback in fallbacks]
        return faults


def _left_out(endings: list[Ended]) -> list[str]:
    """A grouped kernel that fails its trial only causes a warning, as another takes its place."""
    lines = [line for ended in endings for line in ended.output.splitlines()]
    return [line for line in lines if "grouped kernels are left out" in line]


def _complaints(endings: list[Ended]) -> str:
    if len(endings) == 1:
        lines = endings[0].output.splitlines()
        findings = [x.strip("= ") for x in lines if x.startswith(_SANITIZER_PREFIX)][1:]
        return "; ".join([*findings[:2], *findings[-1:]]) or endings[0].complaint()
    failed = [(rank, ended) for rank, ended in enumerate(endings) if ended.status != 0]
    return "; ".join(f"rank {rank}: {ended.complaint()}" for rank, ended in failed)


def _report_of(endings: list[Ended]) -> dict[str, Any]:
    """The sanitizer and NCCL write to the same stream, before and after the report."""
    output = endings[0].output
    if start := re.search(r"^\{", output, re.MULTILINE):
        with suppress(json.JSONDecodeError):
            report: dict[str, Any] = json.JSONDecoder().raw_decode(output[start.start() :])[0]
            return report
    raise Broke(f"there is no report: {_complaints(endings)}")


def _kernel_families(target: Target) -> list[str]:
    return [name for name in target.families if name not in (*_MODEL_FAMILIES, "collectives")]


def _switch_off_if_broken(step: Selftest, switch: str, work: Work) -> str:
    """A missed tolerance leaves the fast path on: the later steps exist to prove and time it."""
    try:
        return step(work)
    except (Broke, TimedOut) as failure:
        if not step.target.is_on(switch):
            raise
        step.target.overrides.append(f"{switch}=false")
        work.results.findings[f"{step.family} failed"] = (
            f"the later steps ran with {switch}=false. Give that to the next command too"
        )
        raise type(failure)(f"{failure}; going on with {switch}=false") from None


def kernels(target: Target) -> list[Stage]:
    steps: dict[str, Step] = {}
    for family in _kernel_families(target):
        only = tiny.KERNEL_CASES.get(family, "bf16") if target.rehearsal else ""
        steps[family] = step = Selftest(target, family, only=only, threads=CORES // 4)
        if switch := _SWITCH_OF_FAMILY.get(family):
            steps[family] = partial(_switch_off_if_broken, step, switch)
    return [Stage("kernels", 45, steps)]


def _models(target: Target, family: str) -> Selftest:
    return Selftest(target, family, only="bf16" if target.rehearsal else "", threads=2)


def gradients(target: Target) -> list[Stage]:
    steps: dict[str, Step] = {}
    for recipe, layers in _LAYERS_AT_REAL_WIDTHS.items():
        cut = tiny.DECODER if target.rehearsal else [f"model.layers={layers}", _TWO_SEQUENCES]
        steps[recipe] = Selftest(target, recipe=recipe, overrides=cut)
    steps |= {family: _models(target, family) for family in _MODEL_FAMILIES}
    return [Stage("gradients", 55, steps)]


def with_graphs(target: Target) -> Stage:
    """Pinning the routes ends the gradient cases' forward graph, so training covers that pass."""
    steps: dict[str, Step] = {
        f"{family} with graphs": replace(_models(target, family), overrides=["cuda.graphs=true"])
        for family in _MODEL_FAMILIES
    }
    return Stage("variants", 22, steps)


def ranks(target: Target) -> list[Stage]:
    """The pairs take turns, since NCCL's kernels spin on the GPU while they wait."""
    steps = {"collectives": Selftest(target, "collectives", ranks=2)}
    cut = tiny.DECODER if target.rehearsal else ["model.layers=2", _TWO_SEQUENCES]
    for count in (1, 2):
        layout = [*cut, f"parallel.expert_ranks={count}"]
        steps[f"expert_ranks={count}"] = Selftest(
            target, recipe="bench_small", overrides=layout, ranks=2
        )
    steps |= {family: replace(_models(target, family), ranks=2) for family in _MODEL_FAMILIES}
    return [Stage("ranks", 20, {name: step}) for name, step in steps.items()]


def sanitizer(target: Target) -> list[Stage]:
    if target.rehearsal:
        step = Selftest(target, "norm", only="bf16")
        return [Stage("sanitizer", 90, {"norm, but without the sanitizer": step})]
    program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    steps: dict[str, Step] = {}
    for tool in ("memcheck", "racecheck", "synccheck"):
        prefix = [program, "--tool", tool, *_SANITIZER_FLAGS.split()]
        for family in _kernel_families(target):
            steps[f"{tool} of {family}"] = Selftest(
                target, family, quick=True, threads=1, sanitizer=prefix
            )
    return [Stage("sanitizer", 90, steps)]
