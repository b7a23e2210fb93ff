"""One batch of labelled texts or images, as files for the program and tensors for transformers."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from program import Run


@dataclass(frozen=True)
class Batch:
    path: Path
    data: dict  # More keys of a recipe's data section.
    inputs: dict
    targets: torch.Tensor

    def their_logits(self, model):
        """Computes transformers' logits in fp64, so that any difference is the program's."""
        return model.double()(**self.inputs).logits

    def our_logits(self, starmoe, model, device="cpu"):
        command = [starmoe.path.parent / "starmoe_classifier_logits", model, device, self.path]
        command += self.data.get("text_columns", [])
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        return torch.tensor(np.frombuffer(output, np.float32)).reshape(len(self.targets), -1)

    def step(self, starmoe, out, model, *overrides):
        """Changes no weight, and leaves the batch's gradient as AdamW's first moment."""
        recipe = {
            "out": out,
            "device": "cpu",
            "precision": "fp32",
            "model": model,
            "data": {"train": [self.path], "shuffle": False} | self.data,
            "train": {"steps": 1, "batch_size": len(self.targets)},
            "optimizer": {"lr": 0, "min_lr": 0, "betas": [0, 0.95], "clip_norm": 0},
        }
        out.with_suffix(".json").write_text(json.dumps(recipe, default=str))
        starmoe("train", out.with_suffix(".json"), *overrides)
        return Run(out)


def text_batch(path, tokenizer, columns, targets, context):
    """Writes JSON lines. Targets that are not whole numbers are for regression."""
    rows = zip(*columns.values(), targets, strict=True)
    lines = (json.dumps(dict(zip([*columns, "label"], row, strict=True))) for row in rows)
    path.write_text("\n".join(lines))
    inputs = tokenizer(
        *columns.values(), padding=True, truncation=True, max_length=context, return_tensors="pt"
    )
    data = {"text_columns": list(columns), "regression": isinstance(targets[0], float)}
    return Batch(path, data, dict(inputs), torch.tensor(targets))


def image_batch(folder, processor):
    """Makes a batch of the images in class folders. Training must not augment them."""
    files = sorted(folder.glob("*/*"))
    classes = sorted({file.parent for file in files})
    pixels = processor([Image.open(file).convert("RGB") for file in files])["pixel_values"]
    inputs = {"pixel_values": torch.tensor(np.array(pixels)).double()}
    targets = torch.tensor([classes.index(file.parent) for file in files])
    return Batch(folder, {"least_crop_area": 1, "flip": False}, inputs, targets)


def assert_close_logits(ours, theirs, tolerance):
    """Prints the difference, which pytest's -rP shows."""
    assert ours.shape == theirs.shape
    assert theirs.std(0).mean() > 100 * tolerance, "the examples' logits are too alike to tell"
    error = (ours - theirs).abs().max().item()
    print(f"logits differ by {error:.2g} of {theirs.abs().max().item():.2g}")
    assert error < tolerance
