"""Runs the starmoe program as a user would, and reads what it leaves."""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from recipe import Model, Optimizer, Training
from tokens import Corpus

DEFAULT_PROGRAM = Path(__file__).resolve().parents[2] / "build" / "starmoe"

# For each metric, its value at each step that has one.
Curves = dict[str, dict[int, float]]


def training_parser(description: str | None) -> argparse.ArgumentParser:
    """With the flags of every benchmark that trains on a text."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--text", type=Path, required=True, help=".txt or .jsonl, maybe gzipped")
    parser.add_argument("--starmoe", type=Path, default=DEFAULT_PROGRAM)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return parser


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
        "optimizer": vars(training.optimizer),
        "checkpoint": {"every": training.steps},
    }
    path = out.parent / f"{out.name}.json"
    path.write_text(json.dumps(recipe, indent=2, default=str))
    return path


@dataclass(frozen=True)
class Program:
    path: Path
    overrides: tuple[str, ...] = ()  # Of every recipe that it trains.

    def __call__(self, *arguments: str | Path, **environment: str) -> str:
        """Returns the standard output."""
        result = subprocess.run(
            [self.path, *arguments], env=os.environ | environment, capture_output=True, check=False
        )
        message = result.stderr.decode(errors="replace")
        if result.returncode != 0:
            raise RuntimeError(f"starmoe exited with status {result.returncode}:\n{message}")
        # Such as that of a fast path that has fallen back.
        if arguments[0] == "bench":
            sys.stderr.writelines(x for x in message.splitlines(True) if x.startswith("warning:"))
        return result.stdout.decode()

    def train(
        self, out: Path, model: dict[str, Any], training: Training, corpus: Corpus, *overrides: str
    ) -> Run:
        self("train", write_recipe(out, model, training, corpus), *self.overrides, *overrides)
        return Run(out)

    def initialize(
        self, out: Path, model: Model, training: Training, corpus: Corpus, seed: int = 0
    ) -> Path:
        """A checkpoint of fresh weights, from which every side can start."""
        still = replace(training, steps=1, optimizer=Optimizer(lr=0.0))
        run = self.train(out, model.recipe(), still, corpus, f"seed={seed}", "--ranks", "1")
        return run.checkpoint()
