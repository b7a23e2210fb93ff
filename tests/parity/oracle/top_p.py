"""Top-p: experts by falling probability, until their sum passes a threshold."""

import torch

from oracle.cutoffs import FurtherExperts
from oracle.top_k import OwnSelection


class TopP(OwnSelection):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.mass_left = FurtherExperts(self.k, choices)

    def select(self, x, logits):
        p = logits.softmax(dim=-1)
        before = (p[:, None, :] * (p[:, None, :] > p[:, :, None])).sum(dim=-1)
        steered = self.mass_left.select(logits, (1 - before).clamp(min=1e-6).log())
        if self.options.threshold is None:
            return steered
        return ~self.choices.above(before, self.options.threshold)

    def own_loss(self, x, logits, selected, weights, tokens):
        entropy = torch.distributions.Categorical(logits=logits).entropy()
        return self.options.entropy_weight * entropy.mean()

    def end_step(self, step):
        super().end_step(step)
        self.mass_left.end_step()

    def metrics(self):
        return {"threshold": self.options.threshold or 1 - self.mass_left.cutoff().exp()}
