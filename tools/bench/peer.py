"""Trains one PyTorch contender for compare.py, in a process of its own."""

import pickle
import sys
from pathlib import Path

import torch

from contest import Contender, Task
from torch_moe import LlamaMoe
from torch_train import train


def _build(contender: Contender, task: Task) -> torch.nn.Module:
    if contender.framework == "torch_moe":
        return LlamaMoe(task.model, task.start)
    from mixtral import Mixtral  # Here, so that transformers does not count in torch_moe's memory.

    model = Mixtral(task.model, contender.experts)
    model.load(task.start)
    if contender.cast_experts:
        model.cast_experts_to_bf16()
    return model


def main() -> None:
    job, result = map(Path, sys.argv[1:])
    contender, task = pickle.loads(job.read_bytes())
    model = _build(contender, task)
    if contender.compiled:
        model.compile()
    curves = train(model, task.training_for(contender), task.corpus, validate=False)
    result.write_bytes(pickle.dumps(curves))


if __name__ == "__main__":
    main()
