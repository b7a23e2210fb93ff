"""--memory-gib: a model loaded a layer at a time gives the same results, within the limit."""

import json
import re
import shutil

import numpy as np
import pytest

from families import FAMILIES, VOCAB, Family
from tokens import write_tokens

_LIMIT_GIB = 0.2
_LIMIT = ["--memory-gib", str(_LIMIT_GIB)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its weights alone exceed the limit."""
    folder = tmp_path_factory.mktemp("large")
    keys = {"num_hidden_layers": 28, "layer_types": None, "num_experts": 48, "hidden_size": 64}
    keys |= {"moe_intermediate_size": 224, "linear_key_head_dim": 4, "head_dim": 8}
    Family("qwen3_5_moe_text", FAMILIES["qwen3_5"].keys | keys).save(folder)
    assert (folder / "model.safetensors").stat().st_size > _LIMIT_GIB * 2**30
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def reading(tmp_path):
    data = write_tokens(tmp_path / "tokens", np.random.default_rng(0).integers(VOCAB, size=4200))
    return ["--data", data, "--seq-len", "64", "--precision", "fp32"]


@pytest.mark.parametrize(
    "command,options,output",
    [
        ("eval", ["--task", "perplexity"], None),
        ("probe", ["--layers", "25,26", "--tokens", "4096", "--draws", "100"], "found/probes.json"),
        ("routes", ["--layers", "0,19"], "capture.safetensors"),
        ("prune", ["--keep", "40"], "less/model-00000.safetensors"),
    ],
)
def test_the_same_results_within_the_limit(
    starmoe, model, reading, tmp_path, command, options, output
):
    def run(*limit):
        out = ["--out", tmp_path / output.split("/")[0]] if output else []
        report, _, peak = starmoe.measure(command, model, *reading, *options, *out, *limit)
        written = (tmp_path / output).read_bytes() if output else b""
        if out:
            shutil.rmtree(out[1]) if out[1].is_dir() else out[1].unlink()
        return (report, hash(written)), peak / 2**30

    (whole, peak_whole), (by_layer, peak_by_layer) = run(), run(*_LIMIT)
    assert by_layer == whole
    assert peak_by_layer < _LIMIT_GIB < peak_whole


def test_questions_of_many_lengths_stay_within_the_least_limit(
    starmoe, tokenizer, sentences, tmp_path
):
    keys = {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
    Family("qwen3_5_moe_text", FAMILIES["qwen3_5"].keys | keys).save(tmp_path / "model")
    questions = [
        {"goal": " ".join(sentences[i : i + 1 + i % 9]), "sol1": "ba", "sol2": "di", "label": 0}
        for i in range(120)
    ]
    (tmp_path / "piqa.jsonl").write_text("\n".join(map(json.dumps, questions)))
    command = ["eval", tmp_path / "model", "--task", "piqa", "--data", tmp_path / "piqa.jsonl"]
    command += ["--tokenizer", tokenizer, "--seq-len", "512", "--memory-gib"]
    with pytest.raises(RuntimeError, match="takes about") as refusal:
        starmoe(*command, "0.001")
    least = (float(re.search(r"about ([\d.]+) MiB", str(refusal.value))[1]) + 2) / 1024
    assert starmoe.measure(*command, str(least))[2] < least * 2**30


def test_ranks_that_share_the_experts(starmoe, model, reading, tmp_path):
    ranks = ["--ranks", "2", "--expert-ranks", "2", "--memory-gib", "0.19"]
    command = ["eval", model, "--task", "perplexity", *reading, "--folder", tmp_path]
    expected = starmoe.report(*command)["loss"]
    assert starmoe.report(*command, *ranks)["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_limit_below_one_layer_is_refused(starmoe, model, reading):
    with pytest.raises(RuntimeError, match=r"(?s)status 2.*one layer at a time.*--memory-gib"):
        starmoe("eval", model, "--task", "perplexity", *reading, "--memory-gib", "0.05")
