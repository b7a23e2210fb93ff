"""The parts that are timed. Each step has a stage, and so the GPU, to itself."""

import json
import statistics
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import tiny
from contest import BF16_PEER, Measurement, Task
from losses import LOSS_TOLERANCES, difference, largest_gap
from schedule import Failure, NotRun, Stage, Step, Work
from selftests import with_graphs
from target import Target
from turns import Timing, check_shape, make_task, peer_turn, starmoe_turn, weights_of
from variants import variants_of

_STEADY = Timing(warmup=3, steps=10, seconds=30)  # Clocks sink once the GPU is hot.
_BRIEF = Timing(warmup=3, steps=10, seconds=5)
_REHEARSED = Timing(warmup=1, steps=2, seconds=0.05)

# The seconds for starmoe, for the eager peer and for the compiled one.
_BUDGETS = {"182m": (50, 20, 80), "olmoe": (60, 25, 80), "469m": (75, 35, 90)}

# Whether each variant computes the same function as the plain recipe.
_VARIANTS = {"graphs": True, "cublas": True, "composed": True, "star": False, "skewed": False}


def _rate(tokens: float, step_seconds: list[float]) -> float:
    return tokens / statistics.median(step_seconds)


def _speed(tokens: float, step_seconds: list[float]) -> str:
    return f"{_rate(tokens, step_seconds):,.0f} tokens/s over {sum(step_seconds):.0f} s"


def _keep(work: Work, report: dict[str, Any]) -> str:
    """Puts a report of `starmoe bench` on disk, and returns its speed."""
    work.results.keep_figures(work.part, work.step, report)
    work.results.keep_profile(f"{work.part}: {work.step}", report)
    speed = _speed(report["tokens_per_step"], report["step_seconds"])
    return f"{speed}, {report['flops_per_second'] / 1e12:.0f} TFLOP/s"


def _check_implementations(target: Target, report: dict[str, Any], family: str = "decoder") -> None:
    target.check_device(report["device"])
    ran = {
        op["name"]: sorted({shape["implementation"] for shape in op["shapes"]} - {""})
        for op in report["ops"]
    }
    if fallbacks := target.fallbacks(ran, family):
        raise Failure("; ".join(fallbacks))


def _check_losses(losses: list[float], expected: list[float], whose: str) -> str:
    if fault := difference(losses, expected, LOSS_TOLERANCES["bf16"]):
        raise Failure(f"the losses differ from {whose}: {fault}")
    return f"losses within {largest_gap(losses, expected):.1e} of {whose}"


class Race:
    """starmoe and PyTorch on one shape, from the same weights on the same batches."""

    def __init__(self, target: Target, shape: str) -> None:
        self.target, self.shape = target, shape
        self.task: Task | None = None
        self.turns: dict[str, Measurement] = {}

    def stages(self) -> list[Stage]:
        """Returns stages for starmoe, the eager peer and, except in a rehearsal, the compiled."""
        steps: dict[str, Step] = {"starmoe": self._ours, "PyTorch eager": self._peer}
        if not self.target.rehearsal:
            steps["PyTorch compiled"] = partial(self._peer, compiled=True)
        return [
            Stage(f"bench-{self.shape}", budget, {name: step})
            for (name, step), budget in zip(steps.items(), _BUDGETS[self.shape], strict=False)
        ]

    def _ours(self, work: Work) -> str:
        target, starmoe = self.target, work.launcher(self.target.program)
        overrides = target.overrides + (tiny.DECODER if target.rehearsal else [])
        recipe = check_shape(starmoe, self.shape, target.device, overrides)["recipe"]
        folder = target.scratch / self.shape
        folder.mkdir()
        self.task = make_task(
            recipe, overrides, _REHEARSED if target.rehearsal else _STEADY, folder
        )
        turn = starmoe_turn(starmoe, "bf16", self.task, save_weights=True)
        self._enter(work, self.task, turn)
        speed = _keep(work, turn.report)
        _check_implementations(target, turn.report)
        return speed

    def _peer(self, work: Work, compiled: bool = False) -> str:
        task = self.task
        if task is None or not weights_of(task).exists():
            raise NotRun("starmoe left no weights to start from")
        if self.target.rehearsal:
            task = replace(task, training=replace(task.training, device="cpu"))
        elif not compiled:  # This figure is only for when compiling fails.
            task = replace(task, seconds=_BRIEF.seconds)
        contender = replace(BF16_PEER, compiled=compiled)
        turn = peer_turn(work.launcher(sys.executable), contender, task)
        self._enter(work, task, turn)
        work.results.keep_figures(work.part, work.step, vars(turn))
        if "starmoe" not in self.turns:
            raise Failure("starmoe left no losses to compare")
        agreement = _check_losses(turn.losses, self.turns["starmoe"].losses, "starmoe's")
        return f"{_speed(task.tokens, turn.step_seconds)}; {agreement}"

    def _enter(self, work: Work, task: Task, turn: Measurement) -> None:
        self.turns[work.step] = turn
        words = [f"{name} {_speed(task.tokens, t.step_seconds)}" for name, t in self.turns.items()]
        rates = {name: _rate(task.tokens, t.step_seconds) for name, t in self.turns.items()}
        if (ours := rates.pop("starmoe", None)) and rates:
            best = max(rates, key=rates.__getitem__)
            words.append(f"starmoe is {ours / rates[best]:.2f} times as fast as {best}")
        work.results.findings[f"Speed of bench_{self.shape}"] = "; ".join(words)


def _bench(target: Target, work: Work, recipe: str, overrides: list[str]) -> dict[str, Any]:
    flags = (_REHEARSED if target.rehearsal else _BRIEF).flags()
    settings = (*target.overrides, f"device={target.device}", "precision=bf16", *overrides)
    starmoe = work.launcher(target.program)
    report: dict[str, Any] = json.loads(starmoe("bench", recipe, *settings, *flags, "--json"))
    return report


def _encoder(target: Target, work: Work) -> str:
    cut = tiny.ENCODERS[work.step] if target.rehearsal else []
    report = _bench(target, work, f"bench_{work.step}", cut)
    speed = work.results.findings[f"Speed of bench_{work.step}"] = _keep(work, report)
    _check_implementations(target, report, work.step)
    return speed


def encoders(target: Target) -> list[Stage]:
    return [Stage("encoders", 20, {name: partial(_encoder, target)}) for name in tiny.ENCODERS]


class Variants:
    """Changes to the 182M shape, each against one run of the plain recipe."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.cut = tiny.DECODER if target.rehearsal else []
        self.plain: dict[str, Any] = {}

    def stages(self) -> list[Stage]:
        timings = [Stage("variants", 22, {name: self._time}) for name in ("plain", *_VARIANTS)]
        return [with_graphs(self.target), *timings]

    def _time(self, work: Work) -> str:
        target, name = self.target, work.step
        starmoe = work.launcher(target.program)
        recipe = check_shape(starmoe, "182m", target.device, target.overrides + self.cut)["recipe"]
        change = [] if name == "plain" else variants_of(recipe)[name]
        report = _bench(target, work, "bench_182m", self.cut + change)
        remarks = [_keep(work, report)]
        if name == "plain":
            self.plain = report
        elif not self.plain:
            raise Failure(f"the plain recipe left nothing to compare with {remarks[0]}")
        else:
            ratio = report["tokens_per_second"] / self.plain["tokens_per_second"]
            remarks.append(f"{ratio:.3f} times as fast as the plain recipe")
        work.results.findings[f"Variant {name}"] = "; ".join(remarks)
        _check_implementations(replace(target, overrides=target.overrides + change), report)
        if _VARIANTS.get(name):
            remarks.append(_check_losses(report["losses"], self.plain["losses"], "the plain ones"))
        return "; ".join(remarks)
