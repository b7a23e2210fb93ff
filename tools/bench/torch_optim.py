"""The optimizers of the PyTorch peers. Each of their groups has an `lr_scale` for the schedule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from recipe import Optimizer
from torch_moe import Attention, Experts, FeedForward, Llama


class Updater(Protocol):
    param_groups: list[dict[str, Any]]

    def step(self) -> object: ...


def _settings(name: str, parameter: Tensor, options: Optimizer) -> tuple[float, float]:
    """Returns the factor on the parameter's rate, and its weight decay."""
    is_matrix = parameter.ndim > 1 and not name.endswith("bias")  # Experts stack their biases.
    decay = options.weight_decay if is_matrix else 0.0
    for group in options.groups:
        if fnmatchcase(name, group.match):
            return group.lr_scale, decay if group.weight_decay is None else group.weight_decay
    return 1.0, decay


def _groups(named: Iterable[tuple[str, Tensor]], options: Optimizer) -> list[dict[str, Any]]:
    alike = defaultdict(list)
    for name, parameter in named:
        alike[_settings(name, parameter, options)].append(parameter)
    return [
        {"params": members, "lr_scale": scale, "weight_decay": decay}
        for (scale, decay), members in alike.items()
    ]


def adamw(named: Iterable[tuple[str, Tensor]], options: Optimizer) -> torch.optim.AdamW:
    groups = _groups(named, options)
    return torch.optim.AdamW(groups, betas=options.betas, eps=options.eps, fused=True)


@dataclass(frozen=True, eq=False)
class Stack:
    """The rows of a parameter that form one matrix, or one for each expert."""

    name: str
    parameter: Tensor
    first_row: int
    rows: int

    def _cut(self, whole: Tensor) -> Tensor:
        own = whole.narrow(-2, self.first_row, self.rows)
        return own if own.ndim == 3 else own[None]

    def weights(self) -> Tensor:
        """Returns a view [matrices, rows, columns]."""
        return self._cut(self.parameter.detach())

    def gradients(self) -> Tensor:
        assert self.parameter.grad is not None
        return self._cut(self.parameter.grad)


def _stacks(model: Llama) -> list[Stack]:
    """Lists the matrices of the blocks, other than the routers'."""
    stacks = []
    for prefix, module in model.named_modules():
        if isinstance(module, Attention):
            qkv = [heads * model.model.head_dim for heads in module.heads]
            parts = {"qkv": qkv, "out": [model.model.width]}
        elif isinstance(module, FeedForward | Experts):
            parts = {"gate_up": [module.down.shape[-1]] * 2, "down": [model.model.width]}
        else:
            continue
        for name, heights in parts.items():
            parameter = module.get_parameter(name)
            for index, rows in enumerate(heights):
                stacks.append(Stack(f"{prefix}.{name}", parameter, sum(heights[:index]), rows))
    return [stack for stack in stacks if stack.parameter.requires_grad]


class MatrixMuon:
    """Gives each matrix to torch.optim.Muon, which takes neither stacked nor fused ones."""

    def __init__(self, stacks: list[Stack], options: Optimizer) -> None:
        self.matrices = {stack: stack.weights().unbind() for stack in stacks}
        named = [(stack.name, matrix) for stack, own in self.matrices.items() for matrix in own]
        self.muon = torch.optim.Muon(
            _groups(named, options), momentum=options.momentum, adjust_lr_fn="match_rms_adamw"
        )
        self.param_groups = self.muon.param_groups

    def step(self) -> None:
        for stack, matrices in self.matrices.items():
            for matrix, gradient in zip(matrices, stack.gradients(), strict=True):
                matrix.grad = gradient
        self.muon.step()  # type: ignore[no-untyped-call]
        self.muon.zero_grad()


def _orthogonalize(x: Tensor) -> Tensor:
    """Takes torch.optim.Muon's Newton-Schulz iterations on x [matrices, rows, columns]."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalize(x.mT).mT
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, factor, x, beta=3.4445)
    return x


class BatchedMuon:
    """Makes the same update with one batched matmul for all the matrices of a shape."""

    def __init__(self, stacks: list[Stack], options: Optimizer, dtype: torch.dtype) -> None:
        self.momentum, self.dtype = options.momentum, dtype
        alike = defaultdict(list)
        for stack in stacks:
            settings = _settings(stack.name, stack.parameter, options)
            alike[*settings, stack.weights().shape[1:]].append(stack)
        self.param_groups: list[dict[str, Any]] = []
        for (scale, decay, _), members in alike.items():
            mean = torch.cat([stack.weights() for stack in members]).zero_()
            group = {"stacks": members, "mean": mean, "lr_scale": scale, "weight_decay": decay}
            self.param_groups.append(group)

    def step(self) -> None:
        for group in self.param_groups:
            gradients = torch.cat([stack.gradients() for stack in group["stacks"]])
            mean = group["mean"].lerp_(gradients, 1 - self.momentum)
            updates = _orthogonalize(gradients.lerp_(mean, self.momentum).to(self.dtype))
            weights = [stack.weights() for stack in group["stacks"]]
            size = 0.2 * math.sqrt(max(mean.shape[1:])) * group["lr"]
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            parts = torch.split(updates.to(mean.dtype), [len(own) for own in weights])
            torch._foreach_add_(weights, parts, alpha=-size)


def optimizers(
    model: nn.Module, options: Optimizer, batched_in: torch.dtype | None = None
) -> list[Updater]:
    """Muon is torch.optim's, unless `batched_in` gives a type for batched iterations."""
    named = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if options.is_plain_adamw:
        return [adamw(named.items(), options)]
    if not isinstance(model, Llama):
        raise ValueError("Muon and groups need a model whose tensors have starmoe's names")
    stacks = _stacks(model) if {"adamw": False, "muon": True}[options.type] else []
    for stack in stacks:
        named.pop(stack.name, None)
    updaters: list[Updater] = [adamw(named.items(), options)] if named else []
    if stacks:
        updaters.append(
            BatchedMuon(stacks, options, batched_in) if batched_in else MatrixMuon(stacks, options)
        )
    return updaters
