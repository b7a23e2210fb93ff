"""The discrete choices of routing, which carry no gradient."""

import math

import torch


class Choices:
    """Makes choices, and notes the closest call: one that rounding decides proves nothing."""

    def __init__(self):
        self.margin = math.inf

    def _note(self, gaps):
        # An exact tie is no close call, since it goes to the lower index.
        self.margin = min([self.margin, *gaps[gaps > 0].tolist()])

    def top(self, values, count, dim=-1):
        """A mask of the `count` highest along `dim`."""
        ordered, order = values.detach().sort(dim=dim, descending=True, stable=True)
        if 0 < count < values.shape[dim]:
            last, following = ordered.select(dim, count - 1), ordered.select(dim, count)
            self._note((last - following) / last.abs())
        return order.argsort(dim=dim) < count

    def top_among(self, eligible, values, count, dim=-1):
        return eligible & self.top(torch.where(eligible, values, -math.inf), count, dim)

    def above(self, values, bound):
        self._note((values - bound).detach().abs())
        return values > bound
