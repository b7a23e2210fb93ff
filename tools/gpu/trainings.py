"""The parts that run `starmoe train`: the quick start, STAR's 182M model and the parity tests."""

import math
import os
import re
import sys
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import tiny
from processes import Command
from program import Curves, Run
from schedule import CORES, Failure, Stage, Work
from target import Target

_PARITY_TESTS = Path(__file__).resolve().parents[2] / "tests" / "parity"

# The quick start's validation loss lies in this range on CPUs, whatever the seed.
_QUICKSTART_LOSSES = (4.52, 4.68)
_TINY_LOSSES = (2.0, 0.97 * math.log(320))  # A rehearsal only gets some way below a blind guess.

_STAR_STEPS = 250
_STAR_SETTINGS = [
    f"train={{steps: {_STAR_STEPS}, batch_size: 64, log_every: 10, eval_every: 0}}",
    "optimizer.warmup_steps=50",
    "checkpoint.every=0",
]
# The last logged loss may be at most this share of the first, which is that of step 10.
_STAR_FALL, _TINY_FALL = 0.75, 0.97


def _train(target: Target, recipe: str, settings: list[str]) -> Command:
    cut = tiny.TRAINING if target.rehearsal else []
    own = [*settings, *cut, "out=run", "data.cache=cache", "--ranks", "1"]
    return Command([target.program, "train", recipe, *target.overrides, *own])


def _check_announced_device(target: Target, messages: str) -> str:
    announced = re.search(r"^device: (.*); (fp32|bf16); ", messages, re.MULTILINE)
    if not announced:
        raise Failure("it did not say which device it took")
    target.check_device(announced[1])
    if target.device == "cuda" and announced[2] != "bf16":
        raise Failure(f"it trained in {announced[2]}, not bf16")
    return f"in {announced[2]} on {announced[1]}"


def quickstart(target: Target, work: Work) -> str:
    # The default looks for a driver, which the emulation lacks.
    settings = [f"device={target.device}"] if target.rehearsal else []
    command = _train(target, "quickstart", settings)
    ended = work.succeed(Command(command.arguments, {"OMP_NUM_THREADS": "2"}))
    where = _check_announced_device(target, ended.errors)
    losses = Run(work.folder / "run").curves()["valid_loss"]
    work.results.keep_figures(work.part, work.step, {"valid_loss": losses})
    loss = losses[max(losses)]
    least, most = _TINY_LOSSES if target.rehearsal else _QUICKSTART_LOSSES
    if not least <= loss <= most:
        raise Failure(f"the validation loss is {loss:.3f}, not from {least:.2f} to {most:.2f}")
    remark = work.results.findings["Quick start"] = f"validation loss {loss:.3f}, {where}"
    return remark


def _star(target: Target, work: Work) -> str:
    run = Run(work.folder / "run")
    last_step = 10 if target.rehearsal else _STAR_STEPS
    curves: Curves = {"loss": {}}

    # The run is cut off once its last step is logged, to spare the wait for 9 GB of checkpoint.
    def has_trained() -> bool:
        with suppress(FileNotFoundError, ValueError):  # A line may be half written.
            curves.update(run.curves())
        return last_step in curves["loss"]

    text = str(target.text or "bundled:fortunes-train.jsonl").replace("'", "''")
    settings = [*_STAR_SETTINGS, f"device={target.device}", f"data.train=['{text}']"]
    try:
        (ended,) = work.run(_train(target, "star_182m", settings), enough=has_trained)
    finally:
        has_trained()
        work.results.keep_figures(work.part, work.step, curves)
    if ended.status or not has_trained():
        raise Failure(ended.complaint())
    where = _check_announced_device(target, ended.errors)
    first, *_, last = curves["loss"].values()
    remark = f"the loss went from {first:.2f} to {last:.2f} by step {last_step}, {where}"
    if not last <= first * (_TINY_FALL if target.rehearsal else _STAR_FALL):
        raise Failure(f"it learned too little: {remark}")
    work.results.findings["star_182m"] = remark
    return remark


def star(target: Target) -> list[Stage]:
    return [Stage("star-182m", 85, {"training": partial(_star, target)})]


def _parity(target: Target, work: Work) -> str:
    """PyTorch stays on the CPU here, in true fp32."""
    chosen = "not two_ranks and not two_oracles and not speed_peer"
    files = ["test_routers.py", "test_mixtral.py"]
    options = ["--numprocesses", str(max(1, CORES * 3 // 4))] if find_spec("xdist") else []
    if target.rehearsal:
        chosen, files, options = "test_every_gradient and false-star_m3_top1", files[:1], []
    options += ["--quiet", "-p", "no:cacheprovider", "--basetemp=runs", "--junit-xml=tests.xml"]
    options += [f"--starmoe={target.program}", f"--device={target.device}", "-k", chosen]
    tests = [_PARITY_TESTS / name for name in files]
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    environment = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": first_gpu}
    work.succeed(Command([sys.executable, "-m", "pytest", *tests, *options], environment))
    suite = ElementTree.parse(work.folder / "tests.xml").getroot()[0].attrib
    if int(suite["skipped"]):
        raise Failure(f"{suite['skipped']} tests were skipped")
    return f"{suite['tests']} tests"


def parity(target: Target) -> list[Stage]:
    return [Stage("parity", 80, {"routers and Mixtral": partial(_parity, target)})]
