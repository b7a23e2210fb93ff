"""torch_moe's model as one would train it on a GPU: starmoe's peer in bf16.

The residual stream and the working weights are in bf16. The masters, their gradients and the
routers are in fp32. No step waits for the device, and the experts' rows move without atomics.
T is tokens, k the experts for each, and D the width.
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from recipe import Model
from torch_moe import Llama, MixtureOfExperts, read_weights

_ATTENTION_BY_PREFERENCE = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


class _Gather(torch.autograd.Function):
    """Takes rows `index` of x. `copies[i]` lists where row i went, so backward gathers too."""

    @staticmethod
    def forward(context: Any, x: Tensor, index: Tensor, copies: Tensor) -> Tensor:  # noqa: ANN401
        context.save_for_backward(copies)
        return x.index_select(0, index)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # noqa: ANN401
        (copies,) = context.saved_tensors
        return _sum_runs(gradient.index_select(0, copies.flatten()), copies.shape[1]), None, None


def _gather(x: Tensor, index: Tensor, copies: Tensor) -> Tensor:
    rows: Tensor = _Gather.apply(x, index, copies)
    return rows


def _sum_runs(rows: Tensor, length: int) -> Tensor:
    return rows if length == 1 else rows.view(-1, length, rows.shape[1]).sum(dim=1)


class _Mixture(MixtureOfExperts):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        chosen, weights, counts, loss = self.router(x.float())
        top_k = chosen.shape[1]
        pair_of_row = chosen.flatten().int().argsort(stable=True)
        every_row = torch.arange(len(pair_of_row), device=x.device)
        row_of_pair = torch.empty_like(pair_of_row).scatter_(0, pair_of_row, every_row)
        rows = _gather(x, pair_of_row // top_k, row_of_pair.view(-1, top_k))
        pairs = _gather(self.experts(rows, counts), row_of_pair, pair_of_row[:, None])
        y = _sum_runs(pairs * weights.reshape(-1, 1).to(x.dtype), top_k)
        return (y if self.shared is None else y + self.shared(x)), loss


def _head_loss(x: Tensor, norm: Tensor, eps: float, head: Tensor, targets: Tensor) -> Tensor:
    logits = functional.linear(functional.rms_norm(x, norm.shape, norm, eps), head)
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


class _WorkingCopy(Llama):
    def __init__(self, model: Model) -> None:
        super().__init__(model, lambda _: _Mixture(model.width, model.moe, grouped=True))
        self.head_loss = _head_loss

    def _rotations(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return super()._rotations(x[:1].float())

    def _cross_entropy(self, x: Tensor, targets: Tensor) -> Tensor:
        head = self.embedding if self.model.tie_embeddings else self.head
        return self.head_loss(x, self.norm, self.model.norm_eps, head, targets.contiguous())


def _hand_over(master: Tensor, rounded: Tensor) -> None:
    """Adds a micro-batch's gradient to the master's, in fp32."""
    gradient, rounded.grad = rounded.grad, None
    assert gradient is not None
    master.grad = gradient.float() if master.grad is None else master.grad.add_(gradient)


class MixedPrecision(Llama):
    """Its own parameters are the masters. They are rounded once a step, not once a micro-batch."""

    def __init__(self, model: Model, checkpoint: Path, device: str) -> None:
        with torch.device(device):
            super().__init__(model, lambda _: _Mixture(model.width, model.moe, grouped=True))
            working = _WorkingCopy(model).bfloat16()
        self.load_state_dict(read_weights(checkpoint))
        for name, module in self.named_modules():
            if name.endswith(".router"):
                working.set_submodule(name, module)
        self.pairs: list[tuple[nn.Parameter, nn.Parameter]] = []
        for name, master in self.named_parameters():
            if (rounded := working.get_parameter(name)) is not master:
                hook = partial(_hand_over, master)
                rounded.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]
                self.pairs.append((master, rounded))
        self.hidden = (working,)  # The tuple keeps its parameters from the optimizer.

    def compile(self) -> None:
        """The blocks all share one graph, so compiling takes no longer for more layers."""
        (working,) = self.hidden
        for block in working.layers:
            block.compile(fullgraph=True, dynamic=False)
        working.head_loss = torch.compile(_head_loss, fullgraph=True, dynamic=False)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        (working,) = self.hidden
        begins_step = self.embedding.grad is None
        if begins_step or not self.training:
            for master, rounded in self.pairs:
                rounded.detach().copy_(master.detach())
        with (
            torch.autocast(samples.device.type, enabled=False),
            sdpa_kernel(_ATTENTION_BY_PREFERENCE, set_priority=True),
        ):
            losses: tuple[Tensor, Tensor] = working(samples)
        return losses
