"""Trains one PyTorch contender for turns.py, in a process of its own."""

import pickle
import resource
import signal
import sys
from pathlib import Path

import torch

from contest import Contender, Measurement, Task
from program import Curves
from torch_bf16 import MixedPrecision
from torch_moe import LlamaMoe
from torch_train import train

_FIRST_STEP_GRACE = 8  # Seconds, for what PyTorch sets up on first use.


def _build(contender: Contender, task: Task) -> torch.nn.Module:
    if contender.framework == "torch_bf16":
        return MixedPrecision(task.model, task.start, task.training.device)
    if contender.framework == "torch_moe":
        return LlamaMoe(task.model, task.start, grouped=contender.experts == "grouped_mm")
    from mixtral import Mixtral  # Here, so that transformers does not count in torch_moe's memory.

    model = Mixtral(task.model, contender.experts)
    model.load(task.start)
    if contender.cast_experts:
        model.cast_experts_to_bf16()
    return model


def _peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _measure(contender: Contender, task: Task, patience: float) -> Measurement:
    """A step longer than `patience` seconds, unless that is 0, ends the process with SIGALRM. A
    handler would have to wait for the matmul under way, which can take minutes."""
    training = task.training_for(contender)
    idle = _peak_bytes(training.device)
    model = _build(contender, task).to(training.device)
    if contender.compiled:
        model.compile()

    def allow(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, seconds if patience else 0)

    def end_step() -> dict[str, float]:
        allow(max(patience, 1))
        return {"peak": _peak_bytes(training.device)}

    def timed(curves: Curves) -> list[float]:
        return [task.tokens / rate for rate in curves["tokens_per_second"].values()][task.warmup :]

    def goes_on(curves: Curves) -> bool:
        return sum(timed(curves)) < task.seconds

    allow(patience + _FIRST_STEP_GRACE)
    curves = train(
        model,
        training,
        task.corpus,
        validate=False,
        end_step=end_step,
        goes_on=goes_on,
        batched_muon=contender.muon == "batched",
    )
    allow(0)
    peak = int(curves["peak"][task.warmup + 1])  # No later than starmoe reads its own.
    return Measurement(timed(curves), peak, list(curves["loss"].values()), idle)


def main() -> None:
    job, out = map(Path, sys.argv[1:])
    out.write_bytes(pickle.dumps(_measure(*pickle.loads(job.read_bytes()))))


if __name__ == "__main__":
    main()
