"""A Llama whose experts all see every token, and are then weighted by a router's answer."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from oracle.capacity import within_capacity
from oracle.choices import Choices
from oracle.dynmoe import Dynmoe
from oracle.expert_choice import ExpertChoice
from oracle.gain import Gain
from oracle.hash import Hash
from oracle.novelty import Novelty
from oracle.recurrent import Gru, Recurrent
from oracle.remoe import Remoe
from oracle.router import Tokens
from oracle.sinkhorn import Sinkhorn
from oracle.star import Star
from oracle.threshold import Threshold
from oracle.top_k import Cosine, Linear
from oracle.top_p import TopP
from torch_moe import Experts, FeedForward, Llama

ROUTERS = {
    "linear": Linear,
    "cosine": Cosine,
    "star": Star,
    "expert_choice": ExpertChoice,
    "remoe": Remoe,
    "dynmoe": Dynmoe,
    "hash": Hash,
    "top_p": TopP,
    "threshold": Threshold,
    "sinkhorn": Sinkhorn,
    "recurrent": Recurrent,
    "novelty": Novelty,
    "gain": Gain,
}


@dataclass(frozen=True)
class Step:
    """One layer's view of an optimizer step, over all of its N tokens."""

    number: int  # Numbers start at 1.
    x: Tensor  # [N,D]
    selected: Tensor  # [N,E]
    kept: Tensor  # [N,E]: selected, and not dropped.
    scores: Tensor  # [N,E]
    inputs: Tensor  # [N,D]: x as the router saw it, after any jitter.
    model_excess_pairs: int  # The pairs that all layers selected beyond their k for each token.


_BY_EXPERT = ("selected", "kept", "scores")


class DenseMixture(nn.Module):
    def __init__(self, model, choices):
        super().__init__()
        self.moe, self.choices = model.moe, choices
        self.router = ROUTERS[self.moe.router.type](model, choices)
        self.experts = Experts(model.width, self.moe)
        shared_width = self.moe.shared_width
        self.shared = FeedForward(model.width, shared_width) if shared_width else None
        self.tokens = None  # Set before each pass.
        self.passes = []  # Each has a micro-batch's part of the tensors of a Step.

    def forward(self, x):
        routes = self.router(x, self.tokens)
        kept = routes.selected
        if self.training:
            if self.moe.capacity_factor:
                kept = within_capacity(routes, self.moe, self.choices)
            inputs = x if routes.inputs is None else routes.inputs
            self.passes.append(
                [part.detach() for part in (x, routes.selected, kept, routes.scores, inputs)]
            )

        gate, up = torch.einsum("td,ewd->tew", x, self.experts.gate_up).chunk(2, dim=-1)
        outputs = torch.einsum("tew,edw->ted", silu(gate) * up, self.experts.down)
        real, copies = self.moe.experts, self.moe.router.identity_experts
        y = torch.einsum("te,ted->td", (routes.weights * kept)[:, :real], outputs)
        y = y + (routes.weights * routes.selected)[:, real : real + copies].sum(1, keepdim=True) * x
        if self.shared is not None:
            y = y + self.shared(x)
        z_loss = routes.scores.logsumexp(dim=-1).square().mean()
        of_experts = self.router.expert_loss(self.experts, self.tokens)
        return y, routes.loss + of_experts + self.moe.z_loss_weight * z_loss


def _load_metrics(step):
    counts = step.kept.sum(dim=0).double()
    load = counts / counts.sum()
    return {
        "load": load,
        "load_entropy": torch.special.entr(load).sum() / math.log(len(load)),
        "dead_experts": (counts == 0).sum(),
        "experts_per_token": counts.sum() / len(step.x),
        "unrouted_share": (~step.selected.any(dim=1)).double().mean(),
        "dropped_pairs": step.selected.sum() - counts.sum(),
    }


def _routing_metrics(step, router):
    """These describe what the router wanted, before any pair was dropped."""
    p, wanted = router.probabilities(step.scores), step.selected.sum(dim=0).double()
    x = step.inputs
    shares = [
        step.selected[tokens].double().mean(dim=0).index_fill(0, torch.tensor(expert), 0).max()
        for expert, tokens in enumerate(step.selected.T)
        if wanted[expert] >= max(1, wanted.mean() / 10)
    ]
    metrics = {
        "max_overload": wanted.max() / wanted.mean() - 1,
        "decision_entropy": torch.special.entr(p).sum(dim=1).mean(),
        "coactivation": max(shares, default=0),
        "input_mean_share": x.mean(dim=0).square().sum() / x.square().sum(dim=1).mean(),
    }
    if router.k < len(wanted):
        ranked = p.sort(dim=1, descending=True).values
        metrics["margin"] = (1 - ranked[:, router.k] / ranked[:, router.k - 1]).mean()
    return metrics


def _of_layer(model, layer):
    """Picks that layer's own counts, where the model has a tuple of them."""
    index = (model.moe.layers or range(model.layers)).index(layer)
    counts = {key: getattr(model.moe, key) for key in ("experts", "top_k")}
    own = {key: count[index] for key, count in counts.items() if isinstance(count, tuple)}
    return replace(model, moe=replace(model.moe, **own))


class Oracle(Llama):
    def __init__(self, model, seed, training=None):
        choices = Choices()
        super().__init__(model, lambda layer: DenseMixture(_of_layer(model, layer), choices))
        self.all_layers = None
        if model.moe.router.type == "recurrent":
            router = nn.ModuleDict({"gru": Gru(model.moe.router.state_width)})
            self.all_layers = nn.ModuleDict({"moe": nn.ModuleDict({"router": router})})
        self.double()
        self.choices, self.seed, self.run = choices, seed, training
        self.mixtures = {n: block.moe for n, block in enumerate(self.layers) if block.sparse}
        self.step, self.samples_seen = 1, 0

    def forward(self, samples):
        shared = self.all_layers
        if shared is not None:
            shared.moe.router.gru.state = None
        for layer, mixture in self.mixtures.items():
            mixture.tokens = Tokens(
                samples[:, :-1], layer, self.seed, self.samples_seen, self.step, self.run, shared
            )
        if self.training:
            self.samples_seen += len(samples)
        return super().forward(samples)

    @torch.no_grad()
    def end_step(self):
        """Updates the routers' state, and returns their metrics."""
        seen = {}
        for layer, mixture in self.mixtures.items():
            seen[layer] = [torch.cat(parts) for parts in zip(*mixture.passes, strict=True)]
            mixture.passes = []
        excess = sum(
            selected.sum().item() - self.mixtures[layer].moe.top_k * len(selected)
            for layer, (_, selected, *_) in seen.items()
        )

        metrics = {}
        for layer, mixture in self.mixtures.items():
            step = Step(self.step, *seen[layer], excess)
            mixture.router.end_step(step)
            real = mixture.moe.experts
            step = replace(step, **{n: getattr(step, n)[:, :real] for n in _BY_EXPERT})
            common = _load_metrics(step) | _routing_metrics(step, mixture.router)
            for name, value in (common | mixture.router.metrics()).items():
                metrics[f"router/{layer}/{name}"] = torch.as_tensor(value).tolist()
        self.step += 1
        return metrics
