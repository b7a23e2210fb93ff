"""Users' data, as pyarrow, NumPy and Megatron write and read it."""

import json
import struct
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
import torch

from program import Run
from tokens import read_tokens, write_tokens

# Megatron warns of the GPU libraries that it would like.
pytestmark = pytest.mark.filterwarnings("ignore:::megatron.*")

TINY = {
    "device": "cpu",
    "precision": "fp32",
    # Without init_std the blocks would start silent, and a loss would hardly depend on its context.
    "model": {"layers": 1, "width": 16, "heads": 2, "init_std": 0.02, "moe": {"experts": 2}},
    "data": {"seq_len": 8},
    "train": {"steps": 6, "batch_size": 4, "log_every": 1},
    "optimizer": {"schedule": "constant"},
}


@pytest.fixture
def train(starmoe, tmp_path):
    """Trains in tmp_path, and gives the finished process with its `curves`."""
    (tmp_path / "tiny.json").write_text(json.dumps(TINY))

    def run(out, *settings, status=0):
        command = [starmoe.path, "train", "tiny.json", f"out={out}", "data.cache=cache", *settings]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        done.curves = Run(tmp_path / out).curves() if status == 0 else None
        return done

    return run


@pytest.fixture
def prepare(starmoe, tokenizer, tmp_path):
    def run(text, *flags, tokenizer=tokenizer):
        prefix = tmp_path / "prepared"
        starmoe("prepare", text, "--tokenizer", tokenizer, "--out", prefix, "--overwrite", *flags)
        return prefix

    return run


@pytest.fixture(scope="module")
def megatron():
    # Megatron's package names torch.jit.script as it is imported, and PyTorch no longer has it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.jit, "script", lambda function: function, raising=False)
        from megatron.core.datasets import indexed_dataset
    return indexed_dataset


def _encode(tokenizer, documents):
    pieces = sentencepiece.SentencePieceProcessor(str(tokenizer))
    return [[*ids, pieces.eos_id()] for ids in pieces.encode(documents)]


def _stream(tokenizer, documents):
    return [token for ids in _encode(tokenizer, documents) for token in ids]


def _json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (pa.string(), {"compression": "snappy"}),
        (pa.large_string(), {"compression": "zstd", "data_page_version": "2.0"}),
        (pa.string_view(), {"compression": "gzip", "use_dictionary": False}),
        (pa.dictionary(pa.int32(), pa.string()), {"compression": "brotli"}),
    ],
    ids=str,
)
def test_parquet_gives_the_chosen_column(prepare, tokenizer, sentences, tmp_path, kind, options):
    documents = [*sentences, "", "two\r\nlines 🙂"]
    table = pa.table(
        {
            "meta": [{"tags": ["x"], "text": "no"}] * len(documents),
            "text": ["not this"] * len(documents),
            "body": pa.array(documents, kind),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=150, **options)
    tokens = read_tokens(prepare(tmp_path / "a.parquet", "--text-field", "body"))
    assert tokens.tolist() == _stream(tokenizer, documents)


def test_parquet_names_its_columns_and_skips_nulls(prepare, tokenizer, tmp_path):
    table = pa.table({"body": ["a"] * 99 + [None], "id": range(100)})
    pq.write_table(table, tmp_path / "part-0")
    with pytest.raises(RuntimeError, match=r"status 2:\n.*part-0, row 1: .*'text'.*'body', 'id'"):
        prepare(tmp_path / "part-0")
    with pytest.raises(RuntimeError, match=r"status 2:\n.*part-0, row 1: .*found number"):
        prepare(tmp_path / "part-0", "--text-field", "id")
    tokens = read_tokens(prepare(tmp_path / "part-0", "--text-field", "body"))
    assert tokens.tolist() == _stream(tokenizer, ["a"] * 99)


def test_real_parquet(prepare, real_data):
    (file,) = (real_data / "formats/parquet").glob("*.parquet")
    llama = real_data / "tokenizers/llama2/tokenizer.model"
    tokens = read_tokens(prepare(file, "--text-field", "answer", tokenizer=llama))
    assert tokens.tolist() == _stream(llama, pq.read_table(file)["answer"].to_pylist())


@pytest.mark.parametrize("skippable", [False, True], ids=["joined", "as_pzstd"])
def test_zstd_of_many_frames(prepare, tokenizer, sentences, tmp_path, skippable):
    documents = sentences * 20
    text = _json_lines({"text": document} for document in documents)
    with open(tmp_path / "a.jsonl.zst", "wb") as file:
        for start in range(0, len(text), 1 << 16):
            frame = pa.compress(text[start : start + (1 << 16)], "zstd", asbytes=True)
            file.write(skippable * struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame)
    assert read_tokens(prepare(tmp_path / "a.jsonl.zst")).tolist() == _stream(tokenizer, documents)


def test_training_reads_the_chosen_field(train, sentences, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(_json_lines({"text": text} for text in sentences))
    pq.write_table(pa.table({"body": sentences}), tmp_path / "a.parquet")
    plain = train("plain", "data.train=a.jsonl", "model.vocab_size=300")
    chosen = train("chosen", "data.train=a.parquet", "model.vocab_size=300", "data.text_field=body")
    assert chosen.curves["loss"] == plain.curves["loss"]


def test_every_shard_format_trains_alike(train, megatron, tmp_path):
    tokens = np.random.default_rng(0).integers(0, 1000, 500)
    builder = megatron.IndexedDatasetBuilder(str(tmp_path / "pair.bin"), np.int32)
    builder.add_document(torch.tensor(tokens[:200]), [150, 50])
    builder.add_document(torch.tensor(tokens[200:]), [300])
    builder.finalize(str(tmp_path / "pair.idx"))
    for name, magic, version, dtype in (
        ("gpt2", 20240520, 1, "<u2"),
        ("llama", 20240801, 7, "<u4"),
    ):
        header = np.array([magic, version, len(tokens)] + [0] * 253, "<i4")
        (tmp_path / f"{name}.bin").write_bytes(header.tobytes() + tokens.astype(dtype).tobytes())
    tokens.astype("<u2").tofile(tmp_path / "nano.bin")
    tokens.astype("<u4").tofile(tmp_path / "olmo.npy")

    expected = train("pair_run", "data.train=pair").curves["loss"]
    for i, name in enumerate(["gpt2.bin", "llama.bin", "uint16:nano.bin", "uint32:olmo.npy"]):
        done = train(f"run{i}", f"data.train=[{name}]")
        assert done.curves["loss"] == expected, name
        assert "warning" not in done.stderr
    assert "'uint32:olmo.npy'" in train("wrong", "data.train=uint16:olmo.npy", status=2).stderr
    (tmp_path / "pair.idx").unlink()
    assert "pair.idx" in train("lost", "data.train=pair", status=2).stderr


@pytest.mark.parametrize("wide", [False, True], ids=["uint16", "int32"])
def test_megatron_reads_what_prepare_writes(
    prepare, megatron, tokenizer, sentences, tmp_path, wide
):
    if wide:
        tokenizer = tmp_path / "wide.model"
        words = [f"w{i}" for i in range(66_000)]
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(words),
            model_prefix=tmp_path / "wide",
            model_type="word",
            vocab_size=66_000,
            minloglevel=2,
        )
        sentences = [" ".join(words[i::50]) for i in range(50)]
    documents = ["", *sentences]
    (tmp_path / "a.jsonl").write_bytes(_json_lines({"text": text} for text in documents))
    dataset = megatron.IndexedDataset(str(prepare(tmp_path / "a.jsonl", tokenizer=tokenizer)))
    assert dataset.index.dtype == (np.int32 if wide else np.uint16)
    assert [dataset[i].tolist() for i in range(len(dataset))] == _encode(tokenizer, documents)
    assert dataset.document_indices.tolist() == list(range(len(documents) + 1))


def test_a_blend_resumes_exactly_and_on_any_ranks(train, tmp_path):
    draw = np.random.default_rng(0)
    write_tokens(tmp_path / "a", draw.integers(0, 50, 1000))
    write_tokens(tmp_path / "b", draw.integers(50, 100, 50))
    blend = ["data.train=[3, a, 1, b]", "data.valid_fraction=0.2"]
    whole = train("whole", *blend)
    # 18 of a's 99 samples, and 6 of b's 4.
    assert "75.0% from a.bin: 800 tokens, seen 0.182 times" in whole.stderr
    assert "25.0% from b.bin: 40 tokens, seen 1.5 times" in whole.stderr

    train("parts", *blend, "train.steps=3")
    assert "weights" in train("parts", *blend, "data.train=[2, a, 1, b]", status=2).stderr
    assert "other tokens" in train("parts", *blend, "data.valid_fraction=0.3", status=2).stderr
    parts = train("parts", *blend, "data.train=[0.75, a, 0.25, b]")
    assert parts.curves["loss"] == whole.curves["loss"]

    ranks = train("ranks", *blend, "--ranks=2")
    for name in ("loss", "valid_loss"):
        assert ranks.curves[name] == pytest.approx(whole.curves[name], rel=1e-5)


def test_a_weight_that_names_a_file_is_refused(train, tmp_path):
    for name in ("2024", "a"):
        write_tokens(tmp_path / name, np.arange(100))
    assert "'./2024'" in train("run", "data.train=[2024, a]", status=2).stderr
    assert "200 tokens" in train("run", "data.train=[./2024, a]").stderr
