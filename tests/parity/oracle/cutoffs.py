"""Quantiles from counts above 512 levels."""

import torch
from torch import nn

_LEVELS = 512


def counts_above(merits):
    """[T,C] -> [C, levels]. A merit is spread evenly over the unit below its position."""
    positions = _LEVELS / 2 * (1 + merits.detach() / (2 + merits.detach().abs()))
    return (positions[..., None] - torch.arange(_LEVELS)).clamp(0, 1).sum(dim=0)


def cutoff(counts, wanted):
    """[C]: where the counts, joined by straight lines, fall to `wanted`."""
    slack = 1e-4 * wanted
    shares = (counts[:, :-1] - wanted + slack) / (2 * slack - counts.diff())
    squashed = (0.5 + shares.clamp(0, 1).sum(dim=1)) / (_LEVELS / 2) - 1
    return 2 * squashed / (1 - squashed.abs())


class RunningCounts(nn.Module):
    def __init__(self, columns, decay):
        super().__init__()
        self.decay, self.pending, self.tokens = decay, 0, 0
        self.register_buffer("counts_above", torch.zeros(columns, _LEVELS))
        self.register_buffer("average_mass", torch.zeros(1))

    def add(self, counts, tokens):
        self.pending, self.tokens = self.pending + counts, self.tokens + tokens

    def end_step(self):
        total = self.decay * self.counts_above * self.average_mass
        total += (1 - self.decay) * self.pending / self.tokens
        self.average_mass = self.decay * self.average_mass + (1 - self.decay)
        self.counts_above = total / self.average_mass
        self.pending, self.tokens = 0, 0


class FurtherExperts(RunningCounts):
    """The first expert, and those whose merits pass the cut-off that k − 1 usually do."""

    def __init__(self, k, choices):
        super().__init__(1, 0.8)
        self.k, self.choices = k, choices

    def cutoff(self):
        return cutoff(self.counts_above, self.k - 1)[0]

    def select(self, logits, merits):
        first = self.choices.top(logits, 1)
        allowed = self.choices.top_among(~first, merits, 4 * self.k - 1)
        if self.training:
            self.add(counts_above(merits[allowed][:, None]), len(logits))
        if not self.average_mass:
            return self.choices.top(logits, self.k)
        return first | allowed & self.choices.above(merits, self.cutoff())
