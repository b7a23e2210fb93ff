"""Muon, groups, frozen tensors and the wsd schedule, against PyTorch and closed forms."""

import json
import math
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache

import pytest
import torch

import time_to_loss
from checks import assert_same_curves, assert_same_tensors, changes, read_tensors
from oracle.muon import exact_muon
from pair import Pair
from recipe import Group, Moe, Optimizer, Router, Training, from_resolved
from router_cases import TRAINING, Case
from torch_moe import LlamaMoe, read_weights
from torch_optim import optimizers
from torch_train import train
from turns import Timing, check_shape, make_task

# Layer 1 is dense. At the width of 30, q (32), the dense gate (45) and the experts' down are tall;
# k and v (16), out and the experts' gate (23) are wide; and the shared expert's are square.
_MOE = Moe(4, 2, 23, layers=(0, 2), shared_width=30, router=Router("star", gha_rate=0.02))
_CASES = {
    "sparse": Case(_MOE),
    "biased": Case(replace(_MOE, router=replace(_MOE.router, bias_rate=0.01)), seed=2),
    # With every expert selected, no rounding can change a choice.
    "smooth": Case(replace(_MOE, top_k=4)),
    "idle_experts": Case(Moe(64, 1, 5, layers=(1,)), seed=3),
}

_ADAMW = replace(TRAINING.optimizer, lr=0.01, min_lr=1e-3, eps=1e-4)
_MUON = replace(_ADAMW, type="muon")
_GROUPS = (
    Group("layers.0.moe.experts.*", lr_scale=0.25, weight_decay=2.0),
    Group("*.moe.experts.down", lr_scale=2.0),  # In layer 0 the group above has that tensor.
    Group("layers.2.*_norm", weight_decay=1.0),
    Group("*norm", lr_scale=3.0),  # These vectors stay exempt from decay.
    Group("embedding", lr_scale=4.0, weight_decay=0.0),
    Group("layers.1.attention.qkv", lr_scale=0.0),
)
_MUONS_OWN = r".*\.(qkv|out|gate_up|down)"

# This is relative to the largest element of a tensor's change, and not of the tensor.
_TOLERANCE = 2e-4


def _training(optimizer, steps=5):
    return replace(TRAINING, steps=steps, optimizer=optimizer)


def cases(*names):
    return pytest.mark.parametrize("pair", names, indirect=True)


either_type = pytest.mark.parametrize("optimizer", [_ADAMW, _MUON], ids=lambda o: o.type)


@pytest.fixture(scope="module")
def pair_named(starmoe, tmp_path_factory):
    return cache(lambda name: Pair(starmoe, _CASES[name], tmp_path_factory.mktemp(name)))


@pytest.fixture
def pair(request, pair_named):
    return pair_named(getattr(request, "param", "sparse"))


def _assert_follows(pair, run, training, prepare=lambda _: None):
    with exact_muon():
        oracle, expected = pair.train_oracle(training, prepare)
    assert_same_curves(run.curves(), expected)
    ours = changes(read_tensors(run.checkpoint(), "model"), pair.weights)
    theirs = changes(oracle.state_dict(), pair.weights)
    worst = max((ours[n] - t).abs().max() / t.abs().max() for n, t in theirs.items() if t.any())
    print(f"changes differ by {worst:.2g} of their tensor's largest")
    assert_same_tensors(ours, theirs, _TOLERANCE)
    return expected


def _expected_state(trained, optimizer):
    by_muon = {n for n in trained if optimizer.type == "muon" and re.fullmatch(_MUONS_OWN, n)}
    moments = {f"{name}.{kind}" for name in trained - by_muon for kind in ("mean", "variance")}
    return moments | {f"{name}.momentum" for name in by_muon}


@pytest.mark.parametrize(
    "pair,optimizer",
    [
        ("sparse", _MUON),
        ("sparse", replace(_MUON, momentum=0.6, weight_decay=1.0, clip_norm=0.0)),
        ("idle_experts", _MUON),
    ],
    ids=["defaults", "short_memory_unclipped", "idle_experts"],
    indirect=["pair"],
)
def test_muon_is_pytorchs_without_its_rounding(pair, tmp_path, optimizer):
    training = _training(optimizer)
    expected = _assert_follows(pair, pair.ours(tmp_path, training), training)
    assert min(expected["grad_norm"].values()) > optimizer.clip_norm


@pytest.mark.parametrize("expert_ranks", [1, 2])
def test_muon_on_two_ranks(pair, tmp_path, expert_ranks):
    training = _training(replace(_MUON, groups=_GROUPS))
    layout = ("--ranks", "2", f"parallel.expert_ranks={expert_ranks}", "train.micro_batch_size=1")
    _assert_follows(pair, pair.ours(tmp_path, training, *layout), training)


def _distances(weights, reference, start):
    """Gives the distance of each of Muon's tensors from the reference, over the latter's change."""
    return {
        name: ((weights[name] - tensor).norm() / (tensor - start[name]).norm()).item()
        for name, tensor in reference.items()
        if re.fullmatch(_MUONS_OWN, name)
    }


# PyTorch's noise is its distance from the same training in fp64. In fp32 the program adds next to
# none of its own. In bf16 two independent noises of one size would give a gap of √2 times that.
@cases("smooth")
@pytest.mark.parametrize("precision,most_noise,factor", [("fp32", 0.05, 1.01), ("bf16", 0.1, 2)])
def test_muon_is_within_pytorchs_own_noise(pair, tmp_path, precision, most_noise, factor):
    with exact_muon():
        exact = pair.theirs(_training(_MUON))[0].state_dict()
    training = replace(_training(_MUON), precision=precision)
    peer = LlamaMoe(pair.model, pair.start)
    train(peer, training, pair.corpus, validate=False)
    ours = read_weights(pair.ours(tmp_path, training).checkpoint())
    noise = _distances(peer.state_dict(), exact, pair.weights)
    gaps = _distances(ours, peer.state_dict(), pair.weights)
    worst = max(gaps[name] / noise[name] for name in noise)
    print(f"the noise is up to {max(noise.values()):.2g}, and the gap up to {worst:.3f} of it")
    assert max(noise.values()) < most_noise
    assert worst < factor


def test_the_speed_peers_batched_muon_is_pytorchs(pair):
    training = _training(replace(_MUON, groups=_GROUPS))
    peer = LlamaMoe(pair.model, pair.start)
    curves = train(peer, training, pair.corpus, batched_muon=True)
    with exact_muon():
        oracle, expected = pair.theirs(training)
    assert_same_curves(curves, expected)
    moved = (changes(side.state_dict(), pair.weights) for side in (peer, oracle))
    assert_same_tensors(*moved, _TOLERANCE)


@either_type
def test_groups(pair, tmp_path, optimizer):
    training = _training(replace(optimizer, groups=_GROUPS))
    _assert_follows(pair, pair.ours(tmp_path, training), training)


def test_the_oracles_groups_are_the_intended_ones(pair):
    peer = LlamaMoe(pair.model, pair.start)
    (adamw,) = optimizers(peer, replace(_ADAMW, groups=_GROUPS))
    own = {p: (g["lr_scale"], g["weight_decay"]) for g in adamw.param_groups for p in g["params"]}
    expected = {
        "layers.0.moe.experts.down": (0.25, 2),
        "layers.2.moe.experts.down": (2, 0.1),
        "layers.2.ffn_norm": (1, 1),
        "layers.0.ffn_norm": (3, 0),
        "embedding": (4, 0),
        "head": (1, 0.1),
    }
    assert {name: own[peer.get_parameter(name)] for name in expected} == expected


# Each has the keys of `train`, and a regular expression for the tensors that they freeze.
_FREEZES = {
    "freeze": (
        {"freeze": ["embedding", "layers.0.*", "*.experts.down", "layers.1.ffn_norm"]},
        r"embedding|layers\.0\..*|.*experts\.down|layers\.1\.ffn_norm",
    ),
    "only_routers": ({"only": ["*.moe.router.*"]}, r"(?!.*router).*"),
    "only_less_freeze": (
        {"only": ["*.experts.*", "*.qkv"], "freeze": ["layers.2.*.gate_up"]},
        r"(?!.*(experts|qkv)).*|layers\.2\..*gate_up",
    ),
}


@cases("biased")
@either_type
@pytest.mark.parametrize("keys,pattern", _FREEZES.values(), ids=_FREEZES.keys())
def test_frozen_tensors(pair, tmp_path, optimizer, keys, pattern):
    frozen = {name for name in pair.weights if re.fullmatch(pattern, name)}
    trained = set()

    def freeze(oracle):
        for name, parameter in oracle.named_parameters():
            parameter.requires_grad_(name not in frozen)
        trained.update(dict(oracle.named_parameters()).keys() - frozen)
        for layer, mixture in oracle.mixtures.items():
            if f"layers.{layer}.moe.router.basis" in frozen:  # Its bias is frozen too.
                router = mixture.router
                router.options = replace(router.options, update="never", bias_rate=0.0)

    training = _training(optimizer)
    run = pair.ours(tmp_path, training, *(f"train.{k}={json.dumps(v)}" for k, v in keys.items()))
    _assert_follows(pair, run, training, freeze)
    after = read_weights(run.checkpoint())
    assert {name for name in after if torch.equal(after[name], pair.weights[name])} == frozen
    assert read_tensors(run.checkpoint(), "optimizer").keys() == _expected_state(trained, optimizer)


@pytest.mark.parametrize(
    "shape,decay_steps,left",
    [
        ("linear", 4, [3 / 4, 2 / 4, 1 / 4, 0]),
        ("cosine", 4, [(2 + math.sqrt(2)) / 4, 1 / 2, (2 - math.sqrt(2)) / 4, 0]),
        ("sqrt", 4, [1 / 2, 1 - math.sqrt(2) / 2, 1 - math.sqrt(3) / 2, 0]),
        ("linear", None, [1 / 2, 0]),  # The default is a fifth of the steps, rounded down.
        ("linear", 0, []),
        ("linear", 50, [n / 8 for n in range(7, -1, -1)]),  # The warm-up keeps its steps.
    ],
)
def test_wsd(pair, tmp_path, shape, decay_steps, left):
    optimizer = Optimizer(0.03, "wsd", 3, 0.01, decay_steps=decay_steps, decay_shape=shape)
    expected = [0.01, 0.02, 0.03] + [0.03] * (8 - len(left)) + [0.01 + 0.02 * x for x in left]
    rates = pair.ours(tmp_path, Training(11, 4, 1, 1, 11, optimizer)).curves()["lr"]
    assert [*rates.values()] == pytest.approx(expected, rel=1e-12)
    assert [optimizer.rate(step, 11) for step in rates] == pytest.approx(expected, rel=1e-12)


def test_the_peers_read_the_whole_optimizer(starmoe):
    optimizer = replace(_MUON, schedule="wsd", decay_steps=3, decay_shape="sqrt", momentum=0.5)
    optimizer = replace(optimizer, betas=(0.7, 0.8), groups=_GROUPS)
    recipe = check_shape(starmoe, "small", "cpu", [f"optimizer={json.dumps(optimizer.recipe())}"])
    assert from_resolved(recipe["recipe"], 5)[1].optimizer == optimizer


@pytest.mark.parametrize(
    "override",
    ["optimizer.type=muon", "optimizer.groups=[{match: head}]", "train.freeze=[head]"],
)
def test_the_speed_benchmark_refuses_what_it_would_not_time(starmoe, tmp_path, override):
    recipe = check_shape(starmoe, "small", "cpu", [override])["recipe"]
    with pytest.raises(ValueError, match=r"without groups|the peers lack"):
        make_task(recipe, [override], Timing(1, 2, 0), tmp_path)


def test_the_time_to_a_loss_is_reported(starmoe, sentences, tmp_path, long):
    for name, part in (("train", sentences[:300]), ("valid", sentences[300:])):
        (tmp_path / f"{name}.txt").write_text("\n".join(part))
    command = [sys.executable, time_to_loss.__file__, "--starmoe", starmoe.path]
    command += ["--train", "train.txt", "--valid", "valid.txt", "--seeds", "0", "1"]
    for key in ("train.steps=5", "data.seq_len=8", "model={layers: 1, vocab_size: 300}"):
        command += ["--set", key]
    command += ["--only", "^torch_moe, fp32$"] if long else ["--no-pytorch"]
    table = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    assert "| Optimizer | adamw | muon |" in table.stdout
    assert re.search(r"\| Validation loss.*( \| \d\.\d+ ± \d\.\d+){2}", table.stdout)
    assert ("| PyTorch's seconds |" in table.stdout) == long
