"""Checks and measures the CUDA back end within one deadline. docs/gpu-check.md explains it."""

import argparse
import json
import os
import re
import signal
import sys
import tempfile
import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import selftests
import speeds
import trainings
from processes import Command
from results import Outcome, Results
from schedule import CORES, Failure, NotRun, Schedule, Stage, Work
from target import EMULATION, Target

_ROOT = Path(__file__).resolve().parents[2]
_FIRST_SECONDS, _OTHER_SECONDS = 480, 570
_CLOSING_SECONDS = 8  # Killing what still runs and removing its files must fit in the deadline.
_NAMED_FAILURES = 2  # The verdict names this many failures of each part.

_RACES = ("bench-182m", "bench-olmoe", "bench-469m")
_FIRST = ("kernels", "gradients", "quickstart", "bench-182m", "bench-olmoe")
_REST: dict[str, Callable[[Target], list[Stage]]] = {
    "ranks": selftests.ranks,
    "encoders": speeds.encoders,
    "variants": lambda target: speeds.Variants(target).stages(),
    "star-182m": trainings.star,
    "parity": trainings.parity,
    "sanitizer": selftests.sanitizer,
}
_PARTS = (*_FIRST, "bench-469m", *_REST)
_GROUPS = {"selftest": ("kernels", "gradients"), "rest": tuple(_REST)}


def plan(target: Target, parts: set[str]) -> list[Stage]:
    stages = selftests.kernels(target) if "kernels" in parts else []
    if "gradients" in parts:
        stages += selftests.gradients(target)
    if "quickstart" in parts:
        stages.append(Stage("quickstart", 20, {"training": partial(trainings.quickstart, target)}))
    # starmoe's own speeds come first, and compiling last, as it is the likeliest to run late.
    races = [speeds.Race(target, part.removeprefix("bench-")) for part in _RACES if part in parts]
    for turns in zip(*(race.stages() for race in races), strict=True):
        stages += turns
    for part, stages_of in _REST.items():
        stages += stages_of(target) if part in parts else []
    return stages


def _narrowed(stages: list[Stage], only: re.Pattern[str]) -> list[Stage]:
    narrowed = []
    for stage in stages:
        names = [name for name in stage.steps if only.search(f"{stage.part}: {name}")]
        if names:
            narrowed.append(replace(stage, steps={name: stage.steps[name] for name in names}))
    return narrowed


def _list_cases(target: Target, work: Work) -> str:
    quick = ["--quick"] if target.rehearsal else []
    listed = work.launcher(target.program)("selftest", "--list", *quick, "--json")
    target.families = json.loads(listed)["families"]
    if empty := [name for name, cases in target.families.items() if not cases]:
        raise Failure(f"there are no cases for {', '.join(empty)}")
    return f"{sum(map(len, target.families.values()))} in {len(target.families)} families"


def _find_gpus(target: Target, work: Work) -> str:
    query = ("--query-gpu=name,driver_version,memory.total,memory.used", "--format=csv,noheader")
    gpus = work.launcher("nvidia-smi")(*query).splitlines()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    target.gpus = len(visible.split(",") if visible else gpus)
    remark = f"{target.gpus} GPU: {gpus[0]} in use; torch {version('torch')}"
    work.results.findings["Host"] = remark
    return remark


def _find_emulation(target: Target, work: Work) -> str:
    probe = ["selftest", "--device", "cuda", "--only", target.families["elementwise"][0], "--json"]
    (ended,) = work.run(Command([target.program, *probe, "--ranks", "1"]))
    target.device = "cuda" if EMULATION in ended.output else "cpu"
    where = "the host emulation of CUDA" if target.device == "cuda" else "the CPU"
    work.results.findings["Rehearsal"] = (
        f"tiny shapes on {where}, with no torch.compile or sanitizer. It proves nothing about a GPU"
    )
    return where


def _preparation(target: Target) -> list[Stage]:
    find_device = _find_emulation if target.rehearsal else _find_gpus
    return [
        Stage("host", 10, {"cases": partial(_list_cases, target)}),
        Stage("host", 10, {"device": partial(find_device, target)}),
    ]


def verdict(results: Results, is_narrowed: bool) -> str:
    lines = ["== Verdict"]
    if any(outcome.part == "gradients" for outcome in results.outcomes):
        proof = [o for o in results.outcomes if o.part in ("host", *_GROUPS["selftest"])]
        answer = "yes, in the steps that were chosen" if is_narrowed else "yes"
        if not all(outcome.passed for outcome in proof):
            answer = "NOT SHOWN"
        lines.append(f"Are the gradients right, on the expected implementations? {answer}")
    lines += [f"{name}: {finding}" for name, finding in results.findings.items()]
    failures = [outcome for outcome in results.outcomes if not outcome.passed]
    for part in dict.fromkeys(outcome.part for outcome in failures):
        named = [outcome for outcome in failures if outcome.part == part][:_NAMED_FAILURES]
        lines += [textwrap.shorten(str(outcome), 300) for outcome in named]
    total = len(results.outcomes)
    if failures:
        lines.append(f"RED: {len(failures)} of {total} steps did not pass; see summary.txt")
    else:
        lines.append(f"GREEN: all {total} steps passed")
    return "\n".join(lines)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu_check", description=__doc__)
    names = ", ".join([*_PARTS, *_GROUPS])
    bundled = _ROOT / "starmoe"
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="the folder for the results")
    add("words", nargs="*", metavar="PART|KEY=VALUE", help=f"the parts are {names}")
    add("--rehearse", action="store_true", help="take the same steps with tiny shapes and no GPU")
    add("--only", type=_pattern, default="", metavar="REGEX", help="picks steps by 'PART: STEP'")
    add("--text", type=Path, metavar="FILE", help="what star-182m trains on; default: bundled text")
    add("--deadline", type=float, metavar="SECONDS", help="default: 480, or 570 with parts named")
    add("--starmoe", type=Path, default=bundled if bundled.exists() else _ROOT / "build/starmoe")
    options = parser.parse_intermixed_args()

    options.overrides = [word for word in options.words if "=" in word]
    named = [word for word in options.words if "=" not in word]
    options.parts = {part for word in named or _FIRST for part in _GROUPS.get(word, [word])}
    if unknown := options.parts - set(_PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}; the parts are {names}")
    if str(options.out) in (*_PARTS, *_GROUPS) or "=" in options.out.name:
        parser.error("the folder for the results comes first")
    if any(setting.startswith(("device=", "precision=", "cuda=")) for setting in options.overrides):
        parser.error("the check picks device and precision; write other keys as cuda.KEY=VALUE")
    if options.text and not options.text.exists():
        parser.error(f"{options.text} does not exist")
    options.stretch = options.deadline is not None
    if options.deadline is None:
        options.deadline = _OTHER_SECONDS if named else _FIRST_SECONDS
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(str(error))
    return options


def main() -> int:
    options = _options()
    results = Results(options.out)
    schedule = Schedule(results, options.deadline - _CLOSING_SECONDS, options.stretch)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: schedule.interrupted.set())
    os.environ.setdefault("OMP_NUM_THREADS", str(CORES))
    # Every step has a folder of its own, from which a relative path would find nothing.
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        os.environ["LD_LIBRARY_PATH"] = ":".join(map(os.path.abspath, libraries.split(":")))
    if options.overrides:
        results.findings["Overrides"] = " ".join(options.overrides)
    with tempfile.TemporaryDirectory() as scratch:
        text = options.text.absolute() if options.text else None
        program = options.starmoe.absolute()
        target = Target(program, options.rehearse, options.overrides, text, Path(scratch))
        schedule.run(_preparation(target))
        stages = _narrowed(plan(target, options.parts), options.only)
        if not stages:
            results.conclude(Outcome("host", "plan", NotRun.status, 0, "no step was chosen"))
        schedule.run(stages)
        results.say(verdict(results, is_narrowed=bool(options.only.pattern)))
    return int(not all(outcome.passed for outcome in results.outcomes))


if __name__ == "__main__":
    sys.exit(main())
