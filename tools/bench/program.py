"""Runs the starmoe program as a user would, and reads what it leaves."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from recipe import Model, Optimizer, Training
from tokens import Corpus

DEFAULT_PROGRAM = Path(__file__).resolve().parents[2] / "build" / "starmoe"

# Curves map each metric's name to its value at each step that has one.
Curves = dict[str, dict[int, float]]


@dataclass(frozen=True)
class Run:
    folder: Path

    def curves(self) -> Curves:
        curves: Curves = {}
        for line in (self.folder / "metrics.jsonl").read_text().splitlines():
            record = json.loads(line)
            step = record.pop("step")
            for name, value in record.items():
                curves.setdefault(name, {})[step] = value
        return curves

    def checkpoint(self) -> Path:
        return max((self.folder / "checkpoints").glob("step-*"))


def write_recipe(out: Path, model: dict[str, Any], training: Training, corpus: Corpus) -> Path:
    """Writes, beside `out`, a recipe that logs every step and takes the samples in order."""
    recipe = {
        "out": out,
        "device": training.device,
        "precision": training.precision,
        "model": model,
        "data": {
            "train": [corpus.train],
            "valid": [corpus.valid],
            "seq_len": training.seq_len,
            "shuffle": False,
            "cache": out.parent / "cache",
        },
        "train": {
            "steps": training.steps,
            "batch_size": training.batch_size,
            "micro_batch_size": training.micro_batch_size,
            "log_every": 1,
            "eval_every": training.eval_every,
        },
        "optimizer": training.optimizer.recipe(),
        "checkpoint": {"every": training.steps},
    }
    path = out.parent / f"{out.name}.json"
    path.write_text(json.dumps(recipe, indent=2, default=str))
    return path


@dataclass(frozen=True)
class Program:
    path: Path
    overrides: tuple[str, ...] = ()  # These apply to every recipe that it trains.

    def __call__(self, *arguments: str | Path, **environment: str) -> str:
        """Returns the standard output."""
        result = subprocess.run(
            [self.path, *arguments], env=os.environ | environment, capture_output=True, check=False
        )
        status, message = result.returncode, result.stderr.decode(errors="replace")
        if status == -signal.SIGALRM:  # A slow peer ends itself in this way.
            raise TimeoutError
        if status != 0:
            raise RuntimeError(f"{self.path.name} exited with status {status}:\n{message}")
        # A warning may say that a fast path has fallen back, which changes the timing.
        if arguments[0] == "bench":
            sys.stderr.writelines(x for x in message.splitlines(True) if x.startswith("warning:"))
        return result.stdout.decode()

    def report(self, *arguments: str | Path, **environment: str) -> dict[str, Any]:
        """Runs a command with --json, and parses what it prints."""
        return dict(json.loads(self(*arguments, "--json", **environment)))

    def measure(self, *arguments: str | Path) -> tuple[dict[str, Any], float, int]:
        """Returns a command's --json report, its seconds, and its peak resident bytes."""
        # A child's peak counts its parent's memory, so a small process starts it.
        launcher = (
            "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
        )
        command = [sys.executable, "-S", "-c", launcher, self.path, *arguments, "--json"]
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            raise RuntimeError(f"status {done.returncode}: {done.stderr}")
        report, kibibytes = done.stdout.strip().rsplit("\n", 1)
        return json.loads(report), seconds, 1024 * int(kibibytes)

    def train(
        self, out: Path, model: dict[str, Any], training: Training, corpus: Corpus, *overrides: str
    ) -> Run:
        self("train", write_recipe(out, model, training, corpus), *self.overrides, *overrides)
        return Run(out)

    def initialize(
        self, out: Path, model: Model, training: Training, corpus: Corpus, seed: int = 0
    ) -> Path:
        """Writes a checkpoint of fresh weights, from which every side can start."""
        still = replace(training, steps=1, optimizer=Optimizer(lr=0.0))
        run = self.train(out, model.recipe(), still, corpus, f"seed={seed}", "--ranks", "1")
        return run.checkpoint()


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the flag that every benchmark takes: --starmoe, as a Program."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--starmoe", type=lambda p: Program(Path(p)), default=str(DEFAULT_PROGRAM))
    return parser


def training_parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the flags of every benchmark that trains on a text."""
    parser = make_parser(description)
    parser.add_argument("--text", type=Path, required=True, help=".txt or .jsonl, maybe gzipped")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return parser
