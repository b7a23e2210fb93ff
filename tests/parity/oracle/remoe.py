"""ReMoE: ReLU gates, held near k for each token by an adaptive L1 loss."""

import torch

from oracle.router import Router, Routes, parameter


class Remoe(Router):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.gate = parameter(self.experts, model.width)
        self.register_buffer("l1_coefficient", torch.tensor([self.options.l1_start]))

    def forward(self, x, tokens):
        logits = x @ self.gate.T
        selected, gates = self.choices.above(logits, 0), logits.relu()
        overlap = (selected.double().mean(dim=0) * gates.mean(dim=0)).sum()
        loss = self.l1_coefficient.item() * self.experts / self.k * overlap
        return Routes(logits, selected, gates, loss)

    def end_step(self, step):
        if step.model_excess_pairs > 0:
            self.l1_coefficient *= self.options.l1_factor
        else:
            self.l1_coefficient = (self.l1_coefficient / self.options.l1_factor).clamp(min=1e-30)

    def metrics(self):
        return {"l1_coefficient": self.l1_coefficient[0]}
