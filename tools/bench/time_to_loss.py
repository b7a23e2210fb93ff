"""Trains the quick start's first edition and its present one with several seeds, and prints their
validation losses and the seconds of their training steps. Beside them are the seconds that
PyTorch's fastest variant takes for the same model, optimizer and number of steps.

Neither side's seconds include tokenizing, compiling, validation, callbacks or checkpoints.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from contest import Contender, Task, contenders
from program import Program, Run, make_parser
from recipe import Router, from_resolved
from tokens import random_corpus
from turns import peer_turn, weights_of

_EDITIONS = {"Edition 1": ["edition=1"], "Present": []}
_WARMUP, _TRIAL_STEPS = 3, 12
_HOPELESS = 4  # An eager variant is stopped at a step that is this much slower than the best.


@dataclass(frozen=True)
class Result:
    loss: float
    seconds: float


class Edition:
    def __init__(self, starmoe: Program, overrides: list[str], folder: Path) -> None:
        self.starmoe, self.folder = starmoe, folder
        self.arguments = ["quickstart", "callbacks=[]", "train.eval_every=0", "checkpoint.every=0"]
        self.arguments += [f"data.cache={folder.parent / 'cache'}", "device=cpu", *overrides]
        self.checked = starmoe.report("check", *self.arguments)
        self.recipe = self.checked["recipe"]
        self.steps: int = self.recipe["train"]["steps"]
        self.tokens: int = self.recipe["train"]["batch_size"] * self.recipe["data"]["seq_len"]
        self.results: list[Result] = []

    def train(self, seed: int) -> None:
        run = Run(self.folder / f"run-{len(self.results)}")
        self.starmoe("train", *self.arguments, f"seed={seed}", f"out={run.folder}")
        curves = run.curves()
        rates = curves["tokens_per_second"]  # Each covers the steps since the one before it.
        seconds = sum((b - a) * self.tokens / rates[b] for a, b in pairwise([0, *rates]))
        self.results.append(Result(curves["valid_loss"][self.steps], seconds))

    @property
    def seconds(self) -> float:
        return statistics.median(result.seconds for result in self.results)

    def peer_task(self) -> Task:
        """The peer starts from starmoe's weights, and reads random tokens, as in compare.py."""
        model, training = from_resolved(self.recipe, self.steps)
        router = self.recipe["model"]["moe"]["router"]
        model = replace(model, moe=replace(model.moe, router=Router.from_resolved(router)))
        corpus = random_corpus(
            self.folder, model.vocab_size, self.steps * self.tokens, training.seq_len
        )
        task = Task(model, training, corpus, self.folder, _WARMUP, 0, ())
        brief = ("--steps", "1", "--warmup", "1")
        self.starmoe("bench", *self.arguments, *brief, "--save-weights", weights_of(task))
        return task


def _step_seconds(peer: Contender, task: Task, patience: float = 0) -> list[float]:
    return peer_turn(Program(Path(sys.executable)), peer, task, patience).step_seconds


def fastest(peers: list[Contender], task: Task) -> Contender:
    """Gives each a few steps. Each eager variant must come before its compiled twin."""
    if len(peers) == 1:
        return peers[0]
    steps = min(task.training.steps, _WARMUP + _TRIAL_STEPS)
    trial = replace(task, training=replace(task.training, steps=steps))
    medians: dict[Contender, float] = {}
    stopped = set()
    for peer in peers:
        if replace(peer, compiled=False) in stopped:
            continue
        patience = 0 if peer.compiled else _HOPELESS * min(medians.values(), default=0)
        try:
            medians[peer] = statistics.median(_step_seconds(peer, trial, patience))
            print(f"{peer.name}: {1000 * medians[peer]:.1f} ms a step", file=sys.stderr)
        except TimeoutError:
            stopped.add(peer)
            print(f"{peer.name}: over {_HOPELESS} times slower than the best", file=sys.stderr)
    return min(medians, key=lambda peer: medians[peer])


def time_pytorch(editions: list[Edition], peers: list[Contender]) -> list[tuple[Contender, float]]:
    """The editions' passes are alike, so one trial chooses the model's variant for both."""
    tasks = [edition.peer_task() for edition in editions]
    variant = fastest(peers, tasks[0])
    timed = []
    for task in tasks:
        peer = variant
        if task.training.optimizer.type == "muon":
            peer = fastest([replace(variant, muon=form) for form in ("batched", "torch")], task)
        # The first steps, which compile, count as average ones.
        timed.append((peer, statistics.mean(_step_seconds(peer, task)) * task.training.steps))
    return timed


def _print_row(name: str, cells: list[str], ratio: float | None = None) -> None:
    print(f"| {name} | {' | '.join(cells)} | {'' if ratio is None else f'{ratio:.2f}'} |")


def _print_ratio(name: str, values: list[float], form: str) -> None:
    _print_row(name, [format(value, form) for value in values], values[0] / values[1])


def _loss(edition: Edition) -> str:
    losses = [result.loss for result in edition.results]
    deviation = f" ± {statistics.stdev(losses):.3f}" if len(losses) > 1 else ""
    return f"{statistics.mean(losses):.3f}{deviation}"


def _range(edition: Edition) -> str:
    seconds = [result.seconds for result in edition.results]
    return f"{min(seconds):.1f} to {max(seconds):.1f}"


def print_starmoe(editions: list[Edition]) -> None:
    print(f"| | {' | '.join(_EDITIONS)} | Ratio |\n|---|--:|--:|--:|")
    _print_row("Optimizer", [edition.recipe["optimizer"]["type"] for edition in editions])
    _print_row("Compute type", [edition.checked["compute_type"] for edition in editions])
    _print_row("Parameters", [f"{e.checked['total_parameters']:,}" for e in editions])
    _print_ratio("FLOPs a token", [e.checked["flops_per_token"] for e in editions], ",")
    _print_ratio("Steps", [edition.steps for edition in editions], ",")
    _print_row("Validation loss, mean ± deviation", [_loss(edition) for edition in editions])
    _print_ratio("starmoe's seconds, median", [edition.seconds for edition in editions], ".1f")
    _print_row("Their range", [_range(edition) for edition in editions])
    sys.stdout.flush()


def print_pytorch(editions: list[Edition], timed: list[tuple[Contender, float]]) -> None:
    theirs = [seconds for _, seconds in timed]
    _print_ratio("PyTorch's seconds", theirs, ".1f")
    ratios = [seconds / edition.seconds for seconds, edition in zip(theirs, editions, strict=True)]
    _print_row("PyTorch's over starmoe's", [f"{ratio:.2f}" for ratio in ratios])
    _print_row("PyTorch's fastest variant", [peer.name for peer, _ in timed])


def _options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--train", nargs="+", help="text files to train on; default: the quick start's")
    add("--valid", nargs="+", help="text files to validate on")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="overrides both recipes")
    add("--no-pytorch", action="store_true", help="time starmoe alone")
    add("--only", default="", help="a regular expression for the names of PyTorch's variants")
    options = parser.parse_args()
    if bool(options.train) != bool(options.valid):
        parser.error("--train and --valid go together")
    field = [c for c in contenders("star", "cpu") if c.is_peer and not c.plain_malloc]
    options.peers = [peer for peer in field if re.search(options.only, peer.name)]
    if not options.peers:
        parser.error(f"--only matches none of: {'; '.join(peer.name for peer in field)}")
    return options


def main() -> None:
    options = _options()
    files = {"train": options.train, "valid": options.valid} if options.train else {}
    overrides = [f"data.{key}={json.dumps(paths)}" for key, paths in files.items()] + options.set
    with tempfile.TemporaryDirectory() as folder:
        editions = [
            Edition(options.starmoe, own + overrides, Path(folder) / str(index))
            for index, own in enumerate(_EDITIONS.values())
        ]
        if len({(edition.checked["flops_per_token"], edition.tokens) for edition in editions}) > 1:
            sys.exit("the editions differ in their FLOPs a token or in their tokens a step")
        if not options.no_pytorch and min(edition.steps for edition in editions) <= _WARMUP:
            sys.exit(f"PyTorch is timed only after its first {_WARMUP} steps")
        # The editions take turns, so that a drift in the machine's speed reaches both.
        for seed in options.seeds:
            for name, edition in zip(_EDITIONS, editions, strict=True):
                edition.train(seed)
                last = edition.results[-1]
                remark = f"loss {last.loss:.4f} after {last.seconds:.1f} s"
                print(f"{name}, seed {seed}: {remark}", file=sys.stderr)
        print(f"Seeds {options.seeds}, on {len(os.sched_getaffinity(0))} cores.\n")
        print_starmoe(editions)
        if not options.no_pytorch:
            print_pytorch(editions, time_pytorch(editions, options.peers))


if __name__ == "__main__":
    main()
