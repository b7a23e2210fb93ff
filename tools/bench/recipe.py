"""A model and its training, in terms that both starmoe and the PyTorch peers can follow."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any


def _given(section: object) -> dict[str, Any]:
    return {key: value for key, value in vars(section).items() if value is not None}


@dataclass(frozen=True)
class Router:
    """The keys of every type of router, with the defaults of docs/recipe-keys.md."""

    type: str = "linear"

    # linear, cosine, star and recurrent
    score: str = "softmax"
    normalize_weights: bool = False
    straight_through: bool = False
    weight_scale: float = 1.0
    bias_rate: float = 0.0
    quantile_balancing: bool = False
    groups: int = 1
    top_groups: int | None = None  # None means all.
    jitter: float = 0.0
    noise: float = 0.0
    identity_experts: int = 0
    zero_experts: int = 0
    orthogonality_weight: float = 0.0
    erc_weight: float = 0.0
    erc_alpha: float = 1.0

    # star
    mix: str = "learned"
    interpolate: bool = True
    basis_init: str = "random"
    update: str = "before_route"
    gha_rule: str = "fixed"
    gha_rate: float | None = None  # None means the rule's own.
    gha_final_rate: float | None = None  # None means that the rate follows no schedule.
    gha_decay_steps: int = 0
    gha_iterations: int = 1

    projection_width: int = 256  # cosine
    evaluation: str = "causal"  # expert_choice

    # remoe
    l1_start: float = 1e-8
    l1_factor: float = 1.2

    # dynmoe
    initial_experts: int = 0
    adapt_every: int = 100
    diversity_weight: float = 0.01

    # top_p
    threshold: float | None = None  # None means that it is steered.
    entropy_weight: float = 1e-4

    # threshold
    cutoff_decay: float = 0.9
    warmup_steps: int = 100

    iterations: int = 12  # sinkhorn
    state_width: int = 32  # recurrent
    estimate_weight: float = 0.01  # gain

    # novelty
    basis_rank: int = 0
    basis_rate: float = 0.3
    strength: float = 4.0

    @staticmethod
    def from_resolved(section: dict[str, Any]) -> "Router":
        router = Router(**section)
        return replace(router, top_groups=None) if router.top_groups == router.groups else router

    @property
    def hebbian_rate(self) -> float:
        default = {"fixed": 5e-5, "scale_free": 0.02}[self.gha_rule]
        return default if self.gha_rate is None else self.gha_rate

    def recipe(self) -> dict[str, Any]:
        """Leaves out defaults, since a type refuses the keys of the others."""
        defaults = {key.name: key.default for key in fields(self)}
        return {k: v for k, v in vars(self).items() if k == "type" or v != defaults[k]}


@dataclass(frozen=True)
class Moe:
    experts: int = 8
    top_k: int = 2
    expert_width: int = 512
    layers: tuple[int, ...] | None = None  # None means all.
    shared_width: int = 0
    capacity_factor: float = 0.0
    drop_order: str = "weight"
    balance_type: str = "switch"
    balance_weight: float = 0.01
    z_loss_weight: float = 0.0
    router: Router = field(default_factory=Router)

    def recipe(self) -> dict[str, Any]:
        keys = _given(self)
        balance = {"type": keys.pop("balance_type"), "weight": keys.pop("balance_weight")}
        return keys | {"balance_loss": balance, "router": self.router.recipe()}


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
class Group:
    match: str
    lr_scale: float = 1.0
    weight_decay: float | None = None  # None means the same as without a group.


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
    type: str = "adamw"
    momentum: float = 0.95  # muon
    groups: tuple[Group, ...] = ()

    # wsd
    decay_steps: int | None = None  # None means a fifth of the steps.
    decay_shape: str = "linear"

    @property
    def is_plain_adamw(self) -> bool:
        return self.type == "adamw" and not self.groups

    def recipe(self) -> dict[str, Any]:
        """Leaves out the momentum unless it applies, since AdamW refuses that key."""
        keys = _given(self) | {"groups": [_given(group) for group in self.groups]}
        return {k: v for k, v in keys.items() if k != "momentum" or self.type == "muon"}

    def rate(self, step: int, steps: int) -> float:
        """The learning rate of a step, counted from 1."""
        if step <= self.warmup_steps:
            return self.lr * step / self.warmup_steps
        shape, last_at_peak = self.schedule, self.warmup_steps
        if shape == "wsd":
            decay_steps = steps // 5 if self.decay_steps is None else self.decay_steps
            shape, last_at_peak = self.decay_shape, max(last_at_peak, steps - decay_steps)
        if step <= last_at_peak:
            return self.lr
        progress = (step - last_at_peak) / (steps - last_at_peak)
        left = {
            "constant": 1.0,
            "linear": 1 - progress,
            "cosine": (1 + math.cos(math.pi * progress)) / 2,
            "sqrt": 1 - math.sqrt(progress),
        }
        return self.min_lr + (self.lr - self.min_lr) * left[shape]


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


def from_resolved(recipe: dict[str, Any], steps: int) -> tuple[Model, Training]:
    """Reads the recipe that `starmoe check --json` prints. Only the router's type is kept, and its
    weights are normalized above top 1, as Mixtral's are."""

    def shared(kind: type, section: dict[str, Any]) -> dict[str, Any]:
        values = {key.name: section.get(key.name) for key in fields(kind)}
        return {key: value for key, value in values.items() if isinstance(value, int | float | str)}

    moe, train, options = recipe["model"]["moe"], recipe["train"], recipe["optimizer"]
    if train["only"] or train["freeze"] or options["skip_spikes"]:
        raise ValueError("the peers lack train.only, train.freeze and optimizer.skip_spikes")
    router = Router(moe["router"]["type"], normalize_weights=moe["top_k"] > 1)
    model = Model(**shared(Model, recipe["model"]), moe=Moe(**shared(Moe, moe), router=router))
    groups = tuple(Group(**group) for group in options["groups"])
    optimizer = Optimizer(
        **shared(Optimizer, options), betas=tuple(options["betas"]), groups=groups
    )
    sizes = (recipe["data"]["seq_len"], train["batch_size"], train["micro_batch_size"])
    return model, Training(steps, *sizes, steps, optimizer, device=recipe["device"])
