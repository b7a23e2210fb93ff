"""Routes, overrides, pruning and merging, against transformers, NumPy and SciPy."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.stats import spearmanr

from families import FAMILIES, VOCAB, WithLoss, load
from tokens import read_samples, write_tokens

LENGTH, EXPERTS = 20, 6
READING = ("--seq-len", str(LENGTH), "--precision", "fp32")
# The first normalises its gates. The second does not, and has shared experts and dense layers.
NAMES = ["mixtral_fused", "qwen2_moe"]


class Subject:
    """A random model, as a folder and in transformers, and 30 samples."""

    def __init__(self, starmoe, folder, name):
        self.starmoe, self.folder = starmoe, folder / "model"
        self.model = FAMILIES[name].save(self.folder)
        self.is_bf16 = FAMILIES[name].file_type == torch.bfloat16
        ids = np.random.default_rng(1).integers(VOCAB, size=30 * LENGTH + 1)
        self.data = write_tokens(folder / "ids", ids)
        self.samples = torch.from_numpy(read_samples(self.data, LENGTH))
        layers = enumerate(self.model.model.layers)
        self.blocks = {i: layer.mlp for i, layer in layers if hasattr(layer.mlp, "experts")}

    def report(self, command, *arguments, model=None):
        folder = model or self.folder
        return self.starmoe.report(command, folder, *READING, "--data", self.data, *arguments)

    def our_loss(self, *overrides, model=None):
        return self.report("eval", *overrides, "--task", "perplexity", model=model)["loss"]

    def their_loss(self, model=None):
        with torch.no_grad():
            return WithLoss(model or self.model)(self.samples)[0].item()

    def routes(self):
        """For each layer: inputs [T,D], logits [T,E], and gates and experts [T,k]."""
        seen = {}
        hooks = [
            block.gate.register_forward_hook(lambda _, x, y, i=i: seen.update({i: (x[0], *y)}))
            for i, block in self.blocks.items()
        ]
        self.their_loss()
        for hook in hooks:
            hook.remove()
        return seen

    def outputs(self, layer, x):
        """Every expert's output for every token, as [E,T,D]."""
        experts = self.blocks[layer].experts
        with torch.no_grad():
            gate, up = (x @ experts.gate_up_proj.mT).chunk(2, -1)
            return (torch.nn.functional.silu(gate) * up) @ experts.down_proj.mT

    @contextmanager
    def only(self, kept):
        """Cuts each given layer down to the listed experts."""
        saved = []
        for layer, experts in kept.items():
            block = self.blocks[layer]
            for weight in (block.gate.weight, *block.experts.parameters()):
                saved.append((weight, weight.data))
                weight.data = weight.data[experts]
            block.experts.num_experts = len(experts)
        yield
        for weight, data in saved:
            weight.data = data
        for layer in kept:
            self.blocks[layer].experts.num_experts = EXPERTS


@pytest.fixture(scope="module", params=NAMES)
def subject(request, starmoe, tmp_path_factory):
    return Subject(starmoe, tmp_path_factory.mktemp(request.param), request.param)


def _without(expert):
    return [e for e in range(EXPERTS) if e != expert]


def test_routes_are_those_of_transformers(subject, tmp_path):
    report = subject.report("routes", "--out", tmp_path / "capture.safetensors")
    capture = load_file(tmp_path / "capture.safetensors")
    assert capture["tokens"].tolist() == subject.samples[:, :-1].flatten().tolist()
    assert capture["sources"].tolist() == np.repeat(np.arange(30), LENGTH).tolist()
    for place, (layer, (x, logits, gates, experts)) in enumerate(subject.routes().items()):
        assert np.array_equal(capture[f"layers.{layer}.experts"], experts)
        for name, expected in [("inputs", x), ("scores", logits), ("weights", gates)]:
            assert np.abs(capture[f"layers.{layer}.{name}"] - expected.numpy()).max() < 1e-4
        usage = report["layers"][place]
        assert usage["counts"] == [experts.flatten().bincount(minlength=EXPERTS).tolist()]
        for expert, contexts in enumerate(usage["contexts"]):
            assert all(expert in experts[c["sample"] * LENGTH + c["position"]] for c in contexts)
        shown = report["samples"][1]["layers"][place]["routes"]
        ranked = logits[LENGTH : 2 * LENGTH].topk(4).indices.tolist()
        assert [route["experts"] + route["runners_up"] for route in shown] == ranked


def test_another_k_has_the_loss_of_transformers(subject, monkeypatch):
    usual = subject.their_loss()
    for block in subject.blocks.values():
        monkeypatch.setattr(block.gate, "top_k", 1)
    assert abs(subject.their_loss() - usual) > 1e-4
    assert subject.our_loss("model.moe.top_k=1") == pytest.approx(subject.their_loss(), abs=5e-6)


def test_leaving_experts_out_is_as_if_they_were_gone(subject):
    first, last = subject.blocks
    with subject.only({first: [0, 1, 2, 3, 5], last: [1, 2, 3, 5]}):
        expected = subject.their_loss()
    assert abs(subject.their_loss() - expected) > 1e-4
    ours = subject.our_loss(f"model.moe.leave_out=[4,{last}:0]")
    assert ours == pytest.approx(expected, abs=5e-6)


def _scores(subject, layer, route):
    x, _, gates, experts = route
    sent = torch.zeros(len(x), EXPERTS).scatter(1, experts, 1.0).T
    gate = torch.zeros(len(x), EXPERTS).scatter(1, experts, gates).T
    norm = subject.outputs(layer, x).norm(dim=-1)
    rank = x.shape[1] // 16
    clouds = [x[own.bool()].double() for own in sent]
    bases = [torch.linalg.svd(cloud - cloud.mean(0)).Vh[:rank] for cloud in clouds]
    shared = torch.tensor([[(a @ b.T).square().sum() / rank for a in bases] for b in bases])
    return {
        "frequency": sent.sum(1),
        "gate_mass": gate.sum(1),
        "activation_norm": (sent * norm).sum(1),
        "reap": (gate / gate.sum(0) * norm).sum(1) / sent.sum(1),
        "overlap": 1 - shared.fill_diagonal_(0).amax(1),
    }


def test_scores_match_pytorch_and_the_export_has_the_same_loss(subject, starmoe, tmp_path):
    pruned = tmp_path / "pruned"
    subject.report("prune", "--keep", "5", "--score", "overlap", "--out", pruned)
    saved = json.loads((pruned / "scores.json").read_text())["layers"]
    again = ("prune", subject.folder, "--scores", pruned, "--keep", "3", "--out", tmp_path / "half")
    report = starmoe.report(*again)
    kept = {}
    for place, (layer, route) in enumerate(subject.routes().items()):
        expected = _scores(subject, layer, route)
        for name, values in expected.items():
            assert saved[place]["scores"][name] == pytest.approx(values.tolist(), rel=1e-4), name
        kept[layer] = sorted(expected["reap"].topk(3).indices.tolist())
        assert report["layers"][place]["kept"] == kept[layer]

    with subject.only(kept):
        loss = subject.their_loss()
    assert subject.our_loss(model=tmp_path / "half") == pytest.approx(loss, abs=5e-6)
    starmoe("export", tmp_path / "half", "--out", tmp_path / "exported")
    assert subject.their_loss(load(tmp_path / "exported")) == pytest.approx(loss, abs=5e-6)


def test_damage_is_the_rise_in_loss(subject, tmp_path):
    report = subject.report("prune", "--keep", "4", "--score", "damage", "--out", tmp_path / "out")
    whole, last = subject.their_loss(), report["layers"][-1]
    for expert, damage in enumerate(last["scores"]):
        with subject.only({last["layer"]: _without(expert)}):
            assert damage == pytest.approx(subject.their_loss() - whole, abs=5e-6)
    assert np.abs(last["scores"]).max() > 1e-4


def test_the_probe_correlates_each_score_with_damage(subject, tmp_path):
    found = subject.report("probe", "--measures", "redundancy", "--out", tmp_path)["layers"]
    for entry, (layer, route) in zip(found, subject.routes().items(), strict=True):
        redundancy = entry["redundancy"]
        for name, values in _scores(subject, layer, route).items():
            assert redundancy["scores"][name] == pytest.approx(values.tolist(), rel=1e-4), name
            expected = spearmanr(redundancy["scores"][name], redundancy["damage"]).statistic
            assert redundancy["rank_correlation"][name] == pytest.approx(expected)
    assert "Does overlap predict redundancy?" in (tmp_path / "report.html").read_text()


def test_merging_averages_scipys_clusters(subject, starmoe, tmp_path):
    report = subject.report("merge", "--keep", "3", "--out", tmp_path / "merged")
    starmoe("export", tmp_path / "merged", "--out", tmp_path / "exported")
    merged = load(tmp_path / "exported")
    for place, (layer, (x, _, _, experts)) in enumerate(subject.routes().items()):
        labels = cut_tree(linkage(subject.outputs(layer, x).mean(1), "average"), 3).ravel()
        clusters = sorted(np.flatnonzero(labels == label).tolist() for label in range(3))
        assert report["layers"][place]["clusters"] == clusters
        counts = experts.flatten().bincount(minlength=EXPERTS).float()
        for name in ("gate.weight", "experts.gate_up_proj", "experts.down_proj"):
            old = subject.blocks[layer].get_parameter(name).detach()
            means = [torch.tensordot(counts[c] / counts[c].sum(), old[c], 1) for c in clusters]
            new = merged.model.layers[layer].mlp.get_parameter(name).detach()
            # A model whose files are bf16 keeps its experts so.
            rounding = 2**-8 if subject.is_bf16 and name != "gate.weight" else 0
            torch.testing.assert_close(new, torch.stack(means), rtol=rounding, atol=1e-6)
