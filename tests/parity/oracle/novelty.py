"""Novelty: each further expert also for what the earlier ones' bases leave of the token."""

import torch

from oracle.top_k import OwnSelection


class Novelty(OwnSelection):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        rank = self.options.basis_rank or min(8, max(1, model.width // 16))
        self.register_buffer("bases", torch.zeros(self.experts, rank, model.width))
        self.moments = 0  # [E,D,D], over the step so far.

    def select(self, x, logits):
        left = x
        selected = last = self.choices.top(logits, 1)
        for _ in range(self.k - 1):
            basis = self.bases[last.double().argmax(dim=1)]  # [T,R,D]
            left = left - torch.einsum("trd,tr->td", basis, torch.einsum("trd,td->tr", basis, left))
            novelty = torch.einsum("erd,td->ter", self.bases, left).square().sum(dim=-1)
            merits = logits + self.options.strength * novelty.log()
            last = self.choices.top_among(~selected, merits, 1)
            selected = selected | last
        return selected

    def own_loss(self, x, logits, selected, weights, tokens):
        self.moments += torch.einsum("te,ti,tj->eij", weights * selected, x, x).detach()
        return 0.0

    def end_step(self, step):
        super().end_step(step)
        for basis, moment in zip(self.bases, self.moments, strict=True):
            if moment.any():
                hebb = basis @ moment / torch.linalg.matrix_norm(basis @ moment)
                basis += self.options.basis_rate * (hebb - hebb @ basis.T @ basis)
            basis.copy_(1.5 * basis - 0.5 * basis @ basis.T @ basis)
        self.moments = 0
