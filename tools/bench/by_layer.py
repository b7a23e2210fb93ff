"""Evaluates and probes a random model of DeepSeek-V2-Lite's shape under --memory-gib.

The whole model takes 29 GiB of disk. With --layers low enough to fit in memory, --whole also runs
each command without the limit, and compares the results.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from program import make_parser
from tokens import write_tokens

_SHAPE: dict[str, Any] = {
    "model_type": "deepseek_v2", "hidden_size": 2048, "intermediate_size": 10944,
    "num_attention_heads": 16, "q_lora_rank": None, "moe_intermediate_size": 1408,
    "num_experts_per_tok": 6, "first_k_dense_replace": 1,
}  # fmt: skip


def write_model(folder: Path, layers: int) -> int:
    """Writes a file for each tensor, whose values repeat one random run. Returns their bytes."""
    config = AutoConfig.for_model(**_SHAPE, num_hidden_layers=layers)
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    run = (0.02 * torch.randn(1_000_003)).bfloat16()
    values = run.repeat(2 + max(shape.numel() for shape in shapes.values()) // len(run))
    files = {name: f"{index}.safetensors" for index, name in enumerate(shapes)}
    for index, (name, shape) in enumerate(shapes.items()):
        tensor = values[997 * index :][: shape.numel()].view(shape)
        save_file({name: tensor + 1 if "norm" in name else tensor}, folder / files[name])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return 2 * sum(shape.numel() for shape in shapes.values())


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--layers", type=int, default=27)
    parser.add_argument("--memory-gib", default="6")
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--measures", default="essi,output_essi,coherence,factorial,frozen_route")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        folder = Path(temporary)
        print(f"The weights take {write_model(folder, options.layers) / 2**30:.1f} GiB.\n")
        data = write_tokens(
            folder / "tokens", np.random.default_rng(0).integers(1 << 16, size=4097)
        )
        probe = ["--tokens", "4096", "--basis-rank", "4", "--layers", str(options.layers // 2)]
        probe += ["--measures", options.measures, "--overwrite", "--out"]
        commands = {"eval": ["--task", "perplexity"], "probe": [*probe, str(folder / "found")]}
        print("| Command | Seconds | Peak GiB | Whole: seconds | Peak GiB | Same results |")
        print("|---|--:|--:|--:|--:|---|")
        for name, own in commands.items():
            command = [name, folder, "--data", data, "--seq-len", "256", *own]
            report, seconds, peak = options.starmoe.measure(
                *command, "--memory-gib", options.memory_gib
            )
            row = f"| `{name}` | {seconds:.1f} | {peak / 2**30:.2f} |"
            if options.whole:
                whole, seconds, peak = options.starmoe.measure(*command)
                row += f" {seconds:.1f} | {peak / 2**30:.2f} | {whole == report} |"
            print(row, flush=True)


if __name__ == "__main__":
    main()
