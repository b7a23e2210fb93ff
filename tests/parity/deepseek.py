"""DeepSeek-MoE, which transformers lacks: Llama's attention, with routed and shared experts."""

import json

import torch
from safetensors.torch import save_file
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM


class _Ffn(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x):
        return self.down_proj(nn.functional.silu(self.gate_proj(x)) * self.up_proj(x))


class _Moe(nn.Module):
    def __init__(self, width, keys):
        super().__init__()
        inner, experts = keys["moe_intermediate_size"], keys["n_routed_experts"]
        self.top_k = keys["num_experts_per_tok"]
        self.gate = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(_Ffn(width, inner) for _ in range(experts))
        self.shared_experts = _Ffn(width, keys["n_shared_experts"] * inner)

    def forward(self, x):
        probabilities = self.gate(x).softmax(-1)
        best = probabilities.topk(self.top_k)
        weights = torch.zeros_like(probabilities).scatter(-1, best.indices, best.values)
        outputs = torch.stack([expert(x) for expert in self.experts], -2)
        return (weights[..., None] * outputs).sum(-2) + self.shared_experts(x)


class DeepSeek(LlamaForCausalLM):
    def __init__(self, keys):
        super().__init__(LlamaConfig(**keys))
        self.keys = keys
        for n, layer in enumerate(self.model.layers):
            if n >= keys["first_k_dense_replace"] and n % keys["moe_layer_freq"] == 0:
                layer.mlp = _Moe(keys["hidden_size"], keys)

    def save_pretrained(self, folder, **_):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.keys | {"model_type": "deepseek"}))
        save_file(self.state_dict(), folder / "model.safetensors")
