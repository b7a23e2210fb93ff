"""RMoE's router: one GRU for all layers, whose state gives the logits."""

import torch
from torch import nn

from oracle.router import parameter
from oracle.top_k import TopK


class Gru(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.input, self.input_bias = parameter(3 * width, width), parameter(3 * width)
        self.hidden, self.hidden_bias = parameter(3 * width, width), parameter(3 * width)
        self.state = None  # The last layer left this, in the pass under way.

    def forward(self, x):
        state = torch.zeros_like(x) if self.state is None else self.state
        weights = (self.input, self.hidden, self.input_bias, self.hidden_bias)
        self.state = torch.gru_cell(x, state, *weights)
        return self.state


class Recurrent(TopK):
    def __init__(self, model, choices):
        super().__init__(model, choices)
        self.state_projection = parameter(self.options.state_width, model.width)
        self.readout = parameter(self.experts, self.options.state_width)

    def logits(self, x, tokens):
        return tokens.all_layers.moe.router.gru(x @ self.state_projection.T) @ self.readout.T
