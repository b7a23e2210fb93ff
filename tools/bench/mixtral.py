"""transformers' Mixtral, with the interface and the tensor names of torch_moe."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization
from transformers import MixtralConfig, MixtralForCausalLM

from recipe import Model
from torch_moe import read_weights

_LAYER_PARTS = {
    "attention_norm": ["input_layernorm.weight"],
    "attention.qkv": [f"self_attn.{part}_proj.weight" for part in "qkv"],
    "attention.out": ["self_attn.o_proj.weight"],
    "ffn_norm": ["post_attention_layernorm.weight"],
    "moe.router.gate": ["mlp.gate.weight"],
    "moe.experts.gate_up": ["mlp.experts.gate_up_proj"],
    "moe.experts.down": ["mlp.experts.down_proj"],
}


class _Bf16(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.bfloat16()


class Mixtral(nn.Module):
    def __init__(self, model: Model, experts_implementation: str = "eager") -> None:
        super().__init__()
        config = MixtralConfig(
            vocab_size=model.vocab_size,
            hidden_size=model.width,
            intermediate_size=model.moe.expert_width,
            num_hidden_layers=model.layers,
            num_attention_heads=model.heads,
            num_key_value_heads=model.kv_heads,
            head_dim=model.head_dim,
            rms_norm_eps=model.norm_eps,
            rope_parameters={"rope_type": "default", "rope_theta": model.rope_theta},
            tie_word_embeddings=model.tie_embeddings,
            initializer_range=model.init_std,
            num_local_experts=model.moe.experts,
            num_experts_per_tok=model.moe.top_k,
        )
        self.inner = MixtralForCausalLM(config)
        self.inner.set_experts_implementation(experts_implementation)
        # Its balance loss pools the layers and does not divide by k. This matches it at balance.
        self.balance_weight = model.moe.balance_weight * model.layers / model.moe.top_k

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        output = self.inner(
            samples[:, :-1], use_cache=False, output_router_logits=self.balance_weight > 0
        )
        loss = nn.functional.cross_entropy(output.logits.flatten(0, 1), samples[:, 1:].flatten())
        if self.balance_weight == 0:
            return loss, torch.zeros_like(loss)
        return loss, self.balance_weight * output.aux_loss

    def parts(self) -> dict[str, list[nn.Parameter]]:
        """Maps each tensor of a starmoe checkpoint to the parameters that it stacks by rows."""
        names = {"embedding": ["model.embed_tokens.weight"], "norm": ["model.norm.weight"]}
        if not self.inner.config.tie_word_embeddings:
            names["head"] = ["lm_head.weight"]
        for layer in range(self.inner.config.num_hidden_layers):
            for ours, theirs in _LAYER_PARTS.items():
                names[f"layers.{layer}.{ours}"] = [f"model.layers.{layer}.{n}" for n in theirs]
        return {ours: [self.inner.get_parameter(n) for n in names[ours]] for ours in names}

    def load(self, checkpoint: Path) -> None:
        weights = read_weights(checkpoint)
        for name, parts in self.parts().items():
            pieces = torch.split(weights[name], [len(part) for part in parts])
            for part, piece in zip(parts, pieces, strict=True):
                part.detach().copy_(piece)

    def cast_experts_to_bf16(self) -> None:
        """Does for grouped_mm what autocast does for other matmuls. The weights stay in fp32."""
        for layer in range(self.inner.config.num_hidden_layers):
            experts = self.inner.get_submodule(f"model.layers.{layer}.mlp.experts")
            for name in ("gate_up_proj", "down_proj"):
                register_parametrization(experts, name, _Bf16(), unsafe=True)
