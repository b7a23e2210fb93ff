"""Saves the router inputs, scores and routes of a transformers MoE, for `starmoe probe`.

python -m starmoe.capture_routes MODEL --data c4.jsonl code.jsonl.gz --out capture.safetensors
"""

import argparse
import gzip
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

Tensors = tuple[torch.Tensor, ...]


def documents(path: Path, field: str) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield json.loads(line)[field]
            except (ValueError, KeyError, TypeError):
                raise SystemExit(f"{path}:{number}: not JSON with a field '{field}'") from None


def moe_blocks(model: nn.Module) -> dict[int, tuple[nn.Module, nn.Module]]:
    """Each layer's router and experts, by the names that transformers gives them."""
    blocks = {}
    for name, module in model.named_modules():
        parts = dict(module.named_children())
        router, layer = parts.get("router", parts.get("gate")), re.findall(r"\.(\d+)", name)
        if "experts" in parts and router is not None and layer:
            blocks[int(layer[0])] = router, parts["experts"]
    return blocks


def watch(layer: int, router: nn.Module, experts: nn.Module, seen: dict[str, torch.Tensor]) -> None:
    """Makes each pass leave that layer's four [T, ...] tensors in `seen`."""

    def keep(**tensors: torch.Tensor) -> None:
        seen.update({f"layers.{layer}.{name}": x.flatten(0, -2) for name, x in tensors.items()})

    def after_router(_: nn.Module, arguments: Tensors, result: torch.Tensor | Tensors) -> None:
        scores = result if isinstance(result, torch.Tensor) else result[0]
        keep(inputs=arguments[0], scores=scores.float())

    # What the experts get has passed any bias or group limit.
    def before_experts(_: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        chosen, weights = (*arguments, *named.values())[1:3]
        keep(experts=chosen.int(), weights=weights.float())

    router.register_forward_hook(after_router)
    experts.register_forward_pre_hook(before_experts, with_kwargs=True)


@torch.inference_mode()
def capture(
    model: PreTrainedModel, sources: list[list[int]], layers: list[int] | None, tokens: int
) -> dict[str, torch.Tensor]:
    blocks = moe_blocks(model)
    found = sorted(blocks)
    if not found or not set(layers or ()) <= set(found):
        raise SystemExit(f"the layers with a router and experts are {found}")
    if layers is None:
        layers = found if len(found) <= 4 else [found[len(found) * i // 4] for i in (1, 2, 3)]
    seen: dict[str, torch.Tensor] = {}
    for layer in layers:
        watch(layer, *blocks[layer], seen)

    share, generator = tokens / sum(map(len, sources)), torch.Generator().manual_seed(0)
    parts = defaultdict(list)
    for source, ids in enumerate(sources):
        model.base_model(input_ids=torch.tensor([ids], device=model.device), use_cache=False)
        seen["sources"] = torch.full([len(ids)], source)
        kept = torch.rand(len(ids), generator=generator) < share
        for name, tensor in seen.items():
            parts[name].append(tensor.cpu()[kept])
    return {name: torch.cat(pieces) for name, pieces in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a folder or hub name")
    parser.add_argument("--data", type=Path, nargs="+", required=True, help="JSON lines, or .gz")
    parser.add_argument("--out", type=Path, required=True, help="a new .safetensors file")
    parser.add_argument("--text-field", default="text")
    parser.add_argument("--sources", type=int, default=512, help="documents, over all the files")
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--tokens", type=int, default=262144, help="roughly the number to keep")
    parser.add_argument("--layers", type=int, nargs="+", help="default: as starmoe probe's")
    options = parser.parse_args()
    if options.out.exists() or options.out.suffix != ".safetensors":
        parser.error("--out must be a new file, and end in .safetensors")
    options.out.parent.mkdir(parents=True, exist_ok=True)

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    each = -(-options.sources // len(options.data))
    sources = [
        tokenizer(text[: 64 * options.seq_len]).input_ids[: options.seq_len]
        for path in options.data
        for text in itertools.islice(documents(path, options.text_field), each)
    ]
    sources = [ids for ids in sources if len(ids) > 1]
    if not sources:
        parser.error("--data has no document of two tokens or more")
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype="auto", device_map="auto")
    save_file(capture(model, sources, options.layers, options.tokens), options.out)


if __name__ == "__main__":
    main()
