"""Small random models of each family that can be imported, in awkward shapes."""

import copy
import json
import os
import subprocess
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

from deepseek import DeepSeek

VOCAB = 131
TOKENS = np.random.default_rng(0).integers(VOCAB, size=45).tolist()

_SHAPE = {
    "vocab_size": VOCAB, "hidden_size": 36, "intermediate_size": 29, "num_hidden_layers": 2,
    "num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 64,
    "bos_token_id": None, "eos_token_id": None, "pad_token_id": None,
}  # fmt: skip
_LLAMA3 = {
    "rope_type": "llama3", "factor": 5.0, "low_freq_factor": 0.5, "high_freq_factor": 3.0,
    "original_max_position_embeddings": 24,
}  # fmt: skip


@dataclass(frozen=True)
class Family:
    model_type: str
    keys: dict
    file_type: torch.dtype = torch.float32
    shard_size: str = "1GB"
    fused: bool = False
    as_version_4: bool = False
    exported_as: str = ""  # If it is not the same family.

    def stores_less_one(self, name):
        return "qwen3_5" in self.model_type and "norm" in name and "linear_attn" not in name

    def save(self, folder):
        """Returns the model, in fp32 with the values that the files hold."""
        torch.manual_seed(0)
        keys = copy.deepcopy(_SHAPE | self.keys)
        if self.model_type == "deepseek":
            model = DeepSeek(keys)
        else:
            config = AutoConfig.for_model(self.model_type, **keys)
            model = AutoModelForCausalLM.from_config(config, experts_implementation="eager")
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                is_factor = "norm" in name or "scale" in name
                parameter.normal_(float(is_factor and not self.stores_less_one(name)), 0.2)
                parameter.copy_(parameter.to(self.file_type))
            for name, buffer in model.named_buffers():
                if name.endswith(("correction_bias", "layer_scalar")):
                    buffer.add_(0.2 * torch.randn_like(buffer))
        copy.deepcopy(model).to(self.file_type).save_pretrained(
            folder, max_shard_size=self.shard_size, save_original_format=not self.fused
        )
        if self.as_version_4:
            edit_config(folder, _to_version_4)
        return model.eval()


def _to_version_4(config):
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    rope["type"] = rope.pop("rope_type")
    config["rope_scaling"] = None if rope["type"] == "default" else rope
    for newer in ("qkv_bias", "layer_types"):
        config.pop(newer, None)


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


_MOE = {"num_experts": 6, "num_experts_per_tok": 2}
_QWEN = _MOE | {"moe_intermediate_size": 11, "num_hidden_layers": 4}
FAMILIES = {
    "llama": Family("llama", {"rope_theta": 300.0, "head_dim": 10, "tie_word_embeddings": True}),
    "llama3": Family("llama", {"rope_theta": 50.0, "head_dim": 16, "rope_scaling": _LLAMA3},
                     torch.bfloat16),
    "llama3_version_4": Family("llama", {"rope_theta": 50.0, "rope_scaling": _LLAMA3},
                               as_version_4=True),
    "llama_linear_biased": Family(
        "llama", {"attention_bias": True, "rope_scaling": {"rope_type": "linear", "factor": 3.0}},
        torch.float16, "20KB", as_version_4=True),
    "mixtral_fused": Family("mixtral", _MOE | {"head_dim": 8, "rope_theta": 77.0}, fused=True),
    "mixtral_version_4": Family("mixtral", _MOE | {"sliding_window": 12}, torch.float16, "50KB",
                                as_version_4=True),
    "olmoe": Family("olmoe", _MOE | {"num_experts_per_tok": 3, "rope_theta": 500.0}),
    "olmoe_clipped": Family(
        "olmoe", _MOE | {"clip_qkv": 0.9, "attention_bias": True, "norm_topk_prob": True},
        torch.bfloat16, fused=True),
    "qwen2_moe": Family(
        "qwen2_moe", _QWEN | {"shared_expert_intermediate_size": 13, "decoder_sparse_step": 2},
        torch.bfloat16, "50KB", as_version_4=True),
    "qwen2_moe_fused": Family(
        "qwen2_moe", _QWEN | {"shared_expert_intermediate_size": 5, "mlp_only_layers": [2],
                              "norm_topk_prob": True, "qkv_bias": False}, fused=True),
    "qwen3_moe": Family("qwen3_moe", _QWEN | {"head_dim": 14, "mlp_only_layers": [0],
                                              "norm_topk_prob": True, "rope_theta": 1e6}),
    "qwen3_moe_fused": Family("qwen3_moe", _QWEN | {"head_dim": 4, "num_experts_per_tok": 1},
                              torch.float16, "50KB", fused=True),
    "deepseek": Family("deepseek", {
        "num_hidden_layers": 5, "n_routed_experts": 6, "num_experts_per_tok": 3,
        "moe_intermediate_size": 7, "n_shared_experts": 2, "first_k_dense_replace": 1,
        "moe_layer_freq": 2, "rope_theta": 900.0, "scoring_func": "softmax"},
        exported_as="qwen2_moe"),
}  # fmt: skip

_YARN = {"rope_type": "yarn", "factor": 6.0, "original_max_position_embeddings": 40,
         "rope_theta": 30.0, "beta_fast": 4.0}  # fmt: skip
_ROUTED = {"n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 7,
           "first_k_dense_replace": 1, "num_hidden_layers": 3}  # fmt: skip
_GROUPED = _ROUTED | {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.7}
_LATENT = {"num_key_value_heads": 6, "kv_lora_rank": 14, "qk_nope_head_dim": 6,
           "qk_rope_head_dim": 8, "v_head_dim": 7}  # fmt: skip
_GEMMA = {
    "num_hidden_layers": 4, "head_dim": 6, "global_head_dim": 16, "sliding_window": 9,
    "layer_types": ["sliding_attention", "full_attention"] * 2, "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
}  # fmt: skip
# These have blocks that Llama lacks.
NEWER_FAMILIES = {
    "llama_yarn_biased": Family("llama", {"rope_parameters": _YARN, "mlp_bias": True}),
    "mistral": Family("mistral", {"sliding_window": 7, "head_dim": 10}),
    "qwen2": Family("qwen2", {"use_sliding_window": True, "sliding_window": 5,
                              "max_window_layers": 1}, as_version_4=True),
    "qwen3": Family("qwen3", {"head_dim": 14, "tie_word_embeddings": True}, torch.bfloat16),
    "granite": Family("granitemoe", {
        "num_local_experts": 5, "embedding_multiplier": 3.0, "attention_multiplier": 0.2,
        "residual_multiplier": 0.6, "logits_scaling": 1.5, "tie_word_embeddings": True}),
    "deepseek_v2_lite": Family("deepseek_v2", _ROUTED | _LATENT | {
        "q_lora_rank": None, "rope_parameters": _YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}},
        as_version_4=True),
    "deepseek_v2": Family("deepseek_v2", _GROUPED | _LATENT | {
        "q_lora_rank": 9, "topk_method": "group_limited_greedy"}, fused=True),
    "deepseek_v3": Family("deepseek_v3", _GROUPED | _LATENT | {
        "q_lora_rank": 9, "rope_parameters": _YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}}),
    "moonlight": Family("deepseek_v3", _ROUTED | _LATENT | {
        "q_lora_rank": None, "n_group": 1, "topk_group": 1, "rope_interleave": False,
        "n_shared_experts": 2, "norm_topk_prob": False}),
    "glm": Family("glm4_moe", _GROUPED | {"head_dim": 12, "attention_bias": True,
                                          "use_qk_norm": True}),
    "gpt_oss": Family("gpt_oss", {
        "num_local_experts": 6, "num_experts_per_tok": 2, "head_dim": 8, "sliding_window": 6,
        "swiglu_limit": 1.25, "rope_parameters": _YARN | {"truncate": False}}),
    "gemma_dense": Family("gemma4_text", _GEMMA),
    "gemma": Family("gemma4_text", _GEMMA | {
        "enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 11,
        "attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    "qwen3_5": Family("qwen3_5_moe_text", _QWEN | {
        "head_dim": 16, "shared_expert_intermediate_size": 5, "linear_num_key_heads": 2,
        "linear_num_value_heads": 4, "linear_key_head_dim": 19, "linear_value_head_dim": 11,
        "rms_norm_eps": 1e-3,  # A head may read next to nothing, which its norm then magnifies.
        "layer_types": ["linear_attention"] * 2 + ["full_attention", "linear_attention"]}),
}  # fmt: skip
FAMILIES |= NEWER_FAMILIES


class WithLoss(nn.Module):
    """Wraps a model so that it returns the two losses that torch_train expects."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, samples):
        logits = self.inner(samples[:, :-1]).logits
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())
        return loss, torch.zeros(())


def load(folder):
    """Loads with stock transformers, which must find every tensor and leave none."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


def their_logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def our_logits(starmoe, model, tokens=TOKENS, precision="fp32", device="cpu", cached=False):
    """With `cached`, the tokens go through generation's cache, a few at a time."""
    build = starmoe.path.parent
    on_host = {"LD_LIBRARY_PATH": str(build / "cuda_host")} if device == "cuda" else {}
    command = [build / "starmoe_logits", model, precision, device, str(int(cached))]
    command += map(str, tokens)
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | on_host)
    return np.frombuffer(output.stdout, np.float32).reshape(len(tokens), -1)


def assert_same_logits(ours, theirs):
    assert theirs.std() > 0.5
    assert np.abs(ours - theirs).max() < 1e-4
