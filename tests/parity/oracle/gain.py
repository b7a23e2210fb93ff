"""Gain: further experts while the estimated gain in loss passes a price."""

import math

import torch

from oracle.cutoffs import FurtherExperts
from oracle.router import parameter
from oracle.top_k import OwnSelection


class Gain(OwnSelection):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.estimator = parameter(self.experts, model.width)
        self.gains = FurtherExperts(self.k, choices)

    def _deviations(self, x):
        return (x.detach() @ self.estimator.T / math.sqrt(x.shape[1])).exp()

    def select(self, x, logits):
        gains = (logits.softmax(dim=-1) * self._deviations(x)).square()
        return self.gains.select(logits, gains.log() / 2)

    def own_loss(self, x, logits, selected, weights, tokens):
        @torch.enable_grad()
        def learn(all_slopes):
            ran = all_slopes != 0
            slopes, deviations = all_slopes[ran], self._deviations(x)[ran]
            scale = (slopes / deviations).detach().square().mean().sqrt()
            surprise = -2 * torch.distributions.Normal(0, scale * deviations).log_prob(slopes)
            share = tokens.training.micro_batch_size / tokens.training.batch_size
            (share * self.options.estimate_weight * surprise.sum() / len(x)).backward()

        weights.register_hook(learn)
        return 0.0

    def end_step(self, step):
        super().end_step(step)
        self.gains.end_step()

    def metrics(self):
        return {"log_price": 2 * self.gains.cutoff()}
