"""starmoe's routers and layer options against tools/bench/torch_moe.py and NumPy, in fp32."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from checks import (
    assert_same_curves,
    assert_same_tensors,
    one_gradient,
    random_corpus,
    read_gradients,
)
from program import Program
from recipe import Model, Moe, Optimizer, Router, Training
from tokens import Corpus
from torch_moe import LinearRouter, LlamaMoe, read_weights
from torch_train import train

# At these rates a wrong update moves the basis visibly. At higher ones the scale-free rule can be
# chaotic: at 0.05, eighteen updates magnified one rounding thousands of times.
_FIXED = Router("star", gha_rate=0.02)
_SCALE_FREE = Router("star", gha_rate=0.01, gha_rule="scale_free")
STAR = {
    "fixed": Moe(5, 2, 23, router=_FIXED),
    "fixed_m3_top1": Moe(8, 1, 16, router=replace(_FIXED, gha_iterations=3), z_loss_weight=0.01),
    "scale_free_mixed": Moe(4, 2, 23, layers=(0, 2), balance_weight=0.1, router=_SCALE_FREE),
    "scale_free_m3_shared": Moe(
        6, 3, 9, shared_width=21, z_loss_weight=0.003,
        router=replace(_SCALE_FREE, gha_iterations=3, normalize_weights=True),
    ),
}  # fmt: skip
LINEAR = {
    "linear": Moe(5, 2, 23, layers=(1,), shared_width=8, balance_weight=0.1, z_loss_weight=0.01),
    "linear_idle_experts": Moe(64, 1, 5),
}
_MODEL = Model(3, 30, 4, 2, 8, ffn_width=45, vocab_size=101, init_std=0.15)
_TRAINING = Training(8, 17, 6, 2, 3, Optimizer(warmup_steps=2, min_lr=3e-4, clip_norm=0.5))

every_router = pytest.mark.parametrize("pair", STAR | LINEAR, indirect=True)
every_star = pytest.mark.parametrize("pair", STAR, indirect=True)
with_and_without_recompute = pytest.mark.parametrize("recompute", ["false", "true"])


@dataclass(frozen=True)
class Pair:
    """One model on both sides."""

    starmoe: Program
    model: Model
    corpus: Corpus
    start: Path

    def ours(self, folder, training, *overrides):
        model = self.model.recipe() | {"init_from": self.start}
        return self.starmoe.train(folder / "run", model, training, self.corpus, *overrides)

    def theirs(self, training):
        """The trained model, its curves, and each router's (inputs, counts) by micro-batch."""
        model = LlamaMoe(self.model, self.start)
        seen = {}

        def record(name, router):
            def hook(_, inputs, outputs):
                if router.training:
                    x, counts = inputs[0].detach().double().numpy(), outputs[2].numpy()
                    seen.setdefault(name, []).append((x, counts))

            router.register_forward_hook(hook)

        for name, module in model.named_modules():
            if isinstance(module, LinearRouter):
                record(name, module)
        return model, train(model, training, self.corpus), seen


@pytest.fixture(scope="module")
def pair(request, starmoe, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    model = replace(_MODEL, moe=(STAR | LINEAR)[request.param])
    corpus = random_corpus(folder, model.vocab_size, _TRAINING)
    # A few long steps move alpha and the norms off their initial values, which could hide mistakes.
    shake = replace(_TRAINING, steps=3, optimizer=Optimizer(lr=0.05, schedule="constant"))
    start = starmoe.train(folder / "start", model.recipe(), shake, corpus).checkpoint()
    return Pair(starmoe, model, corpus, start)


@every_router
@with_and_without_recompute
def test_every_gradient(pair, tmp_path, recompute):
    training = one_gradient(_TRAINING)
    run = pair.ours(tmp_path, training, f"train.recompute={recompute}")
    model, _, _ = pair.theirs(training)
    expected = {name: parameter.grad for name, parameter in model.named_parameters()}
    assert all(gradient.abs().max() > 0 for gradient in expected.values())
    assert_same_tensors(read_gradients(run.checkpoint()), expected)


@every_router
@with_and_without_recompute
def test_eight_steps(pair, tmp_path, recompute):
    run = pair.ours(tmp_path, _TRAINING, f"train.recompute={recompute}")
    model, curves, _ = pair.theirs(_TRAINING)
    assert_same_curves(run.curves(), curves)
    assert_same_tensors(read_weights(run.checkpoint()), model.state_dict())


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


@every_star
@with_and_without_recompute
def test_basis_follows_sangers_rule(pair, tmp_path, recompute):
    # Validation after every step must leave the basis alone.
    training = replace(_TRAINING, steps=3, eval_every=1)
    after = read_weights(pair.ours(tmp_path, training, f"train.recompute={recompute}").checkpoint())
    before = read_weights(pair.start)
    router = pair.model.moe.router
    _, _, seen = pair.theirs(training)
    assert len(seen) >= 2
    for name, micro_batches in seen.items():
        first = basis = before[f"{name}.basis"].double().numpy()
        for tokens, _ in micro_batches:
            for _ in range(router.gha_iterations):
                basis = _sanger(basis, tokens, router)
        assert np.abs(basis - first).max() > 0.01
        np.testing.assert_allclose(after[f"{name}.basis"], basis, rtol=0, atol=2e-6)


def _load_metrics(counts):
    load = counts / counts.sum()
    used = load[load > 0]
    entropy = -(used * np.log(used)).sum() / np.log(len(load))
    return {"load": load.tolist(), "load_entropy": entropy, "dead_experts": len(load) - len(used)}


def _star_metrics(x, basis, mix, alpha):
    moment = x.T @ x / len(x)
    top = np.linalg.eigvalsh(moment)[::-1][: len(basis)]
    span, _ = np.linalg.qr(basis.T)
    energy = mix**2 @ top
    return {
        "captured_variance": np.trace(span.T @ moment @ span) / top.sum(),
        "gate_share": np.mean(1 / (1 + np.exp(-alpha))),
        "energy_cv": energy.std() / energy.mean(),
    }


@every_router
def test_logged_router_metrics(pair, tmp_path):
    # The weights stand still, so that it does not matter when in a step they are read.
    training = replace(_TRAINING, steps=2, optimizer=Optimizer(lr=0.0))
    curves = pair.ours(tmp_path, training).curves()
    logged = {name: curve[2] for name, curve in curves.items() if name.startswith("router/")}

    model, _, seen = pair.theirs(training)
    state = {name: tensor.double().numpy() for name, tensor in model.state_dict().items()}
    expected = {}
    for name, micro_batches in seen.items():
        inputs, counts = zip(*micro_batches[len(micro_batches) // 2 :], strict=True)
        metrics = _load_metrics(sum(counts))
        if pair.model.moe.router.type == "star":
            tensors = (state[f"{name}.{part}"] for part in ("basis", "mix", "alpha"))
            metrics |= _star_metrics(np.concatenate(inputs), *tensors)
        layer = name.split(".")[1]
        expected |= {f"router/{layer}/{metric}": value for metric, value in metrics.items()}

    assert logged.keys() == expected.keys()
    for name, value in expected.items():
        assert logged[name] == pytest.approx(value, rel=1e-4), name
