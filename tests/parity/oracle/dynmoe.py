"""DynMoE: a threshold for each expert, and a pool of experts that shrinks and grows."""

import torch
from torch.nn.functional import normalize

from oracle.router import Router, Routes, parameter


class Dynmoe(Router):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.gate = parameter(self.experts, model.width)
        self.threshold = parameter(self.experts)
        initial = self.options.initial_experts or 2 * self.k
        self.register_buffer("alive", (torch.arange(self.experts) < initial).float())
        self.register_buffer("window_counts", torch.zeros(self.experts))
        self.register_buffer("window_unrouted", torch.zeros(model.width))
        # What happened, so that tests can tell that they reached it.
        self.deaths, self.revivals, self.fallbacks = [], [], 0

    def forward(self, x, tokens):
        alive = self.alive > 0
        cosines = normalize(x, dim=1) @ normalize(self.gate, dim=1).T
        selected = self.choices.above(cosines, torch.where(alive, self.threshold, torch.inf))
        h = (self.alive * cosines.sigmoid() - self.threshold.sigmoid()).relu()
        votes = h + (h.sign() - h).detach()  # The sign, with the gradient of h.
        if not self.training:
            unrouted = ~selected.any(dim=1, keepdim=True)
            nearest = self.choices.top_among(alive & unrouted, cosines, 1)
            selected, votes = selected | nearest, votes + nearest
            self.fallbacks += nearest.sum().item()
        voters = torch.where(selected.any(dim=1), votes.sum(dim=1), 1)
        return Routes(cosines, selected, votes / voters[:, None], self._diversity_loss(alive))

    def _diversity_loss(self, alive):
        units = normalize(self.gate[alive], dim=1)
        overlap = torch.linalg.matrix_norm(units @ units.T - torch.eye(len(units)))
        return self.options.diversity_weight * (overlap + self.gate.norm(dim=1).mean())

    def end_step(self, step):
        period = self.options.adapt_every
        if not period:
            return
        place = (step.number - 1) % period + 1
        if period / 2 < place <= 3 * period / 4:
            self.window_counts += step.selected.sum(dim=0)
            self.window_unrouted += step.x[~step.selected.any(dim=1)].sum(dim=0)
            if place + 1 > 3 * period / 4:
                self._adapt(step.number)

    def _adapt(self, step):
        for expert in range(self.experts):
            if self.alive[expert] and self.window_counts[expert] == 0:
                self.alive[expert] = 0
                self.deaths.append((step, expert))
        if self.window_unrouted.any() and not self.alive.all():
            slot = self.alive.tolist().index(0)
            self.alive[slot], self.threshold[slot] = 1, 0
            self.gate[slot] = normalize(self.window_unrouted, dim=0)
            self.revivals.append((step, slot))
        self.window_counts.zero_()
        self.window_unrouted.zero_()

    def metrics(self):
        return {"alive_experts": self.alive.sum()}
