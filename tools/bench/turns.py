"""One contender's turn in the speed benchmark, as data. The caller says how processes are run."""

import json
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from contest import PEER_ENVIRONMENT, Contender, Measurement, Task
from program import write_recipe
from recipe import from_resolved
from tokens import make_corpus, random_corpus

# A launcher runs a program with arguments and environment variables, and returns its output.
Launcher = Callable[..., str]


@dataclass(frozen=True)
class Timing:
    warmup: int
    steps: int  # At least this many steps are timed,
    seconds: float  # for at least this many seconds.

    def flags(self) -> list[str]:
        """The flags of `starmoe bench`."""
        flags = ["--warmup", str(self.warmup), "--steps", str(self.steps)]
        return [*flags, "--seconds", str(self.seconds)] if self.seconds else flags


def check_shape(
    starmoe: Launcher, shape: str, device: str, overrides: Sequence[str]
) -> dict[str, Any]:
    checked: dict[str, Any] = json.loads(
        starmoe("check", f"bench_{shape}", f"device={device}", *overrides, "--json")
    )
    return checked


def make_task(
    recipe: dict[str, Any],
    overrides: Sequence[str],
    timing: Timing,
    folder: Path,
    text: Path | None = None,
) -> Task:
    """Writes the batches for a resolved recipe. A turn of starmoe has yet to save the weights."""
    model, training = from_resolved(recipe, timing.warmup + timing.steps)
    if not training.optimizer.is_plain_adamw:
        raise ValueError("this benchmark times AdamW without groups; time_to_loss.py times Muon")
    tokens = training.steps * training.batch_size * training.seq_len
    sizes = (folder, model.vocab_size, tokens, training.seq_len)
    if text:
        with ProcessPoolExecutor(1) as pool:
            corpus = pool.submit(make_corpus, text, *sizes).result()
    else:
        corpus = random_corpus(*sizes)
    return Task(model, training, corpus, folder, timing.warmup, timing.seconds, tuple(overrides))


def weights_of(task: Task) -> Path:
    return task.start / "model-00000.safetensors"


def starmoe_turn(
    starmoe: Launcher, precision: str, task: Task, save_weights: bool = False
) -> Measurement:
    """starmoe draws the same weights in every turn, so it never reads those that it saved."""
    training = replace(task.training, precision=precision)
    recipe = write_recipe(task.start / "run", task.model.recipe(), training, task.corpus)
    fixed = (
        f"precision={precision}",
        f"train.batch_size={training.batch_size}",
        f"train.micro_batch_size={training.micro_batch_size}",
    )
    flags = Timing(task.warmup, training.steps - task.warmup, task.seconds).flags()
    if save_weights:
        flags += ["--save-weights", str(weights_of(task))]
    report = json.loads(
        starmoe("bench", recipe, *task.overrides, *fixed, *flags, "--own-data", "--json")
    )
    peak = report["peak_tensor_bytes" if training.device == "cuda" else "peak_resident_bytes"]
    return Measurement(report["step_seconds"], peak, report["losses"], report=report)


def peer_turn(
    python: Launcher, contender: Contender, task: Task, patience: float = 0
) -> Measurement:
    """A step longer than `patience` seconds, unless that is 0, ends the process with SIGALRM."""
    job, out = task.start / "job", task.start / "result"
    job.write_bytes(pickle.dumps((contender, task, patience)))
    environment = {} if contender.plain_malloc else PEER_ENVIRONMENT
    python(Path(__file__).with_name("peer.py"), job, out, **environment)
    measurement: Measurement = pickle.loads(out.read_bytes())
    return measurement
