"""Measures the training speed and peak memory of starmoe and of its PyTorch peers, each in its own
process, from the same weights on the same batches of real text. Prints a Markdown table.
"""

# A child's peak memory starts from its parent's, so this process stays small: it imports no
# PyTorch, and tokenizes in another.

import argparse
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from contest import PEER_ENVIRONMENT, Contender, Task, contenders
from program import DEFAULT_PROGRAM, Program, Run, write_recipe
from recipe import Model, Moe, Optimizer, Router, Training
from tokens import make_corpus

_BATCH_SIZE, _SEQ_LEN = 8, 256


@dataclass(frozen=True)
class Measurement:
    quartiles: list[float]  # Of the steps' tokens per second.
    peak_mib: float
    last_loss: float

    @property
    def rate(self) -> float:
        return self.quartiles[1]


def _peak_mib(command: list[str | Path], environment: dict[str, str]) -> float:
    """Runs the command to its end, and returns its peak resident memory."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != 0:
            log.seek(0)
            raise RuntimeError(f"exit status {child.returncode}\n{log.read()[-2000:]}")
    return usage.ru_maxrss / 1024


def measure(starmoe: Path, contender: Contender, task: Task, out: Path, warmup: int) -> Measurement:
    if contender.framework == "starmoe":
        model = task.model.recipe() | {"init_from": task.start}
        recipe = write_recipe(out, model, task.training_for(contender), task.corpus)
        peak = _peak_mib([starmoe, "train", recipe], {})
        curves = Run(out).curves()
    else:
        job = out.with_suffix(".job")
        job.write_bytes(pickle.dumps((contender, task)))
        peer = Path(__file__).with_name("peer.py")
        peak = _peak_mib([sys.executable, peer, job, out], PEER_ENVIRONMENT)
        curves = pickle.loads(out.read_bytes())
    rates = [rate for step, rate in curves["tokens_per_second"].items() if step > warmup]
    quartiles = statistics.quantiles(rates, n=4, method="inclusive")
    return Measurement(quartiles, peak, curves["loss"][task.training.steps])


def report(entrants: list[Contender], results: dict[Contender, Measurement]) -> None:
    print("| Contender | Tokens/s, median | Quartiles | Peak host memory, MiB | Last loss |")
    print("|---|--:|--:|--:|--:|")
    for contender in entrants:
        if result := results.get(contender):
            low, median, high = result.quartiles
            print(
                f"| {contender.name} | {median:,.0f} | {low:,.0f} to {high:,.0f} "
                f"| {result.peak_mib:,.0f} | {result.last_loss:.3f} |"
            )
        else:
            print(f"| {contender.name} | failed | | | |")
    print("\nThe peak memory of a compiled contender includes its compilation.\n")
    peers = [contender for contender in results if contender.framework != "starmoe"]
    for ours in (contender for contender in results if contender.framework == "starmoe"):
        alike = [peer for peer in peers if peer.precision == ours.precision]
        for rivals, kind in ((alike, f"{ours.precision} peer"), (peers, "peer")):
            if rivals:
                best = max(rivals, key=lambda peer: results[peer].rate)
                ratio = results[ours].rate / results[best].rate
                print(f"- {ours.name}: {ratio:.2f} times the fastest {kind} ({best.name})")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True, help=".txt or .jsonl, maybe gzipped")
    parser.add_argument("--starmoe", type=Path, default=DEFAULT_PROGRAM)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--router", choices=["linear", "star"], default="linear")
    parser.add_argument("--steps", type=int, default=30, help="steps that are timed")
    parser.add_argument("--warmup", type=int, default=10, help="steps before those")
    parser.add_argument("--only", default="", help="a regular expression for contenders' names")
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    return options


def _prepare(options: argparse.Namespace, folder: Path) -> Task:
    model = Model(moe=Moe(router=Router(options.router, normalize_weights=True)))
    steps = options.warmup + options.steps
    optimizer = Optimizer(lr=3e-4, schedule="constant", warmup_steps=options.warmup)
    training = Training(
        steps, _SEQ_LEN, _BATCH_SIZE, _BATCH_SIZE, steps, optimizer, device=options.device
    )
    tokens = _BATCH_SIZE * _SEQ_LEN
    with ProcessPoolExecutor(1) as pool:
        corpus = pool.submit(
            make_corpus, options.text, folder, model.vocab_size, steps * tokens, tokens
        ).result()
    start = Program(options.starmoe).initialize(folder / "start", model, training, corpus)
    return Task(model, training, corpus, start)


def main() -> None:
    options = _options()
    entrants = [c for c in contenders(options.router) if re.search(options.only, c.name)]
    results = {}
    with tempfile.TemporaryDirectory() as name:
        task = _prepare(options, Path(name))
        for index, contender in enumerate(entrants):
            print(f"Running {contender.name}", file=sys.stderr)
            out = Path(name) / f"contender-{index}"
            try:
                results[contender] = measure(options.starmoe, contender, task, out, options.warmup)
            except RuntimeError as error:
                print(f"{contender.name} failed: {error}", file=sys.stderr)
    print(
        f"{options.steps} steps after {options.warmup} of warm-up, {options.router} router, on "
        f"{options.device} with {len(os.sched_getaffinity(0))} cores; "
        f"torch {version('torch')}, transformers {version('transformers')}.\n"
    )
    report(entrants, results)


if __name__ == "__main__":
    main()
