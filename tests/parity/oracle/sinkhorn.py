"""Sinkhorn: training selects on exp(logits) with its rows and columns scaled to even sums."""

from oracle.router import Router, Routes, parameter


class Sinkhorn(Router):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.gate = parameter(self.experts, model.width)

    def forward(self, x, tokens):
        logits = x @ self.gate.T
        plan = logits.detach().exp()
        for _ in range(self.options.iterations if self.training else 0):
            plan = plan / plan.sum(dim=1, keepdim=True) / len(x)
            plan = plan / plan.sum(dim=0) / self.experts
        weights = logits.sigmoid() if self.k == 1 else logits.softmax(dim=-1)
        return Routes(logits, self.choices.top(plan, self.k), weights)
