"""starmoe against transformers, on random Mixtral models of awkward shapes, in fp32."""

import json
import shutil
from dataclasses import dataclass, replace

import pytest
import sentencepiece
import torch

from checks import (
    assert_same_curves,
    assert_same_tensors,
    one_gradient,
    random_corpus,
    read_gradients,
)
from losses import LOSS_TOLERANCES, difference
from mixtral import Mixtral
from recipe import Model, Moe, Optimizer, Router, Training
from torch_bf16 import MixedPrecision
from torch_moe import LlamaMoe
from torch_train import train


@dataclass(frozen=True)
class Case:
    model: Model
    training: Training
    file_type: torch.dtype = torch.float32
    shard_size: str = "1GB"


def _moe(experts, top_k, width):
    # The two define the balance loss differently, so test_routers.py checks ours.
    return Moe(experts, top_k, width, balance_weight=0.0, router=Router(normalize_weights=True))


_BASE = Model(layers=2, vocab_size=131, init_std=0.15)
_COSINE = Optimizer(lr=3e-3, warmup_steps=3, min_lr=3e-4, clip_norm=0.5)
CASES = {
    "odd_widths": Case(
        replace(_BASE, width=37, heads=6, kv_heads=2, head_dim=10, moe=_moe(5, 2, 29)),
        Training(8, 19, 6, 2, 3, _COSINE),
    ),
    "tied_top3_sharded": Case(
        replace(_BASE, layers=3, width=48, heads=4, kv_heads=1, head_dim=12, moe=_moe(7, 3, 40),
                tie_embeddings=True, rope_theta=300.0, norm_eps=1e-3),
        Training(8, 70, 3, 3, 8, replace(_COSINE, betas=(0.8, 0.999), weight_decay=1.0)),
        shard_size="100KB",
    ),
    "top1_bf16_files": Case(
        replace(_BASE, width=64, heads=2, kv_heads=2, head_dim=64, moe=_moe(4, 1, 72),
                rope_theta=1e6),
        Training(8, 33, 4, 1, 4, replace(_COSINE, schedule="linear", eps=1e-4)),
        file_type=torch.bfloat16,
    ),
    "idle_experts": Case(
        replace(_BASE, layers=1, width=18, heads=3, kv_heads=3, head_dim=6, moe=_moe(16, 2, 7)),
        Training(8, 3, 2, 1, 2, replace(_COSINE, schedule="constant", clip_norm=0.0)),
    ),
}  # fmt: skip


@pytest.fixture(params=CASES.values(), ids=CASES.keys())
def case(request):
    return request.param


@pytest.fixture
def mixtral(case, tmp_path):
    """A random model, which is also saved in tmp_path/mixtral."""
    torch.manual_seed(0)
    model = Mixtral(case.model)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.uniform_(0.5, 1.5)
            parameter.copy_(parameter.to(case.file_type))
    # Casting the model itself would round its rotary frequencies too.
    saved = Mixtral(case.model)
    saved.load_state_dict(model.state_dict())
    saved.inner.to(case.file_type).save_pretrained(
        tmp_path / "mixtral", max_shard_size=case.shard_size
    )
    assert (tmp_path / "mixtral/model.safetensors").exists() == (case.shard_size == "1GB")
    return model


def _train_both(starmoe, mixtral, training, folder, *overrides):
    corpus = random_corpus(folder, _BASE.vocab_size, training)
    model = {"init_from": folder / "mixtral", "moe": {"balance_loss": {"weight": 0}}}
    run = starmoe.train(folder / "run", model, training, corpus, *overrides)
    return run, train(mixtral, training, corpus)


def test_eight_steps(starmoe, case, mixtral, tmp_path):
    run, expected = _train_both(starmoe, mixtral, case.training, tmp_path)
    assert min(expected["grad_norm"].values()) > case.training.optimizer.clip_norm
    assert_same_curves(run.curves(), expected)


# Each reads only its own shard of each tensor, and of the experts where they divide.
def test_eight_steps_on_two_ranks(starmoe, case, mixtral, tmp_path):
    training = replace(case.training, batch_size=4, micro_batch_size=2)
    layout = ("--ranks", "2", f"parallel.expert_ranks={2 - case.model.moe.experts % 2}")
    run, expected = _train_both(starmoe, mixtral, training, tmp_path, *layout)
    assert_same_curves(run.curves(), expected)


@pytest.mark.parametrize("recompute", ["false", "true"])
def test_every_gradient(starmoe, case, mixtral, tmp_path, recompute):
    training = one_gradient(case.training)
    run, _ = _train_both(starmoe, mixtral, training, tmp_path, f"train.recompute={recompute}")
    ours = read_gradients(run.checkpoint())
    theirs = {name: torch.cat([p.grad for p in parts]) for name, parts in mixtral.parts().items()}
    if case.model.moe.top_k == 1:
        # A single normalized weight is 1 whatever the logits, so both have only rounding here.
        for name in [name for name in theirs if name.endswith("router.gate")]:
            assert ours.pop(name).abs().max() < 1e-6
            assert theirs.pop(name).abs().max() < 1e-6
    assert_same_tensors(ours, theirs)


def test_the_two_oracles_agree(starmoe, case, mixtral, tmp_path):
    corpus = random_corpus(tmp_path, _BASE.vocab_size, case.training)
    start = starmoe.initialize(tmp_path / "start", case.model, case.training, corpus)
    mixtral.load(start)
    assert_same_curves(
        train(LlamaMoe(case.model, start), case.training, corpus),
        train(mixtral, case.training, corpus),
    )


# Widths are multiples of 8, as grouped_mm needs.
_PEER_MODELS = {
    "top1": replace(_BASE, width=32, heads=4, kv_heads=2, head_dim=8, moe=Moe(4, 1, 24)),
    "top3_tied_shared_star": replace(
        _BASE, width=32, heads=2, kv_heads=2, head_dim=16, tie_embeddings=True,
        moe=Moe(6, 3, 16, shared_width=8, router=Router("star", normalize_weights=True)),
    ),
}  # fmt: skip


def _share_router_inputs(leader, follower):
    """Rounding would otherwise send some tokens to other experts."""
    inputs = []
    for first, second in zip(leader.layers, follower.layers, strict=True):
        first.moe.router.register_forward_pre_hook(lambda _, x: inputs.append(x[0].detach()))
        second.moe.router.register_forward_pre_hook(lambda _, x: x[0] + (inputs.pop(0) - x[0].data))


@pytest.mark.parametrize("model", _PEER_MODELS.values(), ids=_PEER_MODELS.keys())
def test_the_bf16_speed_peer_follows_the_fp32_one(starmoe, model, tmp_path):
    model = replace(model, init_std=0.02)
    training = Training(6, 32, 8, 4, 3, Optimizer(lr=3e-3, schedule="constant"))
    in_bf16 = replace(training, precision="bf16")
    corpus = random_corpus(tmp_path, model.vocab_size, training)
    start = starmoe.initialize(tmp_path / "start", model, training, corpus)

    exact, mixed = LlamaMoe(model, start), MixedPrecision(model, start, "cpu")
    _share_router_inputs(exact, mixed)
    train(exact, one_gradient(training), corpus, validate=False)
    train(mixed, one_gradient(in_bf16), corpus, validate=False)
    for (name, expected), master in zip(exact.named_parameters(), mixed.parameters(), strict=True):
        assert master.dtype == master.grad.dtype == torch.float32
        assert 0 < (master.grad - expected.grad).norm() < 2**-5 * expected.grad.norm(), name

    expected = train(LlamaMoe(model, start), training, corpus)
    curves = train(MixedPrecision(model, start, "cpu"), in_bf16, corpus)
    tolerance = LOSS_TOLERANCES["bf16"]
    assert expected["loss"][6] < (1 - 20 * tolerance) * expected["loss"][1]
    for name in ("loss", "valid_loss"):
        assert not difference([*curves[name].values()], [*expected[name].values()], tolerance)


def test_greedy_generation(starmoe, mixtral, tokenizer, sentences, tmp_path):
    shutil.copy(tokenizer, tmp_path / "mixtral")
    pieces = sentencepiece.SentencePieceProcessor(str(tokenizer))
    prompt = sentences[0]
    ids = torch.tensor([pieces.encode(prompt)])
    expected = mixtral.inner.eval().generate(ids, max_new_tokens=24, do_sample=False)[0].tolist()
    if expected[-1] == pieces.eos_id():
        expected.pop()
    output = starmoe(
        "generate", tmp_path / "mixtral", "--prompt", prompt, "--max-tokens", "24",
        "--temperature", "0", "--device", "cpu", "--precision", "fp32", "--json",
    )  # fmt: skip
    continuation = expected[ids.shape[1] :]
    assert len(continuation) > 4
    assert json.loads(output) == {"text": pieces.decode(expected), "tokens": continuation}
