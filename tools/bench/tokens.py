"""Token streams in Megatron's format, which starmoe and the PyTorch peers both read."""

import gzip
import io
import json
import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sentencepiece
from numpy.typing import NDArray

_UINT16_CODE = 8


@dataclass(frozen=True)
class Corpus:
    """The prefixes of two pairs of .bin and .idx files."""

    train: Path
    valid: Path


def write_tokens(prefix: Path, tokens: NDArray[np.int64], cuts: Sequence[int] = ()) -> Path:
    """Writes the stream as documents, each of which but the first starts at one of `cuts`."""
    tokens.astype("<u2").tofile(f"{prefix}.bin")
    starts, count = np.array([0, *cuts], "<i8"), len(cuts) + 1
    lengths = np.diff(starts, append=len(tokens)).astype("<i4")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, _UINT16_CODE, count, count + 1)
    arrays = (lengths, 2 * starts, np.arange(count + 1, dtype="<i8"))
    Path(f"{prefix}.idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))
    return prefix


def read_tokens(prefix: Path) -> NDArray[np.int64]:
    return np.fromfile(f"{prefix}.bin", "<u2").astype(np.int64)


def read_samples(prefix: Path, seq_len: int) -> NDArray[np.int64]:
    """Returns [samples, seq_len + 1]. Each sample starts at the last token of the one before."""
    windows = np.lib.stride_tricks.sliding_window_view(read_tokens(prefix), seq_len + 1)
    return windows[::seq_len].copy()


def train_tokenizer(lines: list[str], vocab_size: int) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=vocab_size,
        minloglevel=2,
    )
    return model.getvalue()


def read_paragraphs(text: Path) -> list[str]:
    """Returns the non-empty lines of a .txt or .jsonl file, which may be gzipped."""
    with (gzip.open if text.suffix == ".gz" else open)(text, "rt", encoding="utf-8-sig") as file:
        lines = [line for line in file if line.strip()]
    if ".jsonl" in text.suffixes:
        lines = [line for record in lines for line in json.loads(record)["text"].split("\n")]
    return [line.strip() for line in lines if line.strip()]


def make_corpus(
    text: Path, folder: Path, vocab_size: int, train_tokens: int, valid_tokens: int
) -> Corpus:
    """Shuffles the paragraphs of real text, so that both sides can take samples in order."""
    paragraphs = read_paragraphs(text)
    random.Random(0).shuffle(paragraphs)
    tokenizer = sentencepiece.SentencePieceProcessor(
        model_proto=train_tokenizer(paragraphs[:10000], vocab_size)
    )
    needed = train_tokens + valid_tokens + 2
    ids: list[int] = []
    for paragraph in paragraphs:
        ids += [*tokenizer.encode(paragraph), tokenizer.eos_id()]
        if len(ids) >= needed:
            stream = np.array(ids[:needed])
            return Corpus(
                train=write_tokens(folder / "train", stream[valid_tokens + 1 :]),
                valid=write_tokens(folder / "valid", stream[: valid_tokens + 1]),
            )
    raise ValueError(f"{text} has {len(ids)} tokens, and the run needs {needed}")


def random_corpus(folder: Path, vocab_size: int, train_tokens: int, valid_tokens: int) -> Corpus:
    """Draws random tokens by Zipf's law."""
    draw = np.random.default_rng(0)
    frequencies = 1 / np.arange(3, vocab_size + 3)

    def stream(name: str, count: int) -> Path:
        tokens = draw.choice(vocab_size, count + 1, p=frequencies / frequencies.sum())
        return write_tokens(folder / name, tokens)

    return Corpus(stream("train", train_tokens), stream("valid", valid_tokens))
