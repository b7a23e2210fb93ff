"""STAR: linear logits, blended with those of a basis that follows the inputs' principal axes."""

from dataclasses import replace

import torch
from torch.nn.functional import normalize

from oracle.router import parameter
from oracle.top_k import TopK


class Star(TopK):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        experts = self.experts
        if self.options.interpolate:
            self.gate = parameter(experts, model.width)
            self.alpha = parameter(experts)
        if self.options.mix == "learned":
            self.mix = parameter(experts, experts)
        else:
            self.register_buffer("mix", torch.eye(experts), persistent=self.options.mix == "fixed")
        self.register_buffer("basis", torch.zeros(experts, model.width))
        self.inputs = []  # The inputs of every training micro-batch, after jitter.
        self.step_inputs = None  # The last step's inputs, joined.
        self.tokens = None  # These are the last training micro-batch's.

    def logits(self, x, tokens):
        if self.training:
            if self.options.basis_init == "pca" and not self.inputs:
                self._start_from_principal_axes(x.detach())
            self.inputs.append(x.detach())
            self.tokens = tokens
            if self.options.update == "before_route":
                self._learn(x.detach())
        subspace = x @ (self.mix @ self.basis).T
        if not self.options.interpolate:
            return subspace
        share = self.alpha.sigmoid()
        return share * (x @ self.gate.T) + (1 - share) * subspace

    def rows(self):
        share = self.alpha.sigmoid()[:, None]
        return share * self.gate + (1 - share) * self.mix @ self.basis

    def _start_from_principal_axes(self, x):
        """Each axis takes the sign that brings it nearer to the row that it replaces."""
        axes = torch.linalg.eigh(x.T @ x).eigenvectors.flip(1).T[: self.experts]
        self.basis = axes * (axes * self.basis).sum(dim=1, keepdim=True).sign()

    def _learn(self, x):
        options, step, training = self.options, self.tokens.step, self.tokens.training
        rate = options.hebbian_rate
        if options.gha_final_rate is not None:
            course = replace(training.optimizer, lr=rate, min_lr=options.gha_final_rate)
            rate = course.rate(step, training.steps)
        if options.gha_decay_steps:
            rate /= 1 + step / options.gha_decay_steps
        for _ in range(options.gha_iterations):
            y = x @ self.basis.T
            change = (y.T @ x - (y.T @ y).tril() @ self.basis) / len(x)
            if options.gha_rule == "scale_free":
                change = change / y.square().mean(dim=0)[:, None]
            self.basis = normalize(self.basis + rate * change, dim=1)

    def end_step(self, step):
        super().end_step(step)
        self.step_inputs = step.inputs
        if self.options.update == "per_step":
            self._learn(self.step_inputs)

    def metrics(self):
        x = self.step_inputs
        moment = x.T @ x / len(x)
        top = torch.linalg.eigvalsh(moment).flip(0)[: self.experts]
        span, _ = torch.linalg.qr(self.basis.T)
        energy = self.mix.square() @ top
        return {
            "captured_variance": (span.T @ moment @ span).trace() / top.sum(),
            "gate_share": self.alpha.sigmoid().mean() if self.options.interpolate else 0,
            "energy_cv": energy.std(correction=0) / energy.mean(),
        }
