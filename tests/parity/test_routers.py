"""starmoe's routers and layer options in fp32, against the oracle."""

import math
import re
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch

from checks import (
    assert_same_curves,
    assert_same_tensors,
    one_gradient,
    read_gradients,
)
from oracle.model import ROUTERS, Oracle
from pair import Pair
from recipe import Moe, Optimizer, Router
from router_cases import CASES, TRAINING, Case
from torch_moe import Experts, GroupedExperts, LlamaMoe, read_weights
from torch_train import train


def cases(*names):
    return pytest.mark.parametrize("pair", names, indirect=True)


every_case = cases(*CASES)
with_and_without_recompute = pytest.mark.parametrize("recompute", ["false", "true"])


@pytest.fixture(scope="module")
def pair_named(starmoe, tmp_path_factory):
    return cache(lambda name: Pair(starmoe, CASES[name], tmp_path_factory.mktemp(name)))


@pytest.fixture
def pair(request, pair_named):
    return pair_named(request.param)


def _routers(oracle):
    return {layer: mixture.router for layer, mixture in oracle.mixtures.items()}


def _assert_same_router_metrics(ours, theirs):
    names = {name for name in theirs if name.startswith("router/")}
    assert {name for name in ours if name.startswith("router/")} == names
    for name in names:
        for step, value in theirs[name].items():
            assert ours[name][step] == pytest.approx(value, rel=1e-4), f"{name} at step {step}"


def test_every_type_of_router_has_a_case(starmoe):
    with pytest.raises(RuntimeError) as refusal:
        starmoe("check", "quickstart", "model.moe.router.type=x")
    types = set(re.findall(r"\w+", str(refusal.value).rpartition("the choices are")[2]))
    assert types == {case.moe.router.type for case in CASES.values()} == ROUTERS.keys()


@every_case
@with_and_without_recompute
def test_every_gradient(pair, tmp_path, recompute):
    training = one_gradient(TRAINING)
    run = pair.ours(tmp_path, training, f"train.recompute={recompute}")
    oracle, _ = pair.theirs(training)
    expected = {name: parameter.grad for name, parameter in oracle.named_parameters()}
    for name, gradient in expected.items():
        assert gradient.any() != name.endswith(pair.case.frozen), name
    assert_same_tensors(read_gradients(run.checkpoint()), expected)


@every_case
@with_and_without_recompute
def test_eight_steps(pair, tmp_path, recompute):
    run = pair.ours(tmp_path, TRAINING, f"train.recompute={recompute}")
    oracle, expected = pair.theirs(TRAINING)
    curves = run.curves()
    assert_same_curves(curves, expected)
    _assert_same_router_metrics(curves, expected)
    assert_same_tensors(read_weights(run.checkpoint()), oracle.state_dict())
    non_causal = pair.model.moe.router.evaluation == "non_causal"
    assert curves.get("non_causal", {}) == dict.fromkeys(
        curves["valid_loss"] if non_causal else [], 1
    )


@cases("linear_deepseek", "cosine_tutel", "star_random_basis_alone", "expert_choice", "remoe",
       "dynmoe_adapts", "dynmoe_watching_capacity")  # fmt: skip
def test_state_of_a_fresh_model(pair, tmp_path):
    # The weights stand still, so the checkpoint has the initial ones, and the state of one step.
    still = replace(TRAINING, steps=1, optimizer=Optimizer(lr=0.0))
    run = pair.starmoe.train(tmp_path / "run", pair.model.recipe(), still, pair.corpus)
    fresh = read_weights(run.checkpoint())
    for name, tensor in fresh.items():
        value = {"offset": 0, "threshold": 0, "log_scale": math.log(2)}.get(name.split(".")[-1])
        assert value is None or torch.allclose(tensor, torch.tensor(float(value))), name

    oracle = Oracle(pair.model, seed=0)
    drawn = [name for name in fresh if name.endswith("basis")] + [*dict(oracle.named_parameters())]
    oracle.load_state_dict({name: fresh[name] for name in drawn}, strict=False)
    train(oracle, still, pair.corpus, end_step=oracle.end_step)
    assert_same_tensors(fresh, oracle.state_dict())


def _sanger(basis, tokens, router):
    """One update as Sanger states it: each row learns from what the rows up to it leave of x."""
    change, energy = np.zeros_like(basis), np.zeros(len(basis))
    for x in tokens:
        left = x
        for k, row in enumerate(basis):
            y = row @ x
            left = left - y * row
            change[k] += y * left
            energy[k] += y * y
    divisor = energy[:, None] if router.gha_rule == "scale_free" else len(tokens)
    moved = basis + router.gha_rate * change / divisor
    return moved / np.linalg.norm(moved, axis=1, keepdims=True)


@cases("star", "star_m3_top1", "star_scale_free_m3_shared", "star_jitter_identity_mix")
@with_and_without_recompute
def test_basis_follows_sangers_rule(pair, tmp_path, recompute):
    # Validation after every step must leave the basis alone.
    training = replace(TRAINING, steps=3, eval_every=1)
    after = read_weights(pair.ours(tmp_path, training, f"train.recompute={recompute}").checkpoint())
    for layer, router in _routers(pair.theirs(training)[0]).items():
        name = f"layers.{layer}.moe.router.basis"
        first = basis = pair.weights[name].double().numpy()
        for tokens in router.inputs:
            for _ in range(router.options.gha_iterations):
                basis = _sanger(basis, tokens.numpy(), router.options)
        assert np.abs(basis - first).max() > 0.01
        np.testing.assert_allclose(after[name], basis, rtol=0, atol=2e-6)


# Beyond a width of 32 for each expert, the program searches a Krylov space for the axes.
@pytest.mark.parametrize("width", [30, 256])
def test_the_basis_starts_at_the_principal_axes(starmoe, tmp_path, width):
    moe = Moe(3, 2, 9, layers=(0, 1), router=Router("star", basis_init="pca", update="never"))
    # A micro-batch has more tokens than the width, so that the moment does not fit in that space.
    training = replace(TRAINING, steps=2, seq_len=68, batch_size=8, micro_batch_size=4)
    pair = Pair(starmoe, Case(moe, width=width), tmp_path, training)
    after = read_weights(pair.ours(tmp_path, training).checkpoint())
    for layer, router in _routers(pair.theirs(training)[0]).items():
        ours = after[f"layers.{layer}.moe.router.basis"]
        print(f"the axes differ by {(ours - router.basis).abs().max():.2g}")
        np.testing.assert_allclose(ours, router.basis, rtol=0, atol=1e-5)


@cases("linear", "star", "star_scale_free_m3_shared")
def test_the_speed_peer_trains_the_same_model(pair):
    peer = LlamaMoe(pair.model, pair.start)
    oracle, expected = pair.theirs(TRAINING)
    assert_same_curves(train(peer, TRAINING, pair.corpus), expected)
    assert_same_tensors(peer.state_dict(), oracle.state_dict())


def test_the_speed_peers_grouped_experts_are_its_loop():
    torch.manual_seed(0)
    loop, grouped = (kind(16, Moe(experts=3, expert_width=8)) for kind in (Experts, GroupedExperts))
    for weight in loop.parameters():
        torch.nn.init.normal_(weight)
    grouped.load_state_dict(loop.state_dict())
    rows, counts = torch.randn(7, 16), torch.tensor([2, 0, 5])
    results = []
    for experts in (loop, grouped):
        with torch.autocast("cpu", torch.bfloat16):
            y = experts(rows, counts).float()
        y.square().sum().backward()
        results.append({"y": y, "gate_up": experts.gate_up.grad, "down": experts.down.grad})
    assert_same_tensors(*results, tolerance=2**-8)


# The rest make sure that the cases reach what they are there for.


@cases(*(name for name, case in CASES.items()
         if case.moe.capacity_factor and case.moe.router.type != "expert_choice"))  # fmt: skip
def test_cases_with_a_capacity_drop_pairs(pair):
    oracle, curves = pair.theirs(TRAINING)
    for layer in oracle.mixtures:
        assert curves[f"router/{layer}/dropped_pairs"][1] > 0


@cases("remoe")
def test_the_l1_coefficient_moves_both_ways(pair):
    _, curves = pair.theirs(TRAINING)
    coefficients = curves["router/0/l1_coefficient"].values()
    assert {after > before for before, after in pairwise(coefficients)} == {False, True}


@cases("dynmoe_adapts")
def test_experts_die_and_revive(pair):
    routers = _routers(pair.theirs(TRAINING)[0]).values()
    assert all(router.deaths[:2] == [(3, 1), (3, 3)] for router in routers)
    # Expert 1 is the first free slot as soon as it has died. Expert 3 has to wait for step 7, and
    # stays dead in a layer that then routes every token.
    assert {tuple(router.revivals) for router in routers} == {((3, 1), (7, 3)), ((3, 1),)}
    assert any(router.fallbacks for router in routers)
