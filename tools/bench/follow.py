"""Trains one STAR model four times, from the same weights on the same batches of real text:
in PyTorch in fp32, and in starmoe in each precision. Prints the validation loss by step.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

from program import Curves, Program, training_parser
from recipe import Model, Moe, Optimizer, Router, Training
from tokens import Corpus, make_corpus
from torch_moe import LlamaMoe
from torch_train import train

MODEL = Model(
    layers=2,
    width=128,
    heads=4,
    kv_heads=2,
    head_dim=32,
    vocab_size=4096,
    moe=Moe(expert_width=256, router=Router("star")),
)
_VALID_SAMPLES = 64


def training_of(steps: int, eval_every: int, batch_size: int = 16) -> Training:
    # At 3e-3 a short run magnifies rounding so much that PyTorch's bf16 leaves its own fp32 too.
    optimizer = Optimizer(lr=1e-3, warmup_steps=steps // 10, min_lr=1e-4)
    return Training(steps, 128, batch_size, batch_size, eval_every, optimizer)


def corpus_for(text: Path, folder: Path, training: Training) -> Corpus:
    tokens = training.steps * training.batch_size * training.seq_len
    return make_corpus(text, folder, MODEL.vocab_size, tokens, _VALID_SAMPLES * training.seq_len)


def follow(
    starmoe: Program, folder: Path, training: Training, corpus: Corpus, seed: int
) -> dict[str, Curves]:
    start = starmoe.initialize(folder / f"start-{seed}", MODEL, training, corpus, seed)
    curves = {"PyTorch fp32": train(LlamaMoe(MODEL, start), training, corpus)}
    for precision in ("fp32", "bf16", "int16"):
        run = starmoe.train(
            folder / f"{precision}-{seed}",
            MODEL.recipe() | {"init_from": start},
            replace(training, precision=precision),
            corpus,
        )
        curves[f"starmoe {precision}"] = run.curves()
    return curves


def main() -> None:
    parser = training_parser(__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--eval-every", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="the weights' seeds")
    options = parser.parse_args()

    training = replace(training_of(options.steps, options.eval_every), device=options.device)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus = corpus_for(options.text, folder, training)
        print("| Seed | Step | PyTorch fp32 | starmoe fp32 | starmoe bf16 | starmoe int16 |")
        print("|--:|--:|--:|--:|--:|--:|")
        for seed in options.seeds:
            curves = follow(options.starmoe, folder, training, corpus, seed)
            for step in curves["PyTorch fp32"]["valid_loss"]:
                losses = " | ".join(f"{side['valid_loss'][step]:.4f}" for side in curves.values())
                print(f"| {seed} | {step} | {losses} |", flush=True)


if __name__ == "__main__":
    main()
