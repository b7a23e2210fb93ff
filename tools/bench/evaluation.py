"""Times the evaluation of each MoE family beside transformers, in bf16, on random weights.

The models have their published widths, heads and k. They have four layers, 16 experts and 8,192
tokens, so that they fit anywhere and their blocks take most of the time.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from program import make_parser
from tokens import read_samples, write_tokens

_LENGTH, _VOCAB = 1024, 8192
_COMMON: dict[str, Any] = {"vocab_size": _VOCAB, "num_hidden_layers": 4, "pad_token_id": None}
_DEEPSEEK = {
    "hidden_size": 2048, "num_attention_heads": 16, "num_key_value_heads": 16, "q_lora_rank": None,
    "moe_intermediate_size": 1408, "n_shared_experts": 2, "num_experts_per_tok": 6,
    "n_routed_experts": 16, "first_k_dense_replace": 0,
}  # fmt: skip
# What is not given is transformers' default, which is the published value.
_SHAPES: dict[str, dict[str, Any]] = {
    "Granite 1B-A400M": {
        "model_type": "granitemoe", "hidden_size": 1024, "intermediate_size": 512,
        "num_attention_heads": 16, "num_key_value_heads": 8, "num_local_experts": 16,
        "num_experts_per_tok": 8, "embedding_multiplier": 12, "residual_multiplier": 0.22,
        "attention_multiplier": 1 / 64, "logits_scaling": 6},
    "DeepSeek-V2-Lite": _DEEPSEEK | {"model_type": "deepseek_v2"},
    "Moonlight (DeepSeek-V3)": _DEEPSEEK | {
        "model_type": "deepseek_v3", "n_group": 1, "topk_group": 1},
    "GLM-4.5-Air": {"model_type": "glm4_moe", "head_dim": 128, "n_routed_experts": 16,
                    "first_k_dense_replace": 0, "attention_bias": True},
    "gpt-oss": {"model_type": "gpt_oss", "num_local_experts": 16},
    "Gemma 4 26B-A4B": {
        "model_type": "gemma4_text", "hidden_size": 2816, "intermediate_size": 2112,
        "num_attention_heads": 16, "num_key_value_heads": 8, "num_global_key_value_heads": 2,
        "attention_k_eq_v": True, "enable_moe_block": True, "num_experts": 16, "top_k_experts": 8,
        "moe_intermediate_size": 704, "hidden_size_per_layer_input": 0, "sliding_window": 1024,
        "final_logit_softcapping": 30.0},
    "Qwen3.5-35B-A3B": {"model_type": "qwen3_5_moe_text", "num_experts": 16},
}  # fmt: skip


@torch.no_grad()
def random_model(keys: dict[str, Any]) -> PreTrainedModel:
    """Repeats one run of random numbers, since drawing them all would take longer than the rest."""
    config = AutoConfig.for_model(**_COMMON | keys)
    with torch.device("meta"):
        model: PreTrainedModel = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    model.to_empty(device="cpu").tie_weights()
    torch.manual_seed(0)
    run = (0.02 * torch.randn(1_000_003)).bfloat16()
    for name, tensor in model.state_dict().items():
        for part in tensor.view(-1).split(len(run)):
            part.copy_(run[: len(part)] + float("norm" in name or "scal" in name))
    return model


@torch.no_grad()
def their_pass(
    folder: Path, experts: str, sample: torch.Tensor, rounds: int
) -> tuple[float, float]:
    """Returns the least seconds that a sample took, and its loss."""
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.bfloat16, experts_implementation=experts
    )
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        logits = model(sample[None, :-1], use_cache=False).logits[0]
        loss = torch.nn.functional.cross_entropy(logits.float(), sample[1:]).item()
        times.append(time.perf_counter() - start)
    return min(times), loss


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print(
        "| Tokens/s | starmoe | `eager` | `grouped_mm` | Over the faster | Relative gap in loss |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name, keys in _SHAPES.items():
        with tempfile.TemporaryDirectory(dir=".") as temporary:
            folder = Path(temporary)
            random_model(keys).save_pretrained(folder)
            tokens = np.random.default_rng(0).integers(_VOCAB, size=9 * _LENGTH + 1)
            data = write_tokens(folder / "tokens", tokens)
            command = [
                "eval",
                folder,
                "--task",
                "perplexity",
                "--data",
                data,
                "--precision",
                "bf16",
            ]
            command += ["--seq-len", str(_LENGTH), "--batch-tokens", str(_LENGTH), "--limit"]
            # The difference between nine samples and one leaves out the loading.
            one, nine = (
                [options.starmoe.measure(*command, limit) for _ in range(options.rounds)]
                for limit in "19"
            )
            ours = (min(run[1] for run in nine) - min(run[1] for run in one)) / 8
            sample = torch.tensor(read_samples(data, _LENGTH)[0])
            theirs = [
                their_pass(folder, way, sample, options.rounds) for way in ("eager", "grouped_mm")
            ]
        rates = " | ".join(
            f"{_LENGTH / seconds:,.0f}" for seconds in (ours, theirs[0][0], theirs[1][0])
        )
        gap = abs(one[0][0]["loss"] / theirs[0][1] - 1)
        print(f"| {name} | {rates} | {min(theirs)[0] / ours:.2f} | {gap:.0e} |", flush=True)


if __name__ == "__main__":
    main()
