"""Expert threshold: an expert takes the tokens whose logit is above its cut-off."""

from oracle.cutoffs import RunningCounts, counts_above, cutoff
from oracle.router import Router, Routes, parameter


class Threshold(Router):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.gate = parameter(self.experts, model.width)
        self.logits = RunningCounts(self.experts, self.options.cutoff_decay)

    def forward(self, x, tokens):
        logits, counts = x @ self.gate.T, self.logits.counts_above
        if self.training:
            self.logits.add(counts_above(logits), len(x))
            if tokens.step <= self.options.warmup_steps:
                counts = counts_above(logits) / len(x)
        if not counts.any():
            return Routes(logits, self.choices.top(logits, self.k), logits.sigmoid())
        selected = self.choices.above(logits, cutoff(counts, self.k / self.experts))
        return Routes(logits, selected, logits.sigmoid())

    def end_step(self, step):
        self.logits.end_step()
