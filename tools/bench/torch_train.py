"""The training loop of the PyTorch peers. It reports the metrics that starmoe does."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from program import Curves
from recipe import Training
from tokens import Corpus, read_samples
from torch_optim import optimizers


def _losses(model: nn.Module, samples: Tensor, training: Training) -> Tensor:
    """The cross-entropy and the routers' loss."""
    with torch.autocast(training.device, torch.bfloat16, enabled=training.precision == "bf16"):
        return torch.stack(model(samples.to(training.device)))


@torch.no_grad()
def evaluate(model: nn.Module, training: Training, corpus: Corpus) -> float:
    samples = torch.from_numpy(read_samples(corpus.valid, training.seq_len))
    model.eval()
    batches = torch.split(samples, training.micro_batch_size)
    total = sum(_losses(model, batch, training)[0].item() * len(batch) for batch in batches)
    model.train()
    return total / len(samples)


def train(
    model: nn.Module,
    training: Training,
    corpus: Corpus,
    validate: bool = True,
    end_step: Callable[[], dict[str, float]] = dict,
    goes_on: Callable[[Curves], bool] = lambda _: False,
    batched_muon: bool = False,
) -> Curves:
    """Trains a model that maps samples to its two losses, and leaves the last gradients in it.

    `end_step` is called after each update, before validation, and returns more metrics. After the
    last step the same batches are taken again, at the last rate, for as long as `goes_on` says.
    """
    model.to(training.device).train()
    dtype = torch.bfloat16 if training.precision == "bf16" else torch.float32
    updaters = optimizers(model, training.optimizer, dtype if batched_muon else None)
    batches = torch.from_numpy(read_samples(corpus.train, training.seq_len)).to(training.device)
    curves: Curves = defaultdict(dict)
    for step in itertools.count(1):
        if step > training.steps and not goes_on(curves):
            break
        start = time.perf_counter()
        first = (step - 1) % training.steps * training.batch_size
        batch = batches[first : first + training.batch_size]
        if len(batch) < training.batch_size:
            raise ValueError(f"{corpus.train} ends before step {step}")
        model.zero_grad()
        totals = torch.zeros(2, device=training.device)
        for samples in torch.split(batch, training.micro_batch_size):
            losses = _losses(model, samples, training) * (len(samples) / len(batch))
            torch.autograd.backward(losses.sum())
            totals += losses.detach()

        norm = nn.utils.get_total_norm(p.grad for p in model.parameters() if p.grad is not None)
        if training.optimizer.clip_norm > 0:
            nn.utils.clip_grads_with_norm_(model.parameters(), training.optimizer.clip_norm, norm)
        curves["lr"][step] = training.optimizer.rate(min(step, training.steps), training.steps)
        for updater in updaters:
            for group in updater.param_groups:
                group["lr"] = curves["lr"][step] * group["lr_scale"]
            updater.step()

        # Reading these waits for the device, and so for the update too.
        curves["loss"][step], curves["aux_loss"][step] = totals.tolist()
        curves["grad_norm"][step] = norm.item()
        seconds = time.perf_counter() - start
        curves["tokens_per_second"][step] = len(batch) * training.seq_len / seconds
        for name, value in end_step().items():
            curves[name][step] = value
        if validate and (step % training.eval_every == 0 or step == training.steps):
            curves["valid_loss"][step] = evaluate(model, training, corpus)
    return dict(curves)
