"""BERT and ViT against transformers, on small random models: logits and every gradient."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy, mse_loss
from transformers import BertTokenizer, ViTImageProcessorPil

from checks import assert_same_tensors, changes, read_gradients
from classifiers import (
    CONTEXT,
    FFN_WIDTH,
    HEADS,
    IMAGE_SIZE,
    LAYERS,
    NORM_EPS,
    PATCH,
    WIDTH,
    Experts,
    as_our_tensors,
    put_experts,
    small_bert,
    small_vit,
)
from labelled import Batch, assert_close_logits, image_batch, text_batch
from oracle.muon import exact_muon
from start import write_checkpoint
from test_pixels import framed
from torch_moe import read_weights

_TOLERANCE = 2e-5
_CLASSES = [0, 0, 1, 2, 2, 2]
_MEAN, _STD = [0.4, 0.5, 0.7], [0.2, 0.35, 0.3]


@dataclass(frozen=True)
class Case:
    model: Any
    preprocessor: Any  # A tokenizer, or an image processor.
    batch: Batch
    folder: Path

    def save(self, **options):
        self.model.save_pretrained(self.folder, **options)
        self.preprocessor.save_pretrained(self.folder)
        return self.folder


def _bert(tmp_path, sentences, columns, targets):
    letters = "abdeiklmnorstuvz"
    pieces = [*letters, *(start + end for start in "bdklmn" for end in ("a", "e", "on"))]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *pieces]
    words += [f"##{piece}" for piece in pieces]
    tokenizer = BertTokenizer({word: index for index, word in enumerate(words)})
    texts = {name: sentences[i :: len(columns)][: len(targets)] for i, name in enumerate(columns)}
    batch = text_batch(tmp_path / "texts.jsonl", tokenizer, texts, targets, CONTEXT)
    assert len(batch.inputs["attention_mask"].sum(1).unique()) > 2
    outputs = 1 if batch.data["regression"] else len(set(targets))
    return Case(small_bert(len(words), outputs), tokenizer, batch, tmp_path / "parent")


def _write_images(folder):
    draw = np.random.default_rng(0)
    for index, label in enumerate(_CLASSES):
        (folder / f"class_{label}").mkdir(parents=True, exist_ok=True)
        pixels = draw.integers(256, size=(*draw.integers(11, 40, size=2), 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"class_{label}" / f"{index}.png")
    return folder


def _vit(tmp_path):
    size = {"height": IMAGE_SIZE, "width": IMAGE_SIZE}
    processor = ViTImageProcessorPil(size=size, image_mean=_MEAN, image_std=_STD)
    batch = image_batch(_write_images(tmp_path / "images"), processor)
    return Case(small_vit(outputs=3), processor, batch, tmp_path / "parent")


@pytest.fixture
def case(request, tmp_path, sentences):
    match request.param:
        case "bert":
            return _bert(tmp_path, sentences, ["first", "second"], _CLASSES)
        case "bert_single":
            return _bert(tmp_path, sentences, ["text"], [1, 0, 0, 1, 1, 0])
        case "bert_regression":
            return _bert(tmp_path, sentences, ["first", "second"], [0.5, -1.25, 3.0, 0.0, 2.5, 1.0])
    return _vit(tmp_path)


@pytest.fixture
def cuda_on_host(starmoe, monkeypatch):
    if not any((starmoe.path.parent / "cuda_host").glob("*.so")):
        pytest.skip("no CUDA toolkit")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(starmoe.path.parent / "cuda_host"))


def _assert_same_logits(starmoe, case, source, device="cpu"):
    ours = case.batch.our_logits(starmoe, source, device)
    assert_close_logits(ours, case.batch.their_logits(case.model), _TOLERANCE)


def _assert_same_gradients(starmoe, case, source, *overrides, smoothing=0.0):
    logits, targets = case.batch.their_logits(case.model), case.batch.targets
    if targets.is_floating_point():
        loss = mse_loss(logits[:, 0], targets.double())
    else:
        loss = cross_entropy(logits, targets, label_smoothing=smoothing)
    loss.backward()
    overrides += (f"data.label_smoothing={smoothing}",)
    run = case.batch.step(starmoe, source.with_name("run"), {"init_from": source}, *overrides)
    assert run.curves()["loss"][1] == pytest.approx(loss.item(), rel=_TOLERANCE)
    ours, theirs = read_gradients(run.checkpoint()), as_our_tensors(case.model, lambda p: p.grad)
    assert_same_tensors(ours, theirs, _TOLERANCE)
    worst = max((ours[name] - t).abs().max() / t.abs().max() for name, t in theirs.items())
    print(f"gradients differ by {worst:.2g} of their tensor's largest")


@pytest.mark.parametrize("case", ["bert", "bert_single", "bert_regression", "vit"], indirect=True)
def test_logits(starmoe, case):
    _assert_same_logits(starmoe, case, case.save())


@pytest.mark.parametrize(
    "case,smoothing,overrides",
    [
        ("bert", 0.0, []),
        ("bert", 0.2, ["train.recompute=true", "train.micro_batch_size=2"]),
        ("bert_single", 0.0, ["--ranks", "2", "train.micro_batch_size=3"]),
        ("bert_regression", 0.0, []),
        ("vit", 0.0, []),
        ("vit", 0.1, []),
        ("vit", 0.1, ["--ranks", "2", "train.recompute=true", "train.micro_batch_size=1"]),
    ],
    indirect=["case"],
)
def test_every_gradient(starmoe, case, smoothing, overrides):
    _assert_same_gradients(starmoe, case, case.save(), *overrides, smoothing=smoothing)


def _save_with_experts(case, layers, top_k, normalizes):
    """Gives the model four experts in those layers. transformers has no format for that."""
    torch.manual_seed(1)
    for layer in layers:
        put_experts(case.model, layer, Experts(4, top_k, normalizes))
    config = case.model.config
    section = {
        "family": config.model_type, "layers": LAYERS, "width": WIDTH, "heads": HEADS,
        "ffn_width": FFN_WIDTH, "norm_eps": NORM_EPS, "labels": list(config.id2label.values()),
        "moe": {"layers": layers, "experts": 4, "top_k": top_k, "balance_loss": {"type": "none"},
                "router": {"type": "linear", "normalize_weights": normalizes}},
    }  # fmt: skip
    if config.model_type == "bert":
        section |= {"vocab_size": config.vocab_size, "context": CONTEXT}
    else:
        section["image"] = {"size": IMAGE_SIZE, "patch": PATCH, "mean": _MEAN, "std": _STD}
    write_checkpoint(case.folder, section, as_our_tensors(case.model))
    case.preprocessor.save_pretrained(case.folder)
    return case.folder


def _muons_matrices(model):
    """Pairs each parameter of the blocks' linear maps with its matrices, one for each expert."""
    for name, parameter in model.named_parameters():
        if name.endswith(("experts.up", "experts.down")):
            yield parameter, parameter.detach().unbind()
        elif re.search(r"\.layers?\.\d+\..*\.weight$", name) and parameter.ndim == 2:
            yield parameter, [parameter.detach()]


@pytest.mark.parametrize("case", ["bert", "vit"], indirect=True)
def test_a_step_of_muon(starmoe, case):
    source = _save_with_experts(case, [1], 2, True)
    before = {name: tensor.double() for name, tensor in as_our_tensors(case.model).items()}
    # The large eps keeps AdamW from magnifying the rounding in the keys' biases.
    keys = "optimizer={type: muon, lr: 0.05, schedule: constant, warmup_steps: 0, eps: 1e-2}"
    run = case.batch.step(
        starmoe, source.with_name("run"), {"init_from": source}, keys, "optimizer.weight_decay=0"
    )

    cross_entropy(case.batch.their_logits(case.model), case.batch.targets).backward()
    matrices = dict(_muons_matrices(case.model))
    for parameter, own in matrices.items():
        for matrix, gradient in zip(own, parameter.grad.view(-1, *own[0].shape), strict=True):
            matrix.grad = gradient
    options = {"lr": 0.05, "weight_decay": 0}
    with exact_muon():
        every = [matrix for own in matrices.values() for matrix in own]
        torch.optim.Muon(every, adjust_lr_fn="match_rms_adamw", **options).step()
    rest = [parameter for parameter in case.model.parameters() if parameter not in matrices]
    torch.optim.AdamW(rest, eps=1e-2, **options).step()
    ours = changes(read_weights(run.checkpoint()), before)
    theirs = changes(as_our_tensors(case.model), before)
    worst = max((ours[name] - t).abs().max() / t.abs().max() for name, t in theirs.items())
    print(f"changes differ by {worst:.2g} of their tensor's largest")
    assert_same_tensors(ours, theirs, 5e-4)


# A last layer takes another path if it has experts.
@pytest.mark.parametrize("case", ["bert", "vit"], indirect=True)
@pytest.mark.parametrize(
    "layers,top_k,normalizes,overrides",
    [
        ([1], 2, True, []),
        ([0, 2], 1, False, ["train.recompute=true"]),
        ([2], 3, True, ["--ranks", "2", "parallel.expert_ranks=2", "train.micro_batch_size=3"]),
    ],
)
def test_experts(starmoe, case, layers, top_k, normalizes, overrides):
    source = _save_with_experts(case, layers, top_k, normalizes)
    _assert_same_logits(starmoe, case, source)
    _assert_same_gradients(starmoe, case, source, *overrides)


@pytest.mark.parametrize("case", ["bert", "vit"], indirect=True)
def test_the_cuda_kernels(starmoe, case, cuda_on_host):
    source = _save_with_experts(case, [1], top_k=2, normalizes=True)
    _assert_same_logits(starmoe, case, source, "cuda")
    _assert_same_gradients(starmoe, case, source, "device=cuda")


@pytest.mark.parametrize("case", ["bert", "vit"], indirect=True)
@pytest.mark.parametrize(
    "moe,overrides",
    [
        ({"top_k": 2, "router": {"type": "star"}}, []),
        ({"top_k": 4, "from_dense": "split", "router": {"type": "hash"}}, []),
        (
            {"top_k": 4, "from_dense": "split", "router": {"type": "hash"}},
            ["--ranks", "2", "parallel.expert_ranks=2", "train.micro_batch_size=3"],
        ),
    ],
)
def test_conversion_keeps_the_logits(starmoe, case, tmp_path, moe, overrides):
    """A split is exact if all experts get the same weight, as from the hash router."""
    model = {"init_from": case.save(), "moe": {"experts": 4} | moe}
    run = case.batch.step(starmoe, tmp_path / "run", model, *overrides)
    assert "router/2/load" in run.curves()
    _assert_same_logits(starmoe, case, run.folder)


@pytest.mark.parametrize("case", ["vit"], indirect=True)
def test_a_vit_in_the_names_that_transformers_has_in_memory(starmoe, case):
    source = case.save(save_original_format=False)
    assert any("q_proj" in name for name in load_file(source / "model.safetensors"))
    _assert_same_logits(starmoe, case, source)


def _timm_tensors(model):
    vit = model.vit
    modules = {
        "patch_embed.proj": [vit.embeddings.patch_embeddings.projection],
        "norm": [vit.layernorm],
        "head": [model.classifier],
    }
    for index, layer in enumerate(vit.layers):
        heads = layer.attention
        modules |= {
            f"blocks.{index}.norm1": [layer.layernorm_before],
            f"blocks.{index}.attn.qkv": [heads.q_proj, heads.k_proj, heads.v_proj],
            f"blocks.{index}.attn.proj": [heads.o_proj],
            f"blocks.{index}.norm2": [layer.layernorm_after],
            f"blocks.{index}.mlp.fc1": [layer.mlp.fc1],
            f"blocks.{index}.mlp.fc2": [layer.mlp.fc2],
        }
    return {
        f"{name}.{kind}": torch.cat([getattr(module, kind) for module in stacked])
        for name, stacked in modules.items()
        for kind in ("weight", "bias")
    } | {"cls_token": vit.embeddings.cls_token, "pos_embed": vit.embeddings.position_embeddings}


def test_a_vit_in_timms_layout(starmoe, tmp_path):
    model = small_vit(outputs=3, intermediate_size=2 * WIDTH, layer_norm_eps=1e-6)
    config = {
        "architecture": "vit_tiny_patch16_224", "num_classes": 3, "global_pool": "token",
        "model_args": {"embed_dim": WIDTH, "depth": LAYERS, "num_heads": HEADS, "mlp_ratio": 2,
                       "img_size": IMAGE_SIZE, "patch_size": PATCH},
        "pretrained_cfg": {"input_size": [3, IMAGE_SIZE, IMAGE_SIZE], "interpolation": "bicubic",
                           "crop_pct": 0.8, "crop_mode": "center", "mean": _MEAN, "std": _STD},
    }  # fmt: skip
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(_timm_tensors(model), tmp_path / "model.safetensors")
    normalize = ViTImageProcessorPil(do_resize=False, image_mean=_MEAN, image_std=_STD)

    def transform(images):
        resize = int(IMAGE_SIZE / 0.8)
        return normalize([framed(i, IMAGE_SIZE, resize, "shorter", "bicubic") for i in images])

    batch = image_batch(_write_images(tmp_path / "images"), transform)
    assert_close_logits(batch.our_logits(starmoe, tmp_path), batch.their_logits(model), _TOLERANCE)
