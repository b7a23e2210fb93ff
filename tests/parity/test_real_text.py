"""A short run of tools/bench/follow.py."""

import math

import pytest

from follow import MODEL, corpus_for, follow, training_of


def test_validation_loss_follows_pytorch(starmoe, real_data, tmp_path, long):
    steps = 100 if long else 30
    training = training_of(steps, eval_every=20, batch_size=8)
    corpus = corpus_for(real_data / "text/wikipedia.jsonl.gz", tmp_path, training)
    curves = follow(starmoe, tmp_path, training, corpus, seed=0)
    pytorch, fp32, bf16, int16 = (side["valid_loss"] for side in curves.values())

    assert pytorch[steps] < math.log(MODEL.vocab_size) - 1
    # Rounding changes a route sooner or later, and from then on the runs drift apart a little.
    assert fp32 == pytest.approx(pytorch, abs=0.01)
    assert bf16 == pytest.approx(fp32, abs=0.02)
    assert int16 == pytest.approx(fp32, abs=0.01)
    assert fp32 not in (bf16, int16)
