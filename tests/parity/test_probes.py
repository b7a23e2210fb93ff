"""The probes against NumPy and PyTorch, on the router inputs of a model trained on real text."""

import gzip
import itertools
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from families import load
from oracle import geometry

_TOOLS = Path(__file__).resolve().parents[2] / "tools/python/starmoe"
sys.path.append(str(_TOOLS))

import capture_routes  # noqa: E402

_SOURCES, _LENGTH, _TOP_K = 100, 48, 3
_MEASURED = 200
_NO_EFFECT = {"coherence": 1, "novelty_percentile": 0.5}


@pytest.fixture(scope="module")
def folder(starmoe, real_data, tmp_path_factory):
    """The folder holds `hf`, a trained model; `held_out.jsonl`; and their `capture.safetensors`."""
    folder = tmp_path_factory.mktemp("probes")
    with gzip.open(real_data / "text/pubmed_abstracts.jsonl.gz", "rt") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    (folder / "train.txt").write_text("\n".join(texts[_SOURCES:]))
    # The documents differ in length, so that passes have padding.
    cut = [json.dumps({"text": text[: 60 + 2 * i]}) for i, text in enumerate(texts[:_SOURCES])]
    (folder / "held_out.jsonl").write_text("\n".join(cut))
    # In the present edition's model, one of the effects is too small to tell from the tolerance.
    starmoe(
        "train", "quickstart", "edition=1", f"out={folder}/run", f"data.train={folder}/train.txt",
        "data.valid=[]", f"data.seq_len={_LENGTH}", "train.steps=150", "callbacks=[]",
        "precision=fp32", "model={layers: 2, width: 64, vocab_size: 1024}",
        f"model.moe={{experts: 10, top_k: {_TOP_K}, expert_width: 32}}",
        "model.moe.router.normalize_weights=true",
    )  # fmt: skip
    starmoe("export", folder / "run", "--out", folder / "hf")
    subprocess.run(
        [sys.executable, _TOOLS / "capture_routes.py", folder / "hf", "--seq-len", str(_LENGTH),
         "--data", folder / "held_out.jsonl", "--out", folder / "capture.safetensors"],
        check=True,
    )  # fmt: skip
    return folder


@pytest.fixture(scope="module")
def tensors(folder):
    return load_file(folder / "capture.safetensors")


def probe(starmoe, model, out, *arguments):
    settings = ("--measured-tokens", str(_MEASURED), "--out", out, "--json")
    return json.loads(starmoe("probe", model, *settings, *arguments)) | {
        "measured_tokens": _MEASURED
    }


@pytest.fixture(scope="module")
def of_model(starmoe, folder):
    data = ("--data", folder / "held_out.jsonl", "--seq-len", str(_LENGTH), "--precision", "fp32")
    return probe(starmoe, folder / "hf", folder / "of_model", *data)


def near(expected):
    return pytest.approx(expected, abs=1e-5)


def assert_separation(ours, layer, prefix="", **which):
    actual, null = layer.separation(**which), layer.separation(shuffled=True, **which)
    for name in ("essi", "affine_essi"):
        assert ours[prefix + name] == near(actual[name])
        assert ours[prefix + name + "_null"] == near(null[name])
    assert [core["overlap"] for core in ours[prefix + "shared_core"]] == near(actual["core"])
    assert [core["overlap_null"] for core in ours[prefix + "shared_core"]] == near(null["core"])


def assert_agrees(result, tensors):
    families = defaultdict(list)
    for ours in result["layers"]:
        layer = geometry.Layer(tensors, ours["layer"], result)
        assert ours["eligible_experts"] == len(layer.eligible)
        assert ours["audit_error"] < 1e-6
        assert_separation(ours, layer)
        for (name, position, key), rows in layer.readings().items():
            cell = next(c for c in ours[name] if c["position"] == position) if name else ours
            if cell[key] is None:
                assert sum(weight for _, _, weight in rows) < 15.5, cell
                continue
            value, draws, sources = geometry.bootstrap(rows, layer.held_out, result)
            assert cell[key] == near(value), (name, position, key)
            assert cell[key + "_interval"] == near(geometry.interval(draws))
            p = geometry.p_value(value - _NO_EFFECT.get(key, 0), draws, sources)
            families[name, key].append((cell, value, draws, p))
    assert {("", "coherence"), ("naive", "contrast"), ("factorial", "d")} < families.keys()
    for (name, key), members in families.items():
        cells, values, draws, p_values = zip(*members, strict=True)
        assert [cell[key + "_p"] for cell in cells] == near(p_values)
        assert [cell[key + "_p_holm"] for cell in cells] == near(geometry.holm(p_values))
        macro = result["macro"][name] if name else result["macro"]
        assert macro[key] == near(np.mean(values))
        assert macro[key + "_interval"] == near(geometry.interval(np.mean(draws, 0)))


def test_a_capture_agrees_with_numpy(starmoe, folder, tensors, tmp_path):
    assert_agrees(probe(starmoe, folder / "capture.safetensors", tmp_path), tensors)


def test_so_it_does_with_few_eligible_experts_and_uneven_routes(starmoe, tensors, tmp_path):
    edited = dict(tensors)
    for layer in (0, 1):
        experts = edited[f"layers.{layer}.experts"].copy()
        experts[::3, -1] = experts[::7] = -1
        experts[(experts >= 5) & (np.arange(len(experts)) % 40 > 0)[:, None]] = -1
        edited[f"layers.{layer}.experts"] = experts
    save_file(edited, tmp_path / "edited.safetensors")
    settings = ("--basis-rank", "6", "--seed", "3", "--controls", "2", "--anchors", "5")
    result = probe(starmoe, tmp_path / "edited.safetensors", tmp_path / "out", *settings)
    assert all(layer["eligible_experts"] == 5 for layer in result["layers"])
    assert_agrees(result, edited)


def test_the_model_itself_agrees_with_numpy_on_transformers_inputs(of_model, tensors):
    assert_agrees(of_model, tensors)


def test_the_separation_of_outputs_agrees(of_model, folder, tensors):
    model = load(folder / "hf").double()
    for ours in of_model["layers"]:
        experts = model.model.layers[ours["layer"]].mlp.experts

        @torch.no_grad()
        def expert(e, z, experts=experts):
            chosen, weights = torch.full([len(z), 1], e), torch.ones(len(z), 1).double()
            return experts(torch.from_numpy(z), chosen, weights).numpy()

        layer = geometry.Layer(tensors, ours["layer"], of_model)
        assert_separation(ours, layer, "output_", expert=expert)


@torch.no_grad()
def frozen_losses(model, ids, layer, edits):
    """The summed loss of a clean pass, and then with each edit of that layer's routes and gates."""
    gates, recorded, edit = [block.mlp.gate for block in model.model.layers], {}, None

    def replay(gate, _, result):
        logits, weights, chosen = recorded.setdefault(gate, result)
        if edit and gate is gates[layer]:
            chosen, weights = edit(chosen.clone(), weights.clone())
        return logits, weights, chosen

    hooks, losses = [gate.register_forward_hook(replay) for gate in gates], []
    for edit in [None, *edits]:  # noqa: B007
        losses.append(model(ids, labels=ids).loss.item() * (ids.numel() - 1))
    for hook in hooks:
        hook.remove()
    return losses


def test_frozen_route_losses_agree_with_transformers(of_model, folder, tensors):
    model, tokenizer = load(folder / "hf"), AutoTokenizer.from_pretrained(folder / "hf")
    texts = [json.loads(line)["text"] for line in (folder / "held_out.jsonl").open()]

    def keeping(count):
        return lambda chosen, weights: (chosen, weights * (torch.arange(_TOP_K) < count))

    def replacing(layer, purpose, places):
        draws = itertools.count()

        def edit(chosen, weights):
            for row in chosen:
                route, draw = row.tolist(), next(draws)
                kept = [e for e in route if e not in route[places]]
                if set(route) <= set(layer.eligible):
                    row[places] = torch.tensor(
                        layer.control(purpose, route[places], route, kept, draw)
                    )
            return chosen, weights

        return edit

    for ours in of_model["layers"]:
        layer = geometry.Layer(tensors, ours["layer"], of_model)
        edits = [keeping(1), keeping(2), replacing(layer, "leader", slice(0, 1))]
        edits.append(replacing(layer, "followers", slice(1, None)))
        rows = defaultdict(list)
        for source in layer.held_out:
            ids = torch.tensor([tokenizer(texts[source]).input_ids[:_LENGTH]])
            clean, one, two, leader, followers = frozen_losses(model, ids, ours["layer"], edits)
            for key, value in {
                2: one - two,
                3: two - clean,
                "leader_damage": leader - clean,
                "follower_damage": followers - clean,
                "leader_excess": leader - followers,
            }.items():
                rows[key].append((source, value, ids.numel() - 1))
        for key, own in rows.items():
            value, draws, _ = geometry.bootstrap(own, layer.held_out, of_model)
            cell, name = (ours["frozen_route"][key - 2], "gain") if key in (2, 3) else (ours, key)
            assert abs(value) > 1e-4
            assert cell[name] == near(value)
            assert cell[name + "_interval"] == near(geometry.interval(draws))


def test_scores_alone_give_the_top_k_of_a_softmax(starmoe, folder, tensors, tmp_path):
    bare = {name: x for name, x in tensors.items() if not name.endswith(("experts", "weights"))}
    save_file(bare, tmp_path / "bare.safetensors")
    result = probe(starmoe, tmp_path / "bare.safetensors", tmp_path / "out", "--top-k", str(_TOP_K))
    assert_agrees(result, tensors)


_SHAPE = {
    "vocab_size": 131, "hidden_size": 32, "intermediate_size": 16, "moe_intermediate_size": 16,
    "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2,
    "num_experts_per_tok": 2, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None,
}  # fmt: skip


@pytest.mark.parametrize(
    "model_type,keys",
    [
        ("olmoe", {"num_experts": 6}),
        ("qwen2_moe", {"num_experts": 6, "shared_expert_intermediate_size": 16}),
        ("gpt_oss", {"num_local_experts": 6}),
        (
            "deepseek_v3",
            {"n_routed_experts": 6, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 0},
        ),
        ("qwen3_5_moe_text", {"num_experts": 6, "layer_types": ["full_attention"] * 2}),
        (
            "gemma4_text",
            {
                "enable_moe_block": True,
                "num_experts": 6,
                "top_k_experts": 2,
                "vocab_size_per_layer_input": 131,
            },
        ),
    ],
)
def test_the_script_captures_other_families(starmoe, tmp_path, model_type, keys):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **_SHAPE | keys))
    sources = torch.randint(131, (20, 40)).tolist()
    captured = capture_routes.capture(model.eval(), sources, None, tokens=600)
    captured = {name: x.numpy() for name, x in captured.items()}
    assert 500 < len(captured["sources"]) < 700
    assert captured["layers.1.scores"].shape[1] == 6
    save_file(captured, tmp_path / "capture.safetensors")
    assert_agrees(probe(starmoe, tmp_path / "capture.safetensors", tmp_path / "out"), captured)
