"""Measures the training speed and peak memory of starmoe and of its PyTorch peers, each in its own
process, from the same weights on the same batches. Prints a Markdown table for each shape.

Every contender runs once. starmoe and the fastest peer then take further turns, so that a drift
in the machine's speed reaches both. The exit status is 1 if a contender fails, or if its first
losses are not those of the first contender.
"""

# A child's peak memory starts from its parent's, so this process stays small: it imports no
# PyTorch, and tokenizes in another.

import argparse
import os
import re
import statistics
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from contest import Contender, Measurement, contenders
from losses import LOSS_TOLERANCES, difference, largest_gap
from program import Program, make_parser
from turns import Timing, check_shape, make_task, peer_turn, starmoe_turn

# An eager peer that is this much slower than the best is stopped, and its compiled twin not run.
_HOPELESS = 4


class Contest:
    def __init__(self, options: argparse.Namespace, shape: str, folder: Path) -> None:
        self.shape = shape
        self.starmoe: Program = options.starmoe
        checked = check_shape(self.starmoe, shape, options.device, options.set)
        self.parameters: int = checked["total_parameters"]
        timing = Timing(options.warmup, options.steps, options.seconds)
        try:
            self.task = make_task(checked["recipe"], options.set, timing, folder, options.text)
        except ValueError as refusal:
            sys.exit(f"error: {refusal}")
        self.tokens = self.task.tokens
        # A brief run of its own writes the weights, so that they count in no turn's peak memory.
        brief = replace(self.task.training, steps=2, batch_size=1, micro_batch_size=1)
        saving = replace(self.task, training=brief, warmup=1, seconds=0)
        starmoe_turn(self.starmoe, "fp32", saving, save_weights=True)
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
                turn = self._measure(contender)
            except TimeoutError:
                self.excuses[contender] = f"stopped: over {_HOPELESS} times slower than the best"
            except RuntimeError as error:
                print(error, file=sys.stderr)
                self.excuses[contender] = "failed"
            else:
                self.turns.setdefault(contender, []).append(turn)
        outcome = self.excuses.get(contender) or f"{self.rate(contender):,.0f} tokens/s"
        print(outcome, file=sys.stderr)

    def _measure(self, contender: Contender) -> Measurement:
        if not contender.is_peer:
            return starmoe_turn(self.starmoe, contender.precision, self.task)
        best = self.fastest_peer()
        patience = (
            _HOPELESS * self.tokens / self.rate(best) if best and not contender.compiled else 0
        )
        return peer_turn(Program(Path(sys.executable)), contender, self.task, patience)

    def _peak(self, contender: Contender) -> int:
        return min(turn.peak_bytes for turn in self.turns[contender])

    def _working(self, contender: Contender) -> int:
        """Returns the peak, less Python, its imports, fp32 weights and two moments."""
        return self._peak(contender) - self.turns[contender][0].idle_bytes - 12 * self.parameters

    def print_table(self, entrants: list[Contender]) -> None:
        print(f"| {self.shape} | Tokens/s, median | Quartiles | Peak MiB | Last loss |")
        print("|---|--:|--:|--:|--:|")
        for contender in entrants:
            if turns := self.turns.get(contender):
                rates = [self.tokens / s for turn in turns for s in turn.step_seconds]
                loss = turns[0].losses[self.task.training.steps - 1]
                low, _, high = statistics.quantiles(rates, n=4, method="inclusive")
                print(
                    f"| {contender.name} | {self.rate(contender):,.0f} | {low:,.0f} to {high:,.0f} "
                    f"| {self._peak(contender) / 2**20:,.0f} | {loss:.3f} |"
                )
            else:
                print(f"| {contender.name} | {self.excuses[contender]} | | | |")
        print()

    def check_losses(self) -> bool:
        """Prints how far each contender's losses are from the first one's. True if all agree."""
        if not self.turns:
            return False
        first, *others = self.turns
        expected, agree = self.turns[first][0].losses, True
        for other in others:
            mixtral = "transformers" in (first.framework, other.framework)
            if mixtral and self.task.model.moe.top_k == 1:
                print(
                    f"- {other.name}: losses not compared, as Mixtral's top-1 weight is always 1."
                )
                continue
            # Mixtral's balance loss is not ours, which moves the losses as much as bf16 does.
            exact = first.precision == other.precision == "fp32" and not mixtral
            tolerance = LOSS_TOLERANCES["fp32" if exact else "bf16"]
            turns = [turn.losses for turn in self.turns[other]]
            losses = max(turns, key=lambda turn: largest_gap(turn, expected))
            if fault := difference(losses, expected, tolerance):
                print(f"- FAILED: {other.name}, against {first.name}: {fault}.")
                agree = False
            else:
                gap = largest_gap(losses, expected)
                print(f"- {other.name}: losses within {gap:.1e} of those of {first.name}.")
        return agree

    def print_ratios(self) -> None:
        best = self.fastest_peer()
        if best is None:
            return
        leanest = min((c for c in self.turns if c.is_peer), key=self._working)
        for ours in (c for c in self.turns if not c.is_peer):
            share = statistics.median(turn.report["gemm_share"] for turn in self.turns[ours])
            memory = [self._working(ours) / self._working(c) for c in (best, leanest)]
            print(
                f"- {ours.name}: {self.rate(ours) / self.rate(best):.2f} times the fastest peer "
                f"({best.name}), at {share:.0%} of the library's GEMM rate. Beyond weights, "
                f"moments and imports it takes {memory[0]:.0%} of that peer's memory, and "
                f"{memory[1]:.0%} of the leanest one's ({leanest.name})."
            )
        print(flush=True)


def _options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("shapes", nargs="*", default=["small", "fine", "paper"], help="each names bench_SHAPE")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="overrides a recipe key")
    add("--text", type=Path, help=".txt or .jsonl, maybe gzipped; default: random tokens")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--steps", type=int, default=10, help="steps that are timed in each turn")
    add("--seconds", type=float, default=0, help="a turn goes on for at least this long")
    add("--warmup", type=int, default=3, help="steps before the timed ones")
    add("--rounds", type=int, default=3, help="turns of starmoe and the fastest peer")
    add("--only", default="", help="a regular expression for contenders' names")
    options = parser.parse_args()
    if options.steps < 2 or options.warmup < 1:
        parser.error("--steps must be at least 2, and --warmup at least 1")
    return options


def main() -> int:
    options = _options()
    least = f" and at least {options.seconds:g} s" if options.seconds else ""
    print(
        f"{options.steps} steps{least} a turn after {options.warmup}, on {options.device} with "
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
            agree = contest.check_losses()
            contest.print_ratios()
            failed = failed or not agree or "failed" in contest.excuses.values()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
