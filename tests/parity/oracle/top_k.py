"""The top-k options, and the linear and cosine routers."""

import math

import torch
from torch.nn.functional import cosine_similarity

from oracle import balance, draws
from oracle.router import Router, Routes, parameter


def _shares(values):
    return values / values.sum(dim=-1, keepdim=True)


class TopK(Router):
    """A subclass gives logits(x, tokens) [T,E]."""

    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.register_buffer("bias", torch.zeros(self.experts) if self.options.bias_rate else None)
        self.deviation = self.options.noise / self.experts
        self.plain_choices = []  # The choices in the step's micro-batches so far.

    def forward(self, x, tokens):
        options = self.options
        if self.training and options.jitter:
            x = x * (1 + options.jitter * (2 * draws.uniform("jitter", tokens, x.shape[1]) - 1))
        clean = logits = self.logits(x, tokens)
        if self.training and options.noise:
            logits = clean + self.deviation * draws.normal("noise", tokens, self.experts)

        s = self._affinities(logits)
        selected = self._select(s if self.bias is None else s + self.bias)
        if options.straight_through:
            weights = s / (s * selected).sum(dim=-1, keepdim=True).detach()
        else:
            weights = _shares(s * selected) if options.normalize_weights else s
        loss = self._balance_loss(clean, logits, tokens) if self.training else 0.0
        return Routes(
            logits, selected, options.weight_scale * weights, self.moe.balance_weight * loss, x
        )

    def _affinities(self, logits):
        return logits.sigmoid() if self.options.score == "sigmoid" else logits.softmax(dim=-1)

    def probabilities(self, scores):
        return _shares(self._affinities(scores))

    def _select(self, values):
        runs = values.unflatten(1, (self.options.groups, -1))  # [T, groups, E / groups]
        best_runs = self.options.top_groups or self.options.groups
        counted = min(max(1, self.k // best_runs), runs.shape[-1])
        worth = runs.topk(counted).values.sum(dim=-1)
        eligible = self.choices.top(worth, best_runs)[..., None].expand_as(runs).flatten(1)
        return self.choices.top_among(eligible, values, self.k)

    def _balance_loss(self, clean, logits, tokens):
        p = self.probabilities(logits)
        plain = self.choices.top(p, self.k)  # p is in the order of the logits.
        self.plain_choices.append(plain)
        match self.moe.balance_type:
            case "none":
                return 0.0
            case "switch":
                return balance.switch(plain, p, self.k)
            case "gshard":
                return balance.switch(self.choices.top(p, 1), p, 1)
            case "sequence":
                shape = (*tokens.ids.shape, self.experts)
                return balance.switch(plain.view(shape), p.view(shape), self.k)
            case "global":
                return balance.switch(torch.cat(self.plain_choices), p, self.k)
            case "load_importance":
                clean_p = self.probabilities(clean)
                return balance.load_importance(clean_p, logits, self.k, self.deviation)

    def end_step(self, step):
        self.plain_choices = []
        if self.bias is not None:
            counts = step.selected.sum(dim=0).double()
            self.bias += self.options.bias_rate * (counts.mean() - counts).sign()


class Linear(TopK):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.gate = parameter(self.experts, model.width)

    def logits(self, x, tokens):
        return x @ self.gate.T


class Cosine(TopK):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        inner = self.options.projection_width
        self.projection = parameter(inner, model.width)
        self.offset = parameter(inner)
        self.centroids = parameter(self.experts, inner)
        self.log_scale = parameter(1)

    def logits(self, x, tokens):
        projected = x @ self.projection.T + self.offset
        cosines = cosine_similarity(projected[:, None], self.centroids, dim=-1)
        return cosines * self.log_scale.clamp(max=math.log(100)).exp()
