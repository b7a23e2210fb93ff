"""BERT-base and ViT-B against transformers, from real sentences and photos to logits."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertForSequenceClassification,
    ViTForImageClassification,
    ViTImageProcessorPil,
)

from classifiers import as_our_tensors
from labelled import Batch, assert_close_logits, image_batch, text_batch

_BERT, _VIT = "google-bert/bert-base-uncased", "google/vit-base-patch16-224"
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Pretrained:
    source: str | Path
    batch: Batch
    logits: torch.Tensor  # transformers'.


def _require(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")


@pytest.fixture(scope="module")
def bert(real_data, tmp_path_factory):
    """BERT gets a seeded head, since it is published with none."""
    _require(_BERT)
    folder = tmp_path_factory.mktemp("bert")
    model = BertForSequenceClassification.from_pretrained(_BERT)
    torch.manual_seed(0)
    for parameter in model.classifier.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    tokenizer = AutoTokenizer.from_pretrained(_BERT)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    lines = (real_data / "glue/MRPC/dev.tsv").read_text().splitlines()[1:7]
    labels, _, _, firsts, seconds = map(list, zip(*(x.split("\t") for x in lines), strict=True))
    columns, targets = {"first": firsts, "second": seconds}, list(map(int, labels))
    batch = text_batch(folder / "texts.jsonl", tokenizer, columns, targets, context=512)
    with torch.no_grad():
        logits = batch.their_logits(model)
    yield Pretrained(folder, batch, logits)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def vit(real_data, tmp_path_factory):
    _require(_VIT)
    folder = tmp_path_factory.mktemp("photos")
    for kind in sorted((real_data / "images/imagenette/val").iterdir())[::4]:
        (folder / kind.name).mkdir()
        shutil.copy(min(kind.iterdir()), folder / kind.name)
    batch = image_batch(folder, ViTImageProcessorPil.from_pretrained(_VIT))
    batch.data["classes"] = real_data / "images/synsets.txt"
    with torch.no_grad():
        logits = batch.their_logits(ViTForImageClassification.from_pretrained(_VIT))
    return Pretrained(_VIT, batch, logits)


@pytest.fixture(params=["bert", "vit"])
def pretrained(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def out(tmp_path):
    """A run folder, which is too large to leave behind."""
    yield tmp_path / "run"
    shutil.rmtree(tmp_path)


def test_logits(starmoe, pretrained):
    ours = pretrained.batch.our_logits(starmoe, pretrained.source)
    assert_close_logits(ours, pretrained.logits, _TOLERANCE)


@pytest.mark.parametrize(
    "name",
    ["FacebookAI/roberta-base", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"],
)
def test_relatives_of_bert_come_in_and_go_out(starmoe, real_data, out, name):
    """RoBERTa has no head, so the one that a run draws is compared through its export."""
    _require(name)
    lines = (real_data / "glue/MRPC/dev.tsv").read_text().splitlines()[1:7]
    labels, _, _, firsts, seconds = map(list, zip(*(x.split("\t") for x in lines), strict=True))
    columns, targets = {"first": firsts, "second": seconds}, list(map(int, labels))
    tokenizer = AutoTokenizer.from_pretrained(name)
    batch = text_batch(out.parent / "texts.jsonl", tokenizer, columns, targets, context=512)
    batch.inputs.pop("token_type_ids", None)
    frozen = "train={batch_size: 1, only: [head]}", "model.init_std=0.2", "model.labels=[0, 1]"
    batch.step(starmoe, out, {"init_from": name}, *frozen)
    starmoe("export", out, "--out", out.parent / "exported")
    exported, report = AutoModelForSequenceClassification.from_pretrained(
        out.parent / "exported", output_loading_info=True
    )
    assert not any(report.values()), report
    published = AutoModelForSequenceClassification.from_pretrained(name)
    published.classifier = exported.classifier
    ours = batch.our_logits(starmoe, out)
    with torch.no_grad():
        for model in (published, exported):
            assert_close_logits(ours, batch.their_logits(model), _TOLERANCE)


def test_a_dense_classifier_is_exported(starmoe, pretrained, out):
    starmoe("export", pretrained.source, "--out", out)
    is_vit = pretrained.source == _VIT
    kind = ViTForImageClassification if is_vit else BertForSequenceClassification
    model, report = kind.from_pretrained(out, output_loading_info=True)
    assert not any(report.values()), report
    original = kind.from_pretrained(pretrained.source)
    assert model.config.id2label == original.config.id2label
    assert all(map(torch.equal, model.parameters(), original.parameters()))
    for key in ("layer_norm_eps", "num_attention_heads", "hidden_act"):
        assert getattr(model.config, key) == getattr(original.config, key)
    if is_vit:
        again = image_batch(pretrained.batch.path, ViTImageProcessorPil.from_pretrained(out))
        assert again.inputs["pixel_values"].equal(pretrained.batch.inputs["pixel_values"])


_CONVERSIONS = {
    "copy": {"top_k": 2, "router": {"type": "star", "normalize_weights": True}},
    # A split is exact if all experts get the same weight, as from the hash router.
    "split": {"top_k": 4, "router": {"type": "hash"}},
}


@pytest.mark.parametrize(
    ("pretrained", "from_dense"),
    [
        pytest.param("bert", "copy", marks=pytest.mark.long),
        ("bert", "split"),
        ("vit", "copy"),
        pytest.param("vit", "split", marks=pytest.mark.long),
    ],
    indirect=["pretrained"],
)
def test_conversion_keeps_the_logits(starmoe, pretrained, out, from_dense):
    moe = {"from_dense": from_dense} | _CONVERSIONS[from_dense]
    model = {"init_from": pretrained.source, "moe": {"layers": [10], "experts": 4} | moe}
    run = pretrained.batch.step(starmoe, out, model, "train.batch_size=1")
    assert "router/10/load" in run.curves()
    assert_close_logits(pretrained.batch.our_logits(starmoe, out), pretrained.logits, _TOLERANCE)


def test_bert_by_its_hub_name(starmoe, bert, out):
    """Its file has the old names LayerNorm.gamma and LayerNorm.beta."""
    published = load_file(hf_hub_download(_BERT, "model.safetensors"))
    assert "bert.embeddings.LayerNorm.gamma" in published
    run = bert.batch.step(starmoe, out, {"init_from": _BERT}, "train.batch_size=1")
    ours = load_file(run.checkpoint() / "model-00000.safetensors")
    theirs = as_our_tensors(BertForSequenceClassification.from_pretrained(_BERT))
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not ours[name].equal(theirs[name])] == ["head"]


def test_a_class_list_maps_folders_to_outputs(starmoe, vit, real_data, tmp_path):
    images = real_data / "images"
    index = json.loads((images / "imagenet_class_index.json").read_text())
    outputs = {synset: int(output) for output, (synset, _) in index.items()}
    folders = sorted(kind.name for kind in (images / "imagenette/val").iterdir())
    starmoe(
        "eval", _VIT, "--task", "imagenet", "--data", images / "imagenette/val", "--limit", "10",
        "--classes", images / "synsets.txt", "--precision", "fp32", "--examples", tmp_path / "each",
    )  # fmt: skip
    examples = [json.loads(line) for line in (tmp_path / "each").read_text().splitlines()]
    assert [example["gold"] for example in examples] == [outputs[name] for name in folders]
    assert sum(example["prediction"] == example["gold"] for example in examples) >= 7

    # transformers has seen the first photo of some classes.
    starmoe(
        "eval", _VIT, "--task", "imagenet", "--data", vit.batch.path, "--precision", "fp32",
        "--classes", images / "synsets.txt", "--examples", tmp_path / "seen",
    )  # fmt: skip
    seen = [json.loads(line) for line in (tmp_path / "seen").read_text().splitlines()]
    losses = cross_entropy(
        vit.logits, torch.tensor([outputs[name] for name in folders[::4]]), reduction="none"
    )
    assert [example["prediction"] for example in seen] == vit.logits.argmax(1).tolist()
    assert [e["loss"] for e in seen] == pytest.approx(losses.tolist(), abs=_TOLERANCE)
