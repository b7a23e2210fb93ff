"""Fine-tunes with transformers for encoders.py, in a process of its own."""

import pickle
import sys
import time
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from transformers import (
    AutoModelForImageClassification,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    ViTImageProcessorPil,
)

from contest import FineTuning, Step
from torch_optim import adamw

Batch = dict[str, Tensor]


def _batch_indices(job: FineTuning, examples: int) -> list[list[int]]:
    """Returns the batches in order, as starmoe takes them when it does not shuffle."""
    if job.steps * job.batch_size > examples:
        sys.exit(f"{job.data} has {examples} examples, too few for {job.steps} steps")
    return torch.arange(job.steps * job.batch_size).view(job.steps, -1).tolist()


def _text_batches(job: FineTuning) -> list[Batch]:
    tokenizer = AutoTokenizer.from_pretrained(job.model)
    rows = [line.split("\t") for line in job.data.read_text().rstrip("\n").split("\n")[1:]]
    batches = []
    for indices in _batch_indices(job, len(rows)):
        firsts, seconds = ([rows[i][column] for i in indices] for column in (3, 4))
        cut = {"padding": True, "truncation": True, "max_length": job.seq_len}
        inputs = tokenizer(firsts, seconds, return_tensors="pt", **cut)
        batches.append({**inputs, "labels": torch.tensor([int(rows[i][0]) for i in indices])})
    return batches


def _evened(batch: Batch) -> Batch:
    """Cuts the batch's tokens into as many rows of one length. The remainder is left out."""
    real = batch["attention_mask"].bool()
    rows, length = len(real), int(real.sum()) // len(real)
    return {"labels": batch["labels"]} | {
        name: batch[name][real][: rows * length].view(rows, length)
        for name in ("input_ids", "token_type_ids")
    }


def _image_batches(job: FineTuning, classes: list[Path]) -> list[Batch]:
    processor = ViTImageProcessorPil.from_pretrained(job.model)
    files = [file for folder in classes for file in sorted(folder.iterdir())]
    batches = []
    for indices in _batch_indices(job, len(files)):
        photos = [Image.open(files[i]).convert("RGB") for i in indices]
        labels = torch.tensor([classes.index(files[i].parent) for i in indices])
        batches.append({**processor(photos, return_tensors="pt"), "labels": labels})
    return batches


def _time_steps(
    model: nn.Module, batches: list[Batch], tokens: list[int], job: FineTuning
) -> list[Step]:
    model.to(job.device).train()
    optimizer = adamw(model.named_parameters(), job.optimizer)
    for group in optimizer.param_groups:
        group["lr"] = job.optimizer.lr
    steps = []
    for batch, count in zip(batches, tokens, strict=True):
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(job.device, torch.bfloat16, enabled=job.precision == "bf16"):
            loss = model(**{name: values.to(job.device) for name, values in batch.items()}).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), job.optimizer.clip_norm)
        optimizer.step()
        loss.item()  # Waits for the device, and so for the update too.
        steps.append(Step(count, time.perf_counter() - start))
    return steps


def fine_tune(job: FineTuning, equal_lengths: bool, compiled: bool) -> list[Step]:
    options = {
        "attn_implementation": "sdpa",
        "dtype": torch.float32,
        "ignore_mismatched_sizes": True,
    }
    if job.family == "bert":
        model = AutoModelForSequenceClassification.from_pretrained(
            job.model, num_labels=2, **options
        )
        batches = _text_batches(job)
        tokens = [int(batch["attention_mask"].sum()) for batch in batches]
        if equal_lengths:
            batches = [_evened(batch) for batch in batches]
            tokens = [batch["input_ids"].numel() for batch in batches]
    else:
        classes = sorted(folder for folder in job.data.iterdir() if folder.is_dir())
        model = AutoModelForImageClassification.from_pretrained(
            job.model, num_labels=len(classes), **options
        )
        batches = _image_batches(job, classes)
        patches = (model.config.image_size // model.config.patch_size) ** 2
        tokens = [job.batch_size * (1 + patches)] * job.steps
    if compiled:
        model.compile(dynamic=job.family == "bert")
    return _time_steps(model, batches, tokens, job)


def main() -> None:
    job, result = map(Path, sys.argv[1:])
    result.write_bytes(pickle.dumps(fine_tune(*pickle.loads(job.read_bytes()))))


if __name__ == "__main__":
    main()
