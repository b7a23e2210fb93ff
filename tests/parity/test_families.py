"""The families whose blocks differ from Llama's: gradients, document masks, files and commands."""

import copy
import itertools
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from checks import assert_same_tensors, one_gradient, read_gradients, read_tensors
from families import (
    FAMILIES,
    NEWER_FAMILIES,
    VOCAB,
    Family,
    assert_same_logits,
    edit_config,
    load,
    our_logits,
    their_logits,
)
from recipe import Optimizer, Training
from tokens import Corpus, read_samples, write_tokens

_STILL = Training(1, 19, 4, 2, 1, Optimizer(lr=0.0))
_CUTS = (3, 4, 19, 30, 39, 70)  # Among them are a sample's first token, and its last.
_MOES = ["granite", "deepseek_v2", "deepseek_v3", "glm", "gpt_oss", "gemma", "qwen3_5"]


@pytest.fixture
def parent(tmp_path):
    return tmp_path / "parent"


@pytest.fixture
def data(tmp_path):
    tokens = np.random.default_rng(1).integers(VOCAB, size=4 * _STILL.seq_len + 1)
    return write_tokens(tmp_path / "tokens", tokens, _CUTS)


@pytest.fixture
def start(starmoe, data, tmp_path):
    def run(name, parent, *overrides, training=_STILL):
        model = {"init_from": parent, "moe": {"balance_loss": {"weight": 0}}}
        return starmoe.train(tmp_path / name, model, training, Corpus(data, data), *overrides)

    return run


def loss_of_pieces(model, data, cuts=()):
    """Runs each sample apart, or with `cuts`, each document within each sample."""
    samples = torch.tensor(read_samples(data, _STILL.seq_len))
    inputs, targets = samples[:, :-1].flatten(), samples[:, 1:].flatten()
    bounds = sorted({*cuts, *range(0, len(inputs) + 1, _STILL.seq_len)})
    logits = [model(inputs[None, a:b]).logits[0] for a, b in itertools.pairwise(bounds)]
    return cross_entropy(torch.cat(logits), targets)


@pytest.mark.parametrize(
    "name,masked,device",
    [
        *((name, False, "cpu") for name in NEWER_FAMILIES),
        *((name, True, "cpu") for name in ("olmoe", "deepseek_v3", "gpt_oss", "gemma", "qwen3_5")),
        ("gpt_oss", True, "cuda"),
    ],
)
def test_every_gradient(starmoe, start, parent, data, tmp_path, monkeypatch, name, masked, device):
    if device == "cuda":
        if not (starmoe.path.parent / "cuda_host").exists():
            pytest.skip("no CUDA toolkit")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(starmoe.path.parent / "cuda_host"))
    model = FAMILIES[name].save(parent)
    loss = loss_of_pieces(model, data, _CUTS if masked else ())
    loss.backward()
    settings = f"data.mask_documents={masked}", f"device={device}"
    run = start("run", parent, *settings, training=one_gradient(_STILL))
    assert run.curves()["loss"][1] == pytest.approx(loss.item(), rel=1e-5)

    # The importer, which the logits vouch for, gives their gradients our names and layout.
    slopes = copy.deepcopy(model).requires_grad_(False)
    for (key, slope), weight in zip(slopes.named_parameters(), model.parameters(), strict=True):
        slope.copy_(weight.grad - float(FAMILIES[name].stores_less_one(key)))
    slopes.save_pretrained(tmp_path / "slopes")
    ours = read_gradients(run.checkpoint())
    theirs = read_tensors(start("named", tmp_path / "slopes").checkpoint(), "model")
    assert sum(map(torch.numel, ours.values())) == model.num_parameters()
    assert_same_tensors(ours, {key: theirs[key] for key in ours})


def test_a_masked_run_is_scored_with_its_masks(starmoe, start, parent, data):
    model = FAMILIES["qwen3_5"].save(parent)
    masked, whole = (loss_of_pieces(model, data, cuts).item() for cuts in (_CUTS, ()))
    assert abs(masked - whole) > 1e-3
    run = start("run", parent, "data.mask_documents=true")
    assert run.curves()["valid_loss"][1] == pytest.approx(masked, rel=1e-5)
    for source, expected in ((run.folder, masked), (parent, whole)):
        command = ["eval", source, "--task", "perplexity", "--data", data, "--seq-len", "19"]
        loss = starmoe.report(*command, "--precision", "fp32")["loss"]
        assert loss == pytest.approx(expected, rel=1e-5)
    data.with_suffix(".raw").write_bytes(data.with_suffix(".bin").read_bytes())
    command = ["eval", run.folder, "--task", "perplexity", "--data", f"uint16:{data}.raw"]
    assert starmoe.report(*command, "--precision", "fp32")["loss"] == pytest.approx(whole, rel=1e-5)
    with pytest.raises(RuntimeError, match=r"(?s)status 2.*bounds of documents"):
        start(
            "raw",
            parent,
            "data.mask_documents=true",
            f"data.train=uint16:{data}.raw",
            "data.valid=[]",
        )


@pytest.mark.parametrize("name", _MOES)
def test_star_takes_over_and_exports(starmoe, start, parent, tmp_path, name):
    expected = their_logits(FAMILIES[name].save(parent))
    run = start("run", parent, "model.moe.router.type=star")
    assert_same_logits(our_logits(starmoe, run.folder), expected)
    starmoe("export", run.folder, "--out", tmp_path / "out")
    assert_same_logits(their_logits(load(tmp_path / "out")), expected)


@pytest.mark.parametrize("name", _MOES)
def test_a_family_is_pruned_exported_and_probed(starmoe, parent, tmp_path, name):
    FAMILIES[name].save(parent)
    tokens = np.random.default_rng(0).integers(VOCAB, size=5000)
    data = write_tokens(tmp_path / "tokens", tokens)
    keep = "8" if "deepseek" in name or name == "glm" else "3"
    reading = ["--data", data, "--seq-len", "32", "--precision", "fp32"]
    pruned = starmoe.report("prune", parent, *reading, "--keep", keep, "--out", tmp_path / "less")
    assert all(len(layer["kept"]) == int(keep) for layer in pruned["layers"])
    starmoe("export", tmp_path / "less", "--out", tmp_path / "out")
    assert_same_logits(our_logits(starmoe, tmp_path / "less"), their_logits(load(tmp_path / "out")))
    probed = starmoe.report("probe", parent, *reading, "--out", tmp_path / "probed")
    assert probed["macro"]["frozen_route"]["gain"] is not None


def test_settings_of_training_do_not_stop_an_evaluation(starmoe, parent):
    model = FAMILIES["mixtral_fused"].save(parent)
    edit_config(
        parent, lambda config: config.update(attention_dropout=0.1, router_jitter_noise=0.1)
    )
    assert_same_logits(our_logits(starmoe, parent), their_logits(model))


@pytest.mark.parametrize(
    "name,model_type,vision",
    [
        ("gemma", "gemma4", {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8,
                             "position_embedding_size": 4}),
        ("qwen3_5", "qwen3_5_moe", {"depth": 1, "hidden_size": 16, "intermediate_size": 8,
                                    "num_heads": 2, "out_hidden_size": 36, "patch_size": 2}),
    ],
)  # fmt: skip
def test_the_text_part_of_a_multimodal_folder(starmoe, parent, tmp_path, name, model_type, vision):
    text = FAMILIES[name].save(tmp_path / "text")
    config = AutoConfig.for_model(
        model_type, text_config=text.config.to_dict(), vision_config=vision
    )
    whole = AutoModelForImageTextToText.from_config(config)
    whole.model.language_model, whole.lm_head = text.model, text.lm_head
    whole.save_pretrained(parent)
    assert any("vis" in key for key in load_file(parent / "model.safetensors"))
    assert_same_logits(our_logits(starmoe, parent), their_logits(text))


def test_layers_that_predict_further_tokens_are_left_out(starmoe, parent):
    model = FAMILIES["deepseek_v3"].save(parent)
    extra = {"model.layers.3.eh_proj.weight": torch.ones(2)}
    save_file(load_file(parent / "model.safetensors") | extra, parent / "model.safetensors")
    assert_same_logits(our_logits(starmoe, parent), their_logits(model))


def test_fp8_blocks_are_decoded(starmoe, parent):
    FAMILIES["deepseek_v3"].save(parent)
    plain, packed = load_file(parent / "model.safetensors"), {}
    for key, weight in plain.items():
        if "proj" not in key:
            continue
        rows, cols = weight.shape  # Blocks of 4 by 10 leave partial ones at both edges.
        scales = 1e-3 + 0.1 * torch.rand(-(-rows // 4), -(-cols // 10)) ** 4
        spread = scales.repeat_interleave(4, 0).repeat_interleave(10, 1)[:rows, :cols]
        codes = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        packed |= {key: codes, f"{key}_scale_inv": scales}
        plain[key] = codes.float() * spread
    save_file(plain, parent / "model.safetensors")
    expected = their_logits(copy.deepcopy(load(parent)))
    save_file(plain | packed, parent / "model.safetensors")
    blocks = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [4, 10]}
    edit_config(parent, lambda config: config.update(quantization_config=blocks))
    assert_same_logits(our_logits(starmoe, parent), expected)


def test_mxfp4_is_decoded(starmoe, parent):
    sizes = {"hidden_size": 64, "intermediate_size": 32}
    model = Family("gpt_oss", FAMILIES["gpt_oss"].keys | sizes).save(parent)
    tensors = load_file(parent / "model.safetensors")
    for key in [key for key in tensors if key.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = tensors.pop(key).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 125, blocks.shape[:-1], dtype=torch.uint8)
        tensors |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
        model.get_parameter(key).data = convert_moe_packed_tensors(blocks, scales).float()
    save_file(tensors, parent / "model.safetensors")
    edit_config(parent, lambda c: c.update(quantization_config={"quant_method": "mxfp4"}))
    assert_same_logits(our_logits(starmoe, parent), their_logits(model))


def their_parameter_count(folder):
    keys = json.loads((folder / "config.json").read_text())
    keys.pop("quantization_config", None)
    if keys["model_type"] == "deepseek":  # transformers lacks it, so this is the published count.
        return 16_375_728_128
    config = AutoConfig.for_model(**keys).get_text_config()
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config).num_parameters()


def test_published_configs_have_their_parameter_counts(starmoe, real_data):
    folders = sorted((real_data / "configs").iterdir())
    assert len(folders) > 10
    for folder in folders:
        command = ["check", "finetune", f"model.init_from={folder}", "data.seq_len=8"]
        if "NVFP4" in folder.name:
            with pytest.raises(RuntimeError, match=r"(?s)status 2.*quantization_config.*modelopt"):
                starmoe(*command)
        else:
            count = starmoe.report(*command)["total_parameters"]
            assert count == their_parameter_count(folder), folder.name
