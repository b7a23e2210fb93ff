"""Measures the training speed and peak memory of starmoe and of its PyTorch peers, each in its own
process, from the same weights on the same batches. Prints a Markdown table for each shape.

Every contender runs once. starmoe and the fastest peer then take further turns, so that a drift
in the machine's speed reaches both.
"""

# A child's peak memory starts from its parent's, so this process stays small: it imports no
# PyTorch, and tokenizes in another.

import argparse
import json
import os
import pickle
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from contest import PEER_ENVIRONMENT, Contender, Measurement, Task, contenders
from program import DEFAULT_PROGRAM, Program, write_recipe
from recipe import from_resolved
from tokens import make_corpus, random_corpus

# An eager peer that is this much slower than the best is stopped, and its compiled twin not run.
_HOPELESS = 4


class Contest:
    def __init__(self, options: argparse.Namespace, shape: str, folder: Path) -> None:
        self.options, self.shape, self.folder = options, shape, folder
        self.starmoe = Program(options.starmoe)
        device = f"device={options.device}"
        checked = json.loads(
            self.starmoe("check", f"bench_{shape}", device, *options.set, "--json")
        )
        self.parameters: int = checked["total_parameters"]
        model, training = from_resolved(checked["recipe"], options.warmup + options.steps)
        self.tokens = training.batch_size * training.seq_len
        sizes = (folder, model.vocab_size, training.steps * self.tokens, training.seq_len)
        with ProcessPoolExecutor(1) as pool:
            if options.text:
                corpus = pool.submit(make_corpus, options.text, *sizes).result()
            else:
                corpus = pool.submit(random_corpus, *sizes).result()
        brief = replace(training, batch_size=1, micro_batch_size=1)
        start = self.starmoe.initialize(folder / "start", model, brief, corpus)
        self.task = Task(model, training, corpus, start, options.warmup)
        self.turns: dict[Contender, list[Measurement]] = {}
        self.excuses: dict[Contender, str] = {}

    def rate(self, contender: Contender) -> float:
        seconds = [s for turn in self.turns[contender] for s in turn.step_seconds]
        return self.tokens / statistics.median(seconds)

    def fastest_peer(self) -> Contender | None:
        return max((c for c in self.turns if c.is_peer), key=self.rate, default=None)

    def take_turn(self, contender: Contender) -> None:
        print(f"{self.shape}: {contender.name}", end=": ", file=sys.stderr, flush=True)
        if self.excuses.get(replace(contender, compiled=False), "").startswith("stopped"):
            self.excuses[contender] = "not run, as its eager twin was stopped"
        else:
            try:
                turn = self._peer(contender) if contender.is_peer else self._ours(contender)
            except TimeoutError:
                self.excuses[contender] = f"stopped: over {_HOPELESS} times slower than the best"
            except RuntimeError as error:
                print(error, file=sys.stderr)
                self.excuses[contender] = "failed"
            else:
                self.turns.setdefault(contender, []).append(turn)
        outcome = self.excuses.get(contender) or f"{self.rate(contender):,.0f} tokens/s"
        print(outcome, file=sys.stderr)

    def _ours(self, contender: Contender) -> Measurement:
        task, options = self.task, self.options
        model = task.model.recipe() | {"init_from": task.start}
        recipe = write_recipe(self.folder / "run", model, task.training_for(contender), task.corpus)
        counts = ("--steps", str(options.steps), "--warmup", str(options.warmup))
        switches = [setting for setting in options.set if setting.startswith("cuda")]
        result = json.loads(
            self.starmoe("bench", recipe, *switches, *counts, "--own-data", "--json")
        )
        peak = result["peak_tensor_bytes" if options.device == "cuda" else "peak_resident_bytes"]
        return Measurement(result["step_seconds"], peak, result["loss"], result["gemm_share"])

    def _peer(self, contender: Contender) -> Measurement:
        best = self.fastest_peer()
        patience = (
            _HOPELESS * self.tokens / self.rate(best) if best and not contender.compiled else 0
        )
        job, out = self.folder / "job", self.folder / "result"
        job.write_bytes(pickle.dumps((contender, self.task, patience)))
        child = subprocess.run(
            [sys.executable, Path(__file__).with_name("peer.py"), job, out],
            env=os.environ | ({} if contender.plain_malloc else PEER_ENVIRONMENT),
            capture_output=True,
            check=False,
        )
        if child.returncode == -signal.SIGALRM:
            raise TimeoutError
        if child.returncode != 0:
            log = child.stderr.decode(errors="replace")
            raise RuntimeError(f"exit status {child.returncode}\n{log[-2000:]}")
        result: Measurement = pickle.loads(out.read_bytes())
        return result

    def _peak(self, contender: Contender) -> int:
        return min(turn.peak_bytes for turn in self.turns[contender])

    def _working(self, contender: Contender) -> int:
        """The peak, less Python and its imports, and less fp32 weights and two moments."""
        return self._peak(contender) - self.turns[contender][0].idle_bytes - 12 * self.parameters

    def print_table(self, entrants: list[Contender]) -> None:
        print(f"| {self.shape} | Tokens/s, median | Quartiles | Peak MiB | Last loss |")
        print("|---|--:|--:|--:|--:|")
        for contender in entrants:
            if turns := self.turns.get(contender):
                rates = [self.tokens / s for turn in turns for s in turn.step_seconds]
                low, _, high = statistics.quantiles(rates, n=4, method="inclusive")
                print(
                    f"| {contender.name} | {self.rate(contender):,.0f} | {low:,.0f} to {high:,.0f} "
                    f"| {self._peak(contender) / 2**20:,.0f} | {turns[0].last_loss:.3f} |"
                )
            else:
                print(f"| {contender.name} | {self.excuses[contender]} | | | |")
        print()

    def print_ratios(self) -> None:
        best = self.fastest_peer()
        if best is None:
            return
        leanest = min((c for c in self.turns if c.is_peer), key=self._working)
        for ours in (c for c in self.turns if not c.is_peer):
            share = statistics.median(turn.gemm_share for turn in self.turns[ours])
            memory = [self._working(ours) / self._working(c) for c in (best, leanest)]
            print(
                f"- {ours.name}: {self.rate(ours) / self.rate(best):.2f} times the fastest peer "
                f"({best.name}), at {share:.0%} of the library's GEMM rate. Beyond weights, "
                f"moments and imports it takes {memory[0]:.0%} of that peer's memory, and "
                f"{memory[1]:.0%} of the leanest one's ({leanest.name})."
            )
        print(flush=True)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("shapes", nargs="*", default=["small", "fine", "paper"], help="of the recipes bench_SHAPE")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="overrides a recipe key")
    add("--text", type=Path, help=".txt or .jsonl, maybe gzipped; default: random tokens")
    add("--starmoe", type=Path, default=DEFAULT_PROGRAM)
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--steps", type=int, default=10, help="steps that are timed in each turn")
    add("--warmup", type=int, default=3, help="steps before those")
    add("--rounds", type=int, default=3, help="turns of starmoe and the fastest peer")
    add("--only", default="", help="a regular expression for contenders' names")
    options = parser.parse_args()
    if options.steps < 2 or options.warmup < 1:
        parser.error("--steps must be at least 2, and --warmup at least 1")
    return options


def main() -> int:
    options = _options()
    print(
        f"{options.steps} steps a turn after {options.warmup}, on {options.device} with "
        f"{len(os.sched_getaffinity(0))} cores; torch {version('torch')}. "
        "A compiled contender's peak on the CPU includes its compilation.\n"
    )
    failed = False
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(options, shape, Path(folder))
            field = contenders(contest.task.model.moe.router.type, options.device)
            entrants = [c for c in field if re.search(options.only, c.name)]
            for contender in entrants:
                contest.take_turn(contender)
            finalists = [c for c in contest.turns if not c.is_peer or c == contest.fastest_peer()]
            for contender in finalists * (options.rounds - 1):
                contest.take_turn(contender)
            contest.print_table(entrants)
            contest.print_ratios()
            failed = failed or not entrants or "failed" in contest.excuses.values()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
