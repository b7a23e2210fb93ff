"""What starmoe writes, as other programs read it."""

import csv
import gzip
import json
import random
import struct

import numpy as np
import pytest
import sentencepiece
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from checks import random_corpus
from recipe import Model, Moe, Router, Training
from tokens import read_tokens


def test_tensorboard_reads_the_same_scalars(starmoe, tmp_path):
    model = Model(2, 16, 2, 2, 8, vocab_size=50, moe=Moe(4, 2, 8, router=Router("star")))
    training = Training(5, 8, 2, 2, 2)
    corpus = random_corpus(tmp_path, model.vocab_size, training)
    run = starmoe.train(tmp_path / "run", model.recipe(), training, corpus)

    (folder,) = {file.parent for file in run.folder.rglob("*tfevents*")}
    events = EventAccumulator(str(folder)).Reload()
    scalars = {
        tag: [(event.step, event.value) for event in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }
    assert {"loss", "aux_loss", "grad_norm", "lr", "valid_loss"} < scalars.keys()
    assert scalars == {
        name: [(step, float(np.float32(value))) for step, value in curve.items()]
        for name, curve in run.curves().items()
        if not name.endswith("/load")  # A list.
    }


def _assert_prepared(starmoe, text, documents, tokenizer, prefix, *flags):
    starmoe("prepare", text, "--tokenizer", tokenizer, "--out", prefix, *flags)
    pieces = sentencepiece.SentencePieceProcessor(str(tokenizer))
    end = [] if "--no-eod" in flags else [pieces.eos_id()]
    expected = [ids + end for ids in pieces.encode(documents)]
    assert read_tokens(prefix).tolist() == [token for ids in expected for token in ids]

    index = prefix.with_suffix(".idx").read_bytes()
    header = struct.Struct("<9sQBQQ")
    count = len(documents)
    assert header.unpack_from(index) == (b"MMIDIDX\0\0", 1, 8, count, count + 1)
    sizes = np.frombuffer(index, "<i4", count, header.size)
    assert sizes.tolist() == [len(ids) for ids in expected]
    starts_and_documents = np.frombuffer(index, "<i8", offset=header.size + sizes.nbytes)
    assert starts_and_documents.tolist() == [*(2 * (sizes.cumsum() - sizes)), *range(count + 1)]


@pytest.mark.parametrize("flags", [[], ["--no-eod"]], ids=["eod", "no_eod"])
def test_prepare_gives_sentencepiece_ids(starmoe, tokenizer, sentences, tmp_path, flags):
    documents = [*sentences, 'two\nlines,  "quoted" \\ and\ttabbed ', "unseen: 漢字 🙂"]
    text = tmp_path / "text.jsonl"
    text.write_text("".join(json.dumps({"text": document}) + "\n" for document in documents))
    _assert_prepared(starmoe, text, documents, tokenizer, tmp_path / "tokens", *flags)


def test_prepare_gives_llama_ids_on_real_text(starmoe, real_data, tmp_path):
    with gzip.open(real_data / "text/wikipedia.jsonl.gz") as file:
        lines = [next(file) for _ in range(20)]
    text = tmp_path / "text.jsonl.gz"
    text.write_bytes(gzip.compress(b"".join(lines)))
    documents = [json.loads(line)["text"] for line in lines]
    tokenizer = real_data / "tokenizers/llama2/tokenizer.model"
    _assert_prepared(starmoe, text, documents, tokenizer, tmp_path / "tokens")


def test_records_are_read_as_python_writes_them(starmoe, tokenizer, tmp_path):
    draw = random.Random(0)
    pieces = ['"', ",", ";", "\t", "\n", "\\", "{", "]", " ", "NaN", "é", "€", "word"]
    texts = ["a" + "".join(draw.choices(pieces, k=draw.randrange(12))) for _ in range(300)]
    rows = [{"id": i, "text": text, "score": float("nan")} for i, text in enumerate(texts)]
    rows.insert(7, {"id": -1, "text": None, "score": float("-inf")})

    def write_table(file, delimiter):
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)

    # The last three are how Excel saves CSV in two locales, and its "Unicode Text".
    for encoding, write in [
        ("utf-8", lambda file: json.dump(rows, file, indent=2)),
        ("utf-8", lambda file: file.writelines(json.dumps(row) + "\n" for row in rows)),
        ("utf-8-sig", lambda file: write_table(file, ",")),
        ("cp1252", lambda file: write_table(file, ";")),
        ("utf-16", lambda file: write_table(file, "\t")),
    ]:
        with open(tmp_path / "part-0", "w", encoding=encoding, newline="") as file:
            write(file)
        flags = ["--overwrite", *(["--encoding", encoding] if encoding == "cp1252" else [])]
        _assert_prepared(starmoe, tmp_path / "part-0", texts, tokenizer, tmp_path / "p", *flags)
