"""Models from transformers: their logits, their training, and changing their routers."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from checks import assert_same_curves, random_corpus
from families import (
    FAMILIES,
    VOCAB,
    WithLoss,
    assert_same_logits,
    edit_config,
    our_logits,
    their_logits,
)
from recipe import Optimizer, Training
from tokens import write_tokens
from torch_train import evaluate, train

_TRAINING = Training(5, 19, 4, 2, 5, Optimizer(lr=3e-3, eps=1e-4, clip_norm=0.5))
_STILL = replace(_TRAINING, steps=1, optimizer=Optimizer(lr=0.0))


@pytest.fixture
def parent(tmp_path):
    return tmp_path / "parent"


@pytest.fixture
def start(starmoe, parent, tmp_path):
    """Trains from the parent; by default, for a step that changes no weight."""

    def run(moe, *overrides, training=_STILL):
        corpus = random_corpus(tmp_path, VOCAB, training)
        model = {"init_from": parent, "moe": moe}
        return starmoe.train(tmp_path / "run", model, training, corpus, *overrides)

    return run


@pytest.mark.parametrize("name", FAMILIES)
def test_logits(starmoe, parent, name):
    family = FAMILIES[name]
    model = family.save(parent)
    files = list(parent.glob("*.safetensors"))
    assert (len(files) > 1) == (family.shard_size != "1GB")
    if family.model_type not in ("gpt_oss", "gemma4_text"):  # These are always fused.
        assert any("gate_up_proj" in key for f in files for key in load_file(f)) == family.fused
    for cached in (False, True):
        assert_same_logits(our_logits(starmoe, parent, cached=cached), their_logits(model))


@pytest.mark.parametrize(
    "name",
    ["olmoe_clipped", "qwen2_moe", "qwen3_moe", "deepseek_v3", "gpt_oss", "gemma", "qwen3_5"],
)
def test_logits_of_the_cuda_kernels(starmoe, parent, name):
    if not (starmoe.path.parent / "cuda_host").exists():
        pytest.skip("no CUDA toolkit")
    tokens = list(range(9))
    expected = their_logits(FAMILIES[name].save(parent), tokens)
    assert_same_logits(our_logits(starmoe, parent, tokens, device="cuda"), expected)


@pytest.mark.parametrize(
    "name,overrides",
    [
        ("llama3", []),
        ("llama_linear_biased", ["train.recompute=true"]),
        ("olmoe_clipped", []),
        ("qwen2_moe", ["--ranks", "2", "parallel.expert_ranks=2"]),
        ("qwen3_moe", ["--ranks", "2", "train.recompute=true"]),
        ("deepseek", []),
        ("deepseek_v3", ["--ranks", "2", "parallel.expert_ranks=2"]),
        ("gpt_oss", ["--ranks", "2", "parallel.expert_ranks=2", "train.recompute=true"]),
        ("qwen3_5", ["train.recompute=true"]),
        ("gemma", ["--ranks", "2"]),
    ],
)
def test_training(start, parent, tmp_path, name, overrides):
    model = WithLoss(FAMILIES[name].save(parent))
    run = start({"balance_loss": {"weight": 0}}, *overrides, training=_TRAINING)
    corpus = random_corpus(tmp_path, VOCAB, _TRAINING)
    assert_same_curves(run.curves(), train(model, _TRAINING, corpus))


def test_perplexity_on_any_ranks(starmoe, parent, tmp_path):
    model = WithLoss(FAMILIES["qwen2_moe"].save(parent))
    corpus = random_corpus(tmp_path, VOCAB, _TRAINING)
    expected = evaluate(model, _TRAINING, corpus)
    command = ["eval", parent, "--task", "perplexity", "--data", corpus.valid, "--seq-len", "19"]
    command += ["--json", "--folder", tmp_path]
    for layout in ([], ["--ranks", "4", "--expert-ranks", "2", "--batch-tokens", "72"]):
        report = json.loads(starmoe(*command, "--precision", "fp32", *layout))
        assert report["examples"] == 7
        assert report["loss"] == pytest.approx(expected, rel=1e-5)
        assert report["perplexity"] == pytest.approx(np.exp(expected), rel=1e-4)
    as_stored = json.loads(starmoe(*command))
    assert as_stored["precision"] == "bf16"
    assert as_stored["loss"] == pytest.approx(expected, rel=2**-7)


@pytest.mark.parametrize(
    "moe,overrides",
    [
        ({"layers": [1], "experts": 4}, []),
        ({"experts": 4, "router": {"type": "linear"}}, ["--ranks", "4", "parallel.expert_ranks=2"]),
        ({"experts": 5, "top_k": 3, "router": {"type": "cosine"}}, ["--ranks", "2"]),
        ({"router": {"type": "hash"}}, []),
        ({"router": {"type": "dynmoe"}}, []),
    ],
)
def test_upcycling_keeps_the_parents_logits(starmoe, start, parent, moe, overrides):
    expected = their_logits(FAMILIES["llama"].save(parent))
    run = start(moe, *overrides)
    layers = {name.split("/")[1] for name in run.curves() if name.endswith("/load")}
    assert layers == {str(layer) for layer in moe.get("layers", [0, 1])}
    assert_same_logits(our_logits(starmoe, run.folder), expected)


@pytest.mark.parametrize("router", ["expert_choice", "remoe"])
def test_upcycling_copies_the_layer_for_routers_of_any_weights(start, parent, router):
    dense = FAMILIES["llama"].save(parent).model.layers[1].mlp
    checkpoint = start({"experts": 3, "router": {"type": router}}).checkpoint()
    saved = load_file(checkpoint / "model-00000.safetensors")
    gate_up = torch.cat([dense.gate_proj.weight, dense.up_proj.weight])
    assert saved["layers.1.moe.experts.gate_up"].equal(gate_up.expand(3, -1, -1))
    assert saved["layers.1.moe.experts.down"].equal(dense.down_proj.weight.expand(3, -1, -1))


# The default variant keeps the routes even though its basis has already moved a long way.
@pytest.mark.parametrize(
    "variant,overrides",
    [
        ({"gha_rate": 0.05}, []),
        ({"gha_rate": 0.05}, ["--ranks", "2", "parallel.expert_ranks=2"]),
        ({"gha_rate": 0, "mix": "fixed"}, []),
        ({"gha_rate": 0, "mix": "identity"}, []),
        ({"gha_rate": 0, "interpolate": False}, []),
    ],
)
def test_star_starts_from_the_imported_gate(starmoe, start, parent, variant, overrides):
    expected = their_logits(FAMILIES["qwen3_moe"].save(parent))
    run = start({"router": {"type": "star"} | variant}, *overrides)
    assert "router/1/captured_variance" in run.curves()
    assert_same_logits(our_logits(starmoe, run.folder), expected)


def test_star_then_learns_to_use_its_basis(start, parent):
    FAMILIES["olmoe"].save(parent)
    run = start({"router": {"type": "star"}}, training=_TRAINING)
    saved = load_file(run.checkpoint() / "model-00000.safetensors")
    assert saved["layers.0.moe.router.mix"].abs().mean() > 1e-3


@pytest.mark.parametrize(
    "name,change,message",
    [
        ("llama", {"model_type": "gemma"}, "gemma.*llama, mistral"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("mistral", {"mlp_bias": True}, "mlp_bias"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ("llama", {"attention_dropout": 0.1}, "attention_dropout.*set it to 0"),
        ("gemma", {"hidden_size_per_layer_input": 8}, "hidden_size_per_layer_input"),
        ("gemma", {"num_kv_shared_layers": 2}, "num_kv_shared_layers"),
        ("gemma", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("deepseek_v2", {"norm_topk_prob": True}, "norm_topk_prob"),
        ("qwen3_5", {"layer_types": ["mamba"] * 4}, "layer_types"),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 2}}, "low_freq_factor"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"intermediate_size": 30}, r"\[.*29.*makes it \[.*30"),
        ("llama", {"num_hidden_layers": 1}, "model.layers.1.*no use"),
        ("llama", {"tie_word_embeddings": False}, "no tensor lm_head"),
        ("llama_linear_biased", {"attention_bias": False}, "bias.*no use"),
        ("qwen3_moe", {"decoder_sparse_step": 0}, "decoder_sparse_step"),
        ("deepseek", {"scoring_func": "sigmoid"}, "scoring_func"),
    ],
)
def test_what_would_give_another_model_is_refused(start, parent, name, change, message):
    FAMILIES[name].save(parent)
    edit_config(parent, lambda config: config.update(change))
    with pytest.raises(RuntimeError, match=f"(?s)status 2.*{message}"):
        start({})


def test_harmless_leftovers_are_passed_over(starmoe, parent):
    model = FAMILIES["llama"].save(parent)
    tensors = load_file(parent / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(5)
    save_file(tensors, parent / "model.safetensors")
    assert_same_logits(our_logits(starmoe, parent), their_logits(model))


def test_a_pretrained_model_by_its_hub_name(starmoe, real_data, tmp_path, long):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    prompt = (real_data / "text/tinyshakespeare.txt").read_text()[:140]
    command = ["generate", name, "--prompt", prompt, "--max-tokens", "8", "--temperature", "0"]
    generated = json.loads(starmoe(*command, "--precision", "fp32", "--json"))["tokens"]

    tokens = AutoTokenizer.from_pretrained(name)(prompt).input_ids + generated
    expected = their_logits(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64), tokens)
    assert generated == expected[-9:-1].argmax(1).tolist()

    data = write_tokens(tmp_path / "tokens", np.array(tokens))
    command = ["eval", name, "--task", "perplexity", "--data", data, "--precision", "fp32"]
    report = json.loads(starmoe(*command, "--seq-len", str(len(tokens) - 1), "--json"))
    loss = torch.nn.functional.cross_entropy(torch.tensor(expected[:-1]), torch.tensor(tokens[1:]))
    assert report["loss"] == pytest.approx(loss.item(), rel=1e-5)
    if long:  # 1e-4 is about fp32's own rounding in this model.
        assert_same_logits(our_logits(starmoe, name, tokens), expected)
