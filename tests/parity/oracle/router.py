"""What a router is shown, and what it answers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recipe import Training


@dataclass(frozen=True)
class Tokens:
    """What is known of a micro-batch beside x."""

    ids: Tensor  # [sequences, length]
    layer: int
    seed: int
    first_sample: int  # Samples are counted from the start of the run.
    step: int  # Steps are counted from 1.
    training: Training | None
    all_layers: nn.Module | None = None  # The tensors that the layers share.


@dataclass(frozen=True)
class Routes:
    scores: Tensor  # [T,E], for the z-loss and for batch priority.
    selected: Tensor  # [T,E] of bool.
    weights: Tensor  # [T,E]. Only the selected ones count.
    loss: Tensor | float = 0.0
    inputs: Tensor | None = None  # [T,D], if the router has changed x before it scored it.


def parameter(*shape):
    return nn.Parameter(torch.zeros(shape))


class Router(nn.Module):
    """forward(x [T,D], tokens) gives Routes. State starts as it does in a fresh model."""

    def __init__(self, model, choices):
        super().__init__()
        self.moe, self.options = model.moe, model.moe.router
        free = self.options.identity_experts + self.options.zero_experts
        self.experts, self.k = model.moe.experts + free, model.moe.top_k
        self.choices = choices

    def probabilities(self, scores):
        """Returns each token's distribution over the experts."""
        return scores.softmax(dim=-1)

    def expert_loss(self, experts, tokens):
        return 0.0

    def end_step(self, step):
        """Follows the optimizer's update. `step` is a model.Step."""

    def metrics(self):
        return {}
