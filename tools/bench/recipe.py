"""A model and its training, in terms that both starmoe and the PyTorch peers can follow."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Router:
    type: str = "linear"
    normalize_weights: bool = False
    gha_rate: float = 5e-5
    gha_iterations: int = 1
    gha_rule: str = "fixed"

    def recipe(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if self.type == "star" or "gha" not in k}


@dataclass(frozen=True)
class Moe:
    experts: int = 8
    top_k: int = 2
    expert_width: int = 512
    layers: tuple[int, ...] | None = None  # None means all.
    shared_width: int = 0
    balance_weight: float = 0.01
    z_loss_weight: float = 0.0
    router: Router = field(default_factory=Router)

    def recipe(self) -> dict[str, Any]:
        keys = {k: v for k, v in vars(self).items() if v is not None}
        keys["balance_loss"] = {"type": "switch", "weight": keys.pop("balance_weight")}
        return keys | {"router": self.router.recipe()}


@dataclass(frozen=True)
class Model:
    layers: int = 4
    width: int = 256
    heads: int = 4
    kv_heads: int = 4
    head_dim: int = 64
    ffn_width: int = 1024
    vocab_size: int = 8192
    rope_theta: float = 10000.0
    norm_eps: float = 1e-5
    tie_embeddings: bool = False
    init_std: float = 0.02
    moe: Moe = field(default_factory=Moe)

    def recipe(self) -> dict[str, Any]:
        return vars(self) | {"moe": self.moe.recipe()}


@dataclass(frozen=True)
class Optimizer:
    lr: float = 3e-3
    schedule: str = "cosine"
    warmup_steps: int = 0
    min_lr: float = 0.0
    betas: tuple[float, float] = (0.9, 0.95)
    eps: float = 1e-8
    weight_decay: float = 0.1
    clip_norm: float = 1.0  # 0 turns clipping off.

    def rate(self, step: int, steps: int) -> float:
        """The learning rate of a step, counted from 1."""
        if step <= self.warmup_steps:
            return self.lr * step / self.warmup_steps
        progress = (step - self.warmup_steps) / (steps - self.warmup_steps)
        left = {
            "constant": 1.0,
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
        }
        return self.min_lr + (self.lr - self.min_lr) * left[self.schedule]


@dataclass(frozen=True)
class Training:
    steps: int
    seq_len: int
    batch_size: int
    micro_batch_size: int
    eval_every: int
    optimizer: Optimizer = field(default_factory=Optimizer)
    precision: str = "fp32"
    device: str = "cpu"
