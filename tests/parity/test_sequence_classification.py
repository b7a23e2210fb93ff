"""Decoders that classify from the last token, against those of transformers."""

import copy
import csv
import json

import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerFast

from families import FAMILIES, VOCAB, edit_config
from labelled import assert_close_logits, text_batch
from program import Run

_PAD, _START = 0, 1
_CONTEXT = 40
_LABELS = [0, 0, 1, 2, 2, 2, 1, 0]
# What goes around one text and a pair: a start token, nothing, or an end token that also pads.
_TEMPLATES = {
    "start": ("<s> $A", "<s> $A <s> $B"),
    "bare": ("$A", "$A $B"),
    "padded_end": ("$A <pad>", "$A <pad> $B <pad>"),
}


def _tokenizer(texts, template):
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    special = ["<pad>", "<s>"]
    trainer = trainers.BpeTrainer(vocab_size=VOCAB, special_tokens=special, show_progress=False)
    inner.train_from_iterator(texts, trainer)
    single, pair = _TEMPLATES[template]
    inner.post_processor = processors.TemplateProcessing(
        single=single, pair=pair, special_tokens=[("<pad>", _PAD), ("<s>", _START)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=inner,
        pad_token="<pad>",
        eos_token="<pad>",
        model_input_names=["input_ids", "attention_mask"],
    )


def _classifier(family, folder, labels):
    """Saves the family's language model in `folder`, and puts a random head on a copy of it."""
    FAMILIES[family].save(folder)
    model = AutoModelForSequenceClassification.from_pretrained(
        folder,
        num_labels=labels,
        pad_token_id=_PAD,
        dtype=torch.float32,
        experts_implementation="eager",
    )
    with torch.no_grad():
        model.score.weight.normal_(0, 0.2)
    return model.eval()


@pytest.mark.parametrize(
    "family,template",
    [("mixtral_fused", "start"), ("qwen3_moe", "bare"), ("qwen2_moe", "padded_end"),
     ("llama", "start")],
)  # fmt: skip
def test_logits_of_an_imported_head(starmoe, tmp_path, sentences, family, template):
    tokenizer = _tokenizer(sentences, template)
    model = _classifier(family, tmp_path / "language_model", labels=3)
    copy.deepcopy(model).save_pretrained(tmp_path / "parent")
    tokenizer.save_pretrained(tmp_path / "parent")
    texts = {"first": sentences[0:16:2], "second": sentences[1:16:2]}
    batch = text_batch(tmp_path / "texts.jsonl", tokenizer, texts, _LABELS, 64)
    assert len(batch.inputs["attention_mask"].sum(1).unique()) > 2
    with torch.no_grad():
        theirs = model(**batch.inputs).logits
    assert_close_logits(batch.our_logits(starmoe, tmp_path / "parent"), theirs, 2e-5)


def test_a_language_models_padding_token_is_imported(starmoe, tmp_path):
    FAMILIES["llama"].save(tmp_path)
    edit_config(tmp_path, lambda config: config.update(pad_token_id=7))
    report = json.loads(starmoe("check", "finetune", f"model.init_from={tmp_path}", "--json"))
    assert report["recipe"]["model"]["padding_token"] == 7


def _write_mrpc(folder, sentences):
    """GLUE's layout. A pair is a paraphrase if its second sentence ends in a doubled full stop."""
    folder.mkdir()
    rows = [(i % 2, i, i, sentences[i], sentences[i + 1] + "." * (i % 2)) for i in range(56)]
    for name, part in (("train", rows[:48]), ("dev", rows[48:])):
        with (folder / f"{name}.tsv").open("w", newline="") as file:
            writer = csv.writer(file, delimiter="\t")
            writer.writerows([("Quality", "#1 ID", "#2 ID", "#1 String", "#2 String"), *part])
    return rows[:48], rows[48:]


def test_an_imported_moe_is_fine_tuned_on_glue_as_in_transformers(starmoe, tmp_path, sentences):
    parent, out = tmp_path / "parent", tmp_path / "run"
    tokenizer = _tokenizer(sentences, "start")
    model = _classifier("mixtral_fused", parent, labels=2)
    tokenizer.save_pretrained(parent)
    train, dev = _write_mrpc(tmp_path / "MRPC", sentences)
    keys = [
        "glue", "task=sequence_classification", f"model.init_from={parent}", "data.task=mrpc",
        f"data.train={tmp_path}", f"data.seq_len={_CONTEXT}", "data.shuffle=false", "device=cpu",
        "precision=fp32", "model.moe.balance_loss.type=none", "checkpoint.select=last",
        "train={epochs: 2, batch_size: 8, micro_batch_size: 4, log_every: 1}",
        "optimizer={schedule: constant, eps: 1e-4}",
    ]  # fmt: skip
    # A run that stands still shows the head that the seed draws.
    starmoe("train", *keys, f"out={tmp_path / 'still'}", "train.steps=1", "optimizer.lr=0")
    first = load_file(Run(tmp_path / "still").checkpoint() / "model-00000.safetensors")
    model.score.weight.data = first["score"]
    starmoe("train", *keys, f"out={out}", "optimizer.lr=3e-3")

    def losses(rows):
        labels, _, _, firsts, seconds = map(list, zip(*rows, strict=True))
        inputs = tokenizer(
            firsts, seconds, padding=True, truncation=True, max_length=_CONTEXT, return_tensors="pt"
        )
        return cross_entropy(model(**inputs).logits, torch.tensor(labels), reduction="none")

    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, eps=1e-4, weight_decay=0)
    expected = {}
    for step in range(12):
        optimizer.zero_grad()
        loss = losses(train[step % 6 * 8 :][:8]).mean()
        loss.backward()
        optimizer.step()
        expected[step + 1] = loss.item()
    assert Run(out).curves()["loss"] == pytest.approx(expected, rel=1e-4)
    assert expected[12] < expected[1] - 0.1

    examples = tmp_path / "examples.jsonl"
    command = ["eval", out, "--task", "mrpc", "--data", tmp_path, "--precision", "fp32"]
    starmoe(*command, "--examples", examples)
    ours = [json.loads(line)["loss"] for line in examples.read_text().splitlines()]
    assert ours == pytest.approx(losses(dev).tolist(), abs=1e-4)
