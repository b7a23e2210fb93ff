"""Exported folders, loaded by stock transformers."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from checks import random_corpus
from families import FAMILIES, VOCAB, WithLoss, assert_same_logits, load, our_logits, their_logits
from recipe import Optimizer, Training
from tokens import read_tokens
from torch_train import evaluate

_TRAINING = Training(12, 19, 4, 4, 12, Optimizer(lr=2e-2))
_MODEL = {
    "layers": 2, "width": 36, "heads": 6, "kv_heads": 2, "vocab_size": VOCAB, "init_std": 0.2,
    "rope_theta": 321.0, "ffn_width": 20,
}  # fmt: skip
_STAR = "model.moe={experts: 5, expert_width: 17, router: {type: star}}"
_LATENT = "model.mixers=[{type: latent_attention, kv_rank: 9, rope_dim: 2, value_dim: 5}]"
_GROUPS = "model.moe.router={score: sigmoid, groups: 4, top_groups: 2, group_top: 2}"
_NORMALIZED = "model.moe.router.normalize_weights=true"


@pytest.fixture
def corpus(tmp_path):
    return random_corpus(tmp_path, VOCAB, _TRAINING)


@pytest.fixture
def trained(starmoe, corpus, tmp_path):
    return lambda *overrides: starmoe.train(
        tmp_path / "run", _MODEL, _TRAINING, corpus, _STAR, *overrides
    )


@pytest.mark.parametrize(
    "model_type,overrides",
    [
        ("qwen2_moe", ["model.moe.top_k=1", "model.moe.router.gha_rate=0.01"]),
        ("qwen2_moe", ["model.moe.top_k=2", "--ranks", "2"]),
        ("mixtral", ["model.moe.top_k=1", _NORMALIZED]),
        ("mixtral", ["model.moe.top_k=2", _NORMALIZED, "model.tie_embeddings=true"]),
        ("mixtral", [_NORMALIZED, "model.moe.router={weight_scale: 2.5, mix: fixed, noise: 1}"]),
        ("qwen2_moe", [_NORMALIZED, "model.moe.layers=[1]", "model.head_dim=10"]),
        ("qwen2_moe", ["model.moe.shared_width=9", "model.moe.router.interpolate=false"]),
        ("qwen2_moe", ["model.moe={shared_width: 9, shared_gate: true, router: {type: linear}}"]),
        ("olmoe", ["model.qk_norm=projection", "model.clip_qkv=1.5"]),
        ("qwen3_moe", ["model.qk_norm=head", "model.attention_bias=all"]),
        ("llama", ["model.moe.layers=[]", "model.moe.router.type=hash"]),
        ("mistral", ["model.moe.layers=[]", "model.width=35", "model.head_dim=4"]),
        ("glm4_moe", ["model.moe.router={score: sigmoid, bias_rate: 0.01, weight_scale: 2}"]),
        ("deepseek_v3", [_LATENT, "model.kv_heads=6", _GROUPS, "model.moe.experts=8"]),
        (
            "deepseek_v2",
            ["model={mixers: [{type: latent_attention}], kv_heads: 6, rope_adjacent: true}"],
        ),
        ("granitemoe", [_NORMALIZED, "model.residual_scale=0.5"]),
    ],
)
def test_a_trained_run_has_the_same_loss(starmoe, trained, corpus, tmp_path, model_type, overrides):
    run = trained(*overrides)
    report = json.loads(starmoe("export", run.folder, "--out", tmp_path / "out", "--json"))
    model = load(tmp_path / "out")
    assert report["model_type"] == model.config.model_type == model_type
    assert_same_logits(our_logits(starmoe, run.folder), their_logits(model))
    loss = evaluate(WithLoss(model), _TRAINING, corpus)
    assert loss == pytest.approx(run.curves()["valid_loss"][12], rel=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_an_imported_model_comes_back_the_same(starmoe, tmp_path, name):
    expected = their_logits(FAMILIES[name].save(tmp_path / "in"))
    starmoe("export", tmp_path / "in", "--out", tmp_path / "out", "--shard-gb", "2e-5")
    assert (tmp_path / "out/model.safetensors.index.json").exists()
    model = load(tmp_path / "out")
    assert model.config.model_type == (FAMILIES[name].exported_as or FAMILIES[name].model_type)
    assert_same_logits(their_logits(model), expected)
    assert_same_logits(our_logits(starmoe, tmp_path / "out"), expected)


def test_bf16_files_hold_the_rounded_weights(starmoe, trained, tmp_path):
    run = trained()
    for precision in ("fp32", "bf16"):
        starmoe("export", run.folder, "--out", tmp_path / precision, "--precision", precision)
    wide, narrow = (load_file(tmp_path / p / "model.safetensors") for p in ("fp32", "bf16"))
    assert wide.keys() == narrow.keys()
    assert all(narrow[name].equal(wide[name].to(torch.bfloat16)) for name in wide)


def test_the_runs_own_tokenizer_comes_along(starmoe, trained, sentences, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("\n".join(sentences))
    run = trained(f"data.train={text}", "data.valid=[]", "model.vocab_size=400")
    starmoe("export", run.folder, "--out", tmp_path / "out")
    starmoe("prepare", text, "--tokenizer", run.folder, "--out", tmp_path / "ids")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    ids = [*tokenizer(text.read_text()).input_ids, load(tmp_path / "out").config.eos_token_id]
    assert np.array_equal(ids, read_tokens(tmp_path / "ids"))


@pytest.mark.parametrize(
    "override,reason",
    [
        ("model.moe.router.type=cosine", "cosine.*not linear"),
        ("model.moe.router.type=remoe", "remoe.*top k"),
        ("model.moe.router.type=expert_choice", "expert_choice.*top k"),
        ("model.moe.router.type=dynmoe", "dynmoe.*top k"),
        ("model.moe.router.type=hash", "hash.*top k"),
        ("model.moe.router.bias_rate=0.01", "qwen2_moe cannot have model.moe.router.fixed_bias"),
        ("model.moe.router={groups: 5, top_groups: 3}", "cannot have model.moe.router.groups"),
        ("model.mixers=[{type: gated_delta_net}]", "these model.mixers.*a layer of attention"),
        ("model.moe={experts: 1, top_k: 1, router: {score: sigmoid}}", "glm4_moe .*two experts"),
        ("model.attention_bias=all", "qwen2_moe cannot have model.attention_bias: all"),
    ],
)
def test_what_cannot_be_served_is_refused(starmoe, trained, tmp_path, override, reason):
    run = trained(override, "train.steps=1")
    with pytest.raises(RuntimeError, match=f"(?s)status 2.*{reason}"):
        starmoe("export", run.folder, "--out", tmp_path / "out")
    assert not list(tmp_path.glob("out*"))
