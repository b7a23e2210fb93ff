"""Hash routing: a token's id fixes its experts."""

import torch

from oracle.router import Router, Routes


class Hash(Router):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.register_buffer("table", torch.zeros(model.vocab_size, self.experts))

    def forward(self, x, tokens):
        rows = self.table[tokens.ids.flatten()]
        return Routes(rows, self.choices.top(rows, self.k), torch.full_like(rows, 1 / self.k))
