"""What the parity tests share: their data, and what they mean by agreement."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import tokens
from recipe import Optimizer


def random_corpus(folder, vocab_size, training):
    """Tokens of uneven frequency, so that there is something to learn; 7 samples to validate."""
    trained = training.steps * training.batch_size * training.seq_len
    return tokens.random_corpus(folder, vocab_size, trained, 7 * training.seq_len)


def one_gradient(training):
    """One step, after which AdamW's first moment is the gradient itself."""
    return replace(training, steps=1, optimizer=Optimizer(betas=(0.0, 0.95), clip_norm=0.0))


def read_tensors(checkpoint, group):
    """Joins the slices that the ranks saved of the group "model" or "optimizer"."""
    files = {file.name: load_file(file) for file in checkpoint.glob(f"{group}-*.safetensors")}
    tensors = {}
    for name, tensor in json.loads((checkpoint / "manifest.json").read_text())["tensors"].items():
        slices = sorted(tensor["slices"], key=lambda part: part["first"])
        if slices[0]["file"] in files:
            flat = torch.cat([files[part["file"]][name].flatten() for part in slices])
            tensors[name] = flat.reshape(tensor["shape"])
    return tensors


def read_gradients(checkpoint):
    state = read_tensors(checkpoint, "optimizer")
    return {name.removesuffix(".mean"): t for name, t in state.items() if name.endswith(".mean")}


def changes(after, before):
    """Training moves a weight by a small part of its size, so its change is the finer test."""
    return {name: tensor.double() - before[name] for name, tensor in after.items()}


def assert_same_curves(ours, theirs, names=("loss", "aux_loss", "grad_norm", "lr", "valid_loss")):
    for name in names:
        assert ours[name] == pytest.approx(theirs[name], rel=1e-4), name


def assert_same_tensors(ours, theirs, tolerance=1e-4):
    """Every element within `tolerance` of its own tensor's largest."""
    assert ours.keys() == theirs.keys()
    wrong = {}
    for name, expected in theirs.items():
        assert ours[name].shape == expected.shape, name
        error, largest = (ours[name] - expected).abs().max(), expected.abs().max()
        if not error <= tolerance * largest:
            wrong[name] = f"off by {error:.3g} of {largest:.3g}"
    assert not wrong
