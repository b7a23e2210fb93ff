"""The top-k options, and the linear and cosine routers."""

import math

import torch
from torch.nn.functional import cosine_similarity

from oracle import balance, cutoffs, draws, gate_losses
from oracle.router import Router, Routes, parameter


def _shares(values):
    return values / values.sum(dim=-1, keepdim=True)


class TopK(Router):
    """A subclass gives logits(x, tokens) [T,E]."""

    def __init__(self, model, choices):
        super().__init__(model, choices)
        has_bias = self.options.bias_rate or self.options.quantile_balancing
        self.register_buffer("bias", torch.zeros(self.experts) if has_bias else None)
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
        loss = self.moe.balance_weight * loss
        if options.orthogonality_weight:
            loss = loss + options.orthogonality_weight * gate_losses.orthogonality(self.rows())
        return Routes(logits, selected, options.weight_scale * weights, loss, x)

    def expert_loss(self, experts, tokens):
        if not self.options.erc_weight:
            return 0.0
        gate = self.rows()[: self.moe.experts]
        uniform = draws.uniform_for_step("erc", tokens, *gate.shape)
        own_gates = experts.gate_up.chunk(2, dim=1)[0]
        return self.options.erc_weight * gate_losses.erc(
            gate, own_gates, uniform, self.options.erc_alpha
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

    def _balance_loss(self, clean, logits, tokens, plain=None):
        p = self.probabilities(logits)
        if plain is None:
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
        if self.options.quantile_balancing:
            merits = self._affinities(step.scores) + self.bias
            margins = merits - merits.topk(self.k + 1).values[:, -1:]
            counts = cutoffs.counts_above(4 * self.experts * margins) / len(margins)
            self.bias -= cutoffs.cutoff(counts, self.k / self.experts) / (4 * self.experts)
            self.bias -= self.bias.mean()
        elif self.bias is not None:
            counts = step.selected.sum(dim=0).double()
            self.bias += self.options.bias_rate * (counts.mean() - counts).sign()


class Linear(TopK):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.gate = parameter(self.experts, model.width)

    def logits(self, x, tokens):
        return x @ self.gate.T

    def rows(self):
        return self.gate


class OwnSelection(Linear):
    """A subclass gives select(x, logits) and, for training, own_loss."""

    def forward(self, x, tokens):
        logits = self.logits(x, tokens)
        selected, weights = self.select(x.detach(), logits.detach()), logits.softmax(dim=-1)
        if not self.training:
            return Routes(logits, selected, weights)
        loss = self.moe.balance_weight * self._balance_loss(logits, logits, tokens, selected)
        return Routes(
            logits, selected, weights, loss + self.own_loss(x, logits, selected, weights, tokens)
        )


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
