"""Follows each guide as a reader would, on small stand-ins for the data and the hub's models."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import transformers
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))

# Passes every word on, and then shrinks whatever trains.
_WRAPPER = """#!/usr/bin/env bash
short=(train.steps=2 train.batch_size=4 train.micro_batch_size=2 optimizer.warmup_steps=0)
narrow=(model.layers=1 model.width=64 model.heads=2 model.kv_heads=2 model.vocab_size=300
  model.moe.expert_width=16 data.seq_len=32 data.valid_samples=8)
case "$*" in
  train*init_from* | "train reviews.yaml") set -- "$@" "${short[@]}" ;;
  train*) set -- "$@" "${short[@]}" "${narrow[@]}" ;;
  study*) set -- "$@" "${short[@]}" "${narrow[@]}" 'seeds=[0]' ;;
esac
exec "$STARMOE" "$@"
"""


def _write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def _write_texts(folder, sentences):
    documents = [json.dumps({"text": " ".join(sentences[i : i + 4])}) for i in range(0, 400, 4)]
    _write(folder / "corpus/train.jsonl", documents[:60])
    _write(folder / "heldout.jsonl", documents[60:])
    pairs = [f"{i}\t{i}\t{sentences[i]}\t{sentences[i + 1]}" for i in range(24)]
    names = "#1 ID\t#2 ID\t#1 String\t#2 String"
    for split, first in [("train", "Quality"), ("dev", "Quality"), ("test", "index")]:
        rows = [f"{i if split == 'test' else i % 2}\t{pair}" for i, pair in enumerate(pairs)]
        rows = rows[8:] if split == "dev" else rows
        _write(folder / f"glue_data/MRPC/{split}.tsv", [f"{first}\t{names}", *rows])
    reviews = [f"{sentences[i]},{sentences[i + 1]}" for i in range(40)]
    rated = [f"{review},{i % 5}" for i, review in enumerate(reviews)]
    _write(folder / "reviews.csv", ["title,body,stars", *rated])
    _write(folder / "new.csv", ["title,body", *reviews])


def _write_photos(folder):
    draw = np.random.default_rng(0)
    for part in ["photos/train", "photos/val", *(f"imagenet-c/fog/{level}" for level in "135")]:
        for index in range(8):
            file = folder / part / ("cat", "dog")[index % 2] / f"{index}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(draw.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(file)


def _write_models(folder, sentences):
    """A folder that is named like a model on the hub is taken in its place."""
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(sentences[0].split()))]
    bert, vit = "google-bert/bert-base-uncased", "google/vit-base-patch16-224"
    olmoe, gpt2 = "allenai/OLMoE-1B-7B-0924", "openai-community/gpt2"
    experts = {"num_hidden_layers": 1, "num_experts": 4, "num_experts_per_tok": 2}
    for name, part in [
        (bert, transformers.BertModel(transformers.BertConfig(**shape, vocab_size=len(words)))),
        (bert, transformers.BertTokenizer({word: index for index, word in enumerate(words)})),
        (vit, transformers.ViTModel(transformers.ViTConfig(**shape, image_size=16, patch_size=8))),
        (vit, transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})),
        (
            olmoe,
            transformers.OlmoeForCausalLM(
                transformers.OlmoeConfig(**shape, **experts, vocab_size=131, eos_token_id=2)
            ),
        ),
    ]:
        part.save_pretrained(folder / name)
    for name in (olmoe, gpt2):
        (folder / name).mkdir(parents=True, exist_ok=True)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_prefix=folder / name / "tokenizer",
            model_type="bpe",
            vocab_size=131,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, sentences):
    folder = tmp_path_factory.mktemp("inputs")
    _write_texts(folder, sentences)
    _write_photos(folder)
    _write_models(folder, sentences)
    _write(folder / "bin/starmoe", [_WRAPPER])
    (folder / "bin/starmoe").chmod(0o755)
    return folder


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_can_be_followed(guide, inputs, starmoe, tmp_path):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    environment = os.environ | {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "STARMOE": str(starmoe.path),
        "XDG_CACHE_HOME": str(inputs.parent / "cache"),
        "HF_HUB_OFFLINE": "1",
    }
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", guide.read_text(), re.DOTALL | re.MULTILINE)
    assert "sh" in dict(blocks)
    for language, text in blocks:
        if language == "yaml":
            (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language != "cpp":  # Structure's tests hold those to the source.
            command = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
            subprocess.run([*command, text], cwd=tmp_path, env=environment, check=True)


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "third_party/README.md"]
    links = [
        (page, page.parent / (file or page.name), anchor)
        for page in pages
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text())
    ]
    assert len(links) > 100
    assert not [
        (page.name, target.name, anchor)
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in _anchors(target))
    ]
