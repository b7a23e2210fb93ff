"""A model for both sides to start from. It is drawn here, so the oracle's course and its closest
choice depend on a seed alone, and not on the program's rounding.
"""

import json

import torch
import xxhash
from safetensors.torch import save_file
from torch.nn.functional import normalize

from oracle.model import Oracle

_WEIGHTS = "model-00000.safetensors"


def draw_weights(model, seed):
    """Nothing keeps a neutral value such as α = 0 or a norm of 1, which could hide a mistake."""
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for name, fresh in Oracle(model, seed).state_dict().items():
        normal = torch.randn(fresh.shape, generator=generator, dtype=torch.float64)
        match name.rpartition(".")[2]:
            case "norm" | "attention_norm" | "ffn_norm" | "log_scale":
                value = 1 + 0.2 * normal
            case "alpha" | "table" | "estimator":
                value = normal
            case "basis" | "mix":
                value = normalize(normal, dim=1)
            case "bases":
                value = torch.linalg.qr(normal.mT).Q.mT.contiguous()
            case "bias" | "threshold":
                value = 0.05 * normal
            case "alive" | "window_counts" | "window_unrouted":
                value = fresh
            case "cutoff" | "cutoff_mass" | "l1_coefficient" | "counts_above" | "average_mass":
                value = fresh
            case _:
                value = model.init_std * normal
        weights[name] = value.float()
    return weights


def write_checkpoint(folder, section, weights):
    """Writes only what `init_from` needs, the model section included, as in docs/runs.md."""
    folder.mkdir()
    save_file(weights, folder / _WEIGHTS)
    described = {"family": "llama"} | section
    (folder / "recipe.yaml").write_text(json.dumps({"model": described, "data": {"seq_len": 1024}}))
    manifest = {
        "format": "starmoe-checkpoint",
        "version": 1,
        "counters": {},
        "tensors": {
            name: {"shape": t.shape, "slices": [{"file": _WEIGHTS, "first": 0, "count": t.numel()}]}
            for name, t in weights.items()
        },
        "files": {
            file.name: {"bytes": file.stat().st_size, "xxh3": _hash(file.read_bytes())}
            for file in folder.iterdir()
        },
    }
    checksum = _hash(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"xxh3": checksum}))
    return folder


def _hash(data):
    return xxhash.xxh3_64_hexdigest(data)
