"""The routers and options that are compared with the oracle."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from recipe import Model, Moe, Optimizer, Router, Training

# Three micro-batches in a step, and a short one at the end of validation. At an eps of 1e-8, Adam
# magnifies one fp32 rounding of the oracle's own first weights beyond the tolerance.
TRAINING = Training(8, 17, 6, 2, 3, Optimizer(warmup_steps=2, min_lr=3e-4, eps=1e-5, clip_norm=0.5))
_MODEL = Model(3, 30, 4, 2, 8, ffn_width=45, vocab_size=101, init_std=0.15)


@dataclass(frozen=True)
class Case:
    moe: Moe
    # The seed of the weights and the draws. Take another if the oracle finds a near tie.
    seed: int = 1
    # Changes a router's drawn tensors, given by their last names, in place.
    prepare: Callable[[dict], None] | None = None
    # Tensors that must get no gradient. All others must get some.
    frozen: tuple[str, ...] = ()
    width: int = _MODEL.width

    @property
    def model(self):
        return replace(_MODEL, width=self.width, moe=self.moe)


def _clamp_the_scale(router):
    router["log_scale"].fill_(4.7)  # ln 100 is 4.605.
    # Centroids close together keep the softmax from saturating at that scale.
    router["centroids"].mul_(0.05).add_(0.15)


def _resume_the_cutoffs(router):
    router["cutoff"].fill_(0.3)
    router["cutoff_mass"].fill_(0.04)


def _starve_two_experts(router):
    router["threshold"].add_(0.1)  # Leaves some tokens unrouted.
    router["threshold"][[1, 3]] = 1.5  # No cosine is that high.


# At these rates a wrong update moves the basis visibly. At higher ones the scale-free rule can be
# chaotic: at 0.05, eighteen updates magnified one rounding thousands of times.
_FIXED = Router("star", gha_rate=0.02)
_SCALE_FREE = Router("star", gha_rate=0.01, gha_rule="scale_free")
_SIGMOID = Router(score="sigmoid", bias_rate=0.01)
_STRAIGHT = Router(straight_through=True)
_COSINE = Router("cosine", projection_width=11)

CASES = {
    "linear": Case(
        Moe(5, 2, 23, layers=(1,), shared_width=8, balance_weight=0.1, z_loss_weight=0.01)
    ),
    "linear_idle_experts": Case(Moe(64, 1, 5), seed=3),
    "linear_deepseek": Case(Moe(
        12, 4, 7, layers=(0, 2), balance_type="sequence", balance_weight=0.1,
        router=replace(_SIGMOID, normalize_weights=True, weight_scale=2.5, groups=4, top_groups=2),
    ), seed=4),
    "linear_sigmoid_drop_by_weight": Case(Moe(
        6, 2, 9, capacity_factor=0.9, balance_weight=0.1, z_loss_weight=0.01, router=_SIGMOID,
    )),
    "linear_more_groups_than_k": Case(Moe(
        8, 2, 9, capacity_factor=1.0, drop_order="position", balance_type="global",
        balance_weight=0.1, router=Router(bias_rate=0.01, groups=4, top_groups=3, weight_scale=0.7),
    ), seed=3),
    "linear_gshard_noise": Case(Moe(
        6, 3, 9, capacity_factor=0.8, drop_order="batch_priority", balance_type="gshard",
        balance_weight=0.1, z_loss_weight=0.01,
        router=Router(noise=2.0, jitter=0.2, bias_rate=0.01),
    )),
    "linear_sigmoid_load_importance": Case(Moe(
        5, 2, 9, layers=(1, 2), balance_type="load_importance", balance_weight=0.1,
        router=replace(_SIGMOID, noise=2.0),
    )),
    # Without a balance loss, only the task's gradient reaches these four routers.
    "straight_through_top1": Case(Moe(5, 1, 9, balance_type="none", router=_STRAIGHT)),
    "straight_through_top2": Case(
        Moe(5, 2, 9, balance_type="none", router=replace(_STRAIGHT, weight_scale=1.5)), seed=2
    ),
    "straight_through_sigmoid_top1": Case(
        Moe(5, 1, 9, balance_type="none", router=replace(_SIGMOID, straight_through=True))
    ),
    "straight_through_sigmoid_top2": Case(Moe(
        5, 2, 9, balance_type="none",
        router=replace(_SIGMOID, straight_through=True, normalize_weights=True),
    )),
    "cosine_tutel": Case(Moe(
        6, 2, 9, capacity_factor=1.1, drop_order="batch_priority", balance_type="load_importance",
        balance_weight=0.1, router=replace(_COSINE, noise=1.0, normalize_weights=True),
    )),
    "cosine_clamped": Case(
        Moe(5, 2, 9, layers=(0, 2), balance_type="none", router=_COSINE),
        prepare=_clamp_the_scale, frozen=("log_scale",),
    ),
    "star": Case(Moe(5, 2, 23, router=_FIXED)),
    "star_m3_top1": Case(
        Moe(8, 1, 16, z_loss_weight=0.01, router=replace(_FIXED, gha_iterations=3))
    ),
    "star_scale_free_decay": Case(Moe(
        4, 2, 23, layers=(0, 2), balance_weight=0.1, router=replace(_SCALE_FREE, gha_decay_steps=3),
    )),
    "star_scale_free_m3_shared": Case(Moe(
        6, 3, 9, shared_width=21, z_loss_weight=0.003,
        router=replace(_SCALE_FREE, gha_iterations=3, normalize_weights=True),
    )),
    "star_jitter_identity_mix": Case(Moe(
        5, 2, 9, balance_type="global", balance_weight=0.1,
        router=replace(_FIXED, gha_rate=0.005, mix="identity", jitter=0.2, bias_rate=0.01),
    )),
    "star_per_step_fixed_mix": Case(
        Moe(5, 2, 9, router=replace(_FIXED, update="per_step", mix="fixed", gha_decay_steps=3))
    ),
    "star_per_step_m3_jitter": Case(Moe(
        5, 2, 9, router=replace(_SCALE_FREE, update="per_step", gha_iterations=3, jitter=0.2),
    ), seed=2),
    "star_final_rate": Case(Moe(5, 2, 9, router=replace(_FIXED, gha_final_rate=0.004))),
    "star_per_step_final_rate_decay": Case(Moe(5, 2, 9, layers=(1,), router=replace(
        _SCALE_FREE, update="per_step", gha_final_rate=0.0, gha_decay_steps=3,
    ))),
    "star_pca": Case(Moe(5, 2, 9, router=replace(_FIXED, basis_init="pca"))),
    "star_random_basis_alone": Case(
        Moe(5, 2, 9, router=Router("star", update="never", interpolate=False))
    ),
    "expert_choice": Case(Moe(5, 2, 9, z_loss_weight=0.01, router=Router("expert_choice"))),
    "expert_choice_non_causal": Case(
        Moe(6, 1, 9, capacity_factor=1.3, router=Router("expert_choice", evaluation="non_causal")),
        seed=3, prepare=_resume_the_cutoffs,
    ),
    "remoe": Case(
        Moe(6, 3, 9, z_loss_weight=0.01, router=Router("remoe", l1_start=0.01, l1_factor=1.5))
    ),
    "remoe_capacity": Case(
        Moe(6, 2, 9, layers=(0, 2), capacity_factor=1.2, router=Router("remoe", l1_start=0.05)),
        seed=2,
    ),
    "dynmoe_adapts": Case(
        Moe(7, 2, 9, router=Router("dynmoe", initial_experts=5, adapt_every=4)),
        prepare=_starve_two_experts,
    ),
    # The run ends inside the watched steps 7 to 9, so their sums are in the checkpoint.
    "dynmoe_watching_capacity": Case(Moe(
        6, 2, 9, layers=(0, 2), capacity_factor=1.3, z_loss_weight=0.01,
        router=Router("dynmoe", adapt_every=12, diversity_weight=0.1),
    )),
    "star_by_layer": Case(Moe((3, 8, 5), (1, 4, 2), 9, z_loss_weight=0.01, router=_FIXED)),
    "remoe_by_layer": Case(
        Moe((4, 7), (3, 2), 9, layers=(0, 2), router=Router("remoe", l1_start=0.05))
    ),
    "hash": Case(Moe(5, 2, 9, router=Router("hash"))),
    # All weights tie, so the lower index decides every drop.
    "hash_capacity": Case(Moe(7, 3, 9, layers=(1,), capacity_factor=1.0, router=Router("hash"))),
    "quantile_balancing": Case(
        Moe(5, 2, 9, balance_weight=0.1, router=Router(quantile_balancing=True))
    ),
    "quantile_balancing_sigmoid_free": Case(Moe(
        5, 3, 9, balance_type="none", router=Router(
            score="sigmoid", normalize_weights=True, quantile_balancing=True, zero_experts=2,
        ),
    )),
    "free_experts": Case(Moe(
        4, 3, 9, capacity_factor=0.9, balance_weight=0.1, z_loss_weight=0.01,
        router=Router(identity_experts=2, zero_experts=1, bias_rate=0.01, weight_scale=1.5),
    )),
    "erc_beside_free_experts": Case(Moe(5, 2, 9, balance_type="none", router=Router(
        erc_weight=0.5, erc_alpha=0.8, identity_experts=1, normalize_weights=True,
    )), seed=2),
    "star_orthogonality_erc": Case(Moe(5, 2, 9, layers=(0, 2), router=replace(
        _FIXED, orthogonality_weight=2.0, erc_weight=0.2,
    ))),
    "top_p": Case(Moe(6, 2, 9, balance_weight=0.1, router=Router("top_p", entropy_weight=0.05))),
    "top_p_fixed": Case(Moe(
        6, 2, 9, balance_type="sequence", balance_weight=0.1, router=Router("top_p", threshold=0.6),
    )),
    "threshold": Case(Moe(5, 2, 9, router=Router("threshold", warmup_steps=3))),
    "threshold_at_once": Case(Moe(
        7, 3, 9, layers=(0, 2), capacity_factor=1.0,
        router=Router("threshold", warmup_steps=0, cutoff_decay=0.5),
    )),
    "sinkhorn": Case(Moe(5, 2, 9, z_loss_weight=0.01, router=Router("sinkhorn"))),
    "sinkhorn_top1": Case(Moe(6, 1, 9, router=Router("sinkhorn", iterations=3))),
    "recurrent": Case(Moe(5, 2, 9, balance_weight=0.1, router=Router("recurrent", state_width=7))),
    "recurrent_over_a_dense_layer": Case(Moe(
        (4, 6), (1, 3), 9, layers=(0, 2),
        router=Router("recurrent", state_width=6, jitter=0.2, noise=0.5),
    )),
    "novelty": Case(Moe(6, 3, 9, balance_weight=0.1, router=Router("novelty", basis_rank=3))),
    "gain": Case(Moe(6, 2, 9, balance_weight=0.1, router=Router("gain", estimate_weight=0.1))),
    "gain_capped_and_dropping": Case(
        Moe(24, 2, 5, layers=(1,), capacity_factor=1.0, router=Router("gain")), seed=3
    ),
}  # fmt: skip
