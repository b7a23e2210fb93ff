"""Expert choice: each expert takes its best tokens, or in evaluation those past its cut-off."""

import math

import torch

from oracle.router import Router, Routes, parameter

_DECAY = 0.99


class ExpertChoice(Router):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.gate = parameter(self.experts, model.width)
        # The moving average is cutoff × cutoff_mass, and the mass is Adam's 1 − decay^steps.
        self.register_buffer("cutoff", torch.zeros(self.experts))
        self.register_buffer("cutoff_mass", torch.zeros(1))
        self.lowest_taken = []  # [E] for each of the step's micro-batches.

    def forward(self, x, tokens):
        logits = x @ self.gate.T
        p = logits.softmax(dim=-1)
        if not self.training and self.options.evaluation == "causal":
            return Routes(logits, self.choices.above(p, self.cutoff), p)

        quota = math.floor((self.moe.capacity_factor or 1) * len(x) * self.k / self.experts)
        selected = self.choices.top(p, max(1, quota), dim=0)
        if self.training:
            self.lowest_taken.append(torch.where(selected, p.detach(), math.inf).amin(dim=0))
        return Routes(logits, selected, p)

    def end_step(self, step):
        latest, self.lowest_taken = torch.stack(self.lowest_taken).mean(dim=0), []
        average = _DECAY * self.cutoff * self.cutoff_mass + (1 - _DECAY) * latest
        self.cutoff_mass = _DECAY * self.cutoff_mass + (1 - _DECAY)
        self.cutoff = average / self.cutoff_mass
