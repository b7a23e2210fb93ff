"""Tokenizers of each family, built with the `tokenizers` package, and text that is hard on them."""

import gzip
import json
import random
import shutil
import struct
import unicodedata
from functools import cache

import numpy as np
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre
from transformers import BertTokenizer, GPT2Tokenizer

_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]
_FLAGGED = [
    AddedToken("<l>", lstrip=True),
    AddedToken("<r>", rstrip=True, normalized=False),
    AddedToken("<r>>", lstrip=True, rstrip=True, special=True),
    AddedToken("ing", single_word=True),
    AddedToken("Café", normalized=True),
]
_PARTS = [
    *(" ", " ", "  ", " " * 30, "\n", "\n\n", "\r\n", "\t", "\v", "\0", "\x04", "\x85", "\xa0"),
    *("\u180e", "\u2028", "\u3000", "\u200d", "\ufeff", "\ufffd", "▁", "Ġ", "##", "_", "-", "."),
    *("the", " the", "The", "ing", "'s", "'LL", "'ſ", "don't", "1", "2024", "1234567", "٣", "½"),
    *("Café", "cafe\u0301", "\u0323", "\u0301", "İ", "ΟΔΟΣ", "ß", "ﬁ", "Å", "星", "カ", "\u3099"),
    *("한", "가", "\u1100", "\u1161", "\u11a7", "\u11a8", "😀", "👩‍🔬", "$", "=====", "x" * 99),
    *("<|endoftext|>", "<|end", "<s>", "</s>", "<unk>", "<0x41>", "[SEP]", "[sep]", "[MASK]"),
    *("|||IP_ADDRESS|||", "<l>", "<r>", ">"),
]


def _split(pattern, behavior="isolated", invert=False):
    return pre.Split(Regex(pattern), behavior, invert)


def byte_level(*stages, use_regex=False, add_prefix_space=False):
    return pre.Sequence([*stages, pre.ByteLevel(add_prefix_space, use_regex=use_regex)])


def _metaspace(scheme, split):
    return pre.Metaspace(prepend_scheme=scheme, split=split)


_BYTES = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
_PREPEND = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
_BEHAVIORS = pre.Sequence(
    [
        _split(r"\s+$|\p{Han}+", "removed"),
        _split("[aé]", "merged_with_previous"),
        _split(r"\d|^T", "merged_with_next"),
        _split(r"\S", "contiguous", invert=True),
        _split("k*"),
        pre.Punctuation("contiguous"),
        pre.Digits(individual_digits=False),
    ]
)

# Each case has a normalizer, a pre-tokenizer and the options of the model.
BUILT = {
    "llama3": (None, byte_level(_split(_LLAMA3)), {"ignore_merges": True}),
    "qwen2": (normalizers.NFC(), byte_level(_split(_LLAMA3.replace("{1,3}", ""))), {}),
    "deepseek": (normalizers.Sequence([]), byte_level(*map(_split, _DEEPSEEK)), {}),
    "smollm2": (None, byte_level(pre.Digits(individual_digits=True), use_regex=True), {}),
    "prefix_space": (None, byte_level(use_regex=True, add_prefix_space=True), {}),
    "prepend": (_PREPEND, None, _BYTES),
    "metaspace_first": (None, _metaspace("first", split=False), _BYTES),
    "metaspace_split": (
        normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()]),
        _metaspace("always", split=True),
        {"unk_token": "<unk>", "fuse_unk": True},
    ),
    "behaviors": (normalizers.NFKD(), _BEHAVIORS, {"unk_token": "<unk>"}),
    "whitespace": (normalizers.NFD(), pre.WhitespaceSplit(), {}),
}
_PLAIN = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}
# The first has the options that starmoe trains with. The second is left to the library.
SENTENCEPIECE = {
    "sentencepiece_own": _PLAIN | {"add_dummy_prefix": False, "split_digits": True},
    "sentencepiece_symbols": _PLAIN | {"user_defined_symbols": ["<l>", "ing"]},
}
PUBLISHED = ["gpt2", "gpt-neox-olmo", "bert-base-uncased", "bert-base-cased", "llama2"]


def build(name, lines, folder):
    """Trains a tokenizer of that family into `folder`."""
    if name in SENTENCEPIECE:
        with open(folder / "tokenizer.model", "wb") as model:
            SentencePieceTrainer.train(
                sentence_iterator=iter(lines),
                model_writer=model,
                vocab_size=3000,
                character_coverage=0.98,
                hard_vocab_limit=False,
                minloglevel=2,
                **SENTENCEPIECE[name],
            )
        return
    normalizer, pre_tokenizer, options = BUILT[name]
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=3000, limit_alphabet=256, special_tokens=["<unk>"], show_progress=False
    )
    tokenizer.train_from_iterator(lines, trainer)
    document = json.loads(tokenizer.to_str())
    model = document["model"]
    if model["byte_fallback"]:
        for byte in range(256):
            model["vocab"].setdefault(f"<0x{byte:02X}>", len(model["vocab"]))
    if model["ignore_merges"]:
        del model["merges"][-1000:]  # Leaves tokens that only a whole word can reach.
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens(_FLAGGED)
    tokenizer.save(str(folder / "tokenizer.json"))


def build_probe(normalizer, pre_tokenizer, folder):
    """Merges any byte with an `a`, `1`, `.` or space before it, so that ids show every split."""
    alphabet = sorted(pre.ByteLevel.alphabet())
    merges = [(left, right) for left in "a1.Ġ" for right in alphabet]
    vocab = {token: i for i, token in enumerate([*alphabet, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocab, merges))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer or byte_level()
    tokenizer.save(str(folder / "tokenizer.json"))


def reference(folder, scratch):
    """A function from texts to their ids, without special tokens."""
    if (folder / "tokenizer.model").exists():
        return SentencePieceProcessor(str(folder / "tokenizer.model")).encode
    if (folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    elif (folder / "vocab.json").exists():
        tokenizer = GPT2Tokenizer.from_pretrained(folder).backend_tokenizer
    else:
        shutil.copyfile(folder / "vocab.txt", scratch / "vocab.txt")
        lower = folder.name.endswith("uncased")
        tokenizer = BertTokenizer.from_pretrained(scratch, do_lower_case=lower).backend_tokenizer
    return lambda texts: [
        encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    ]


def prepared_ids(starmoe, tokenizer, documents, folder):
    """The ids of each document."""
    text, prefix = folder / "text.jsonl", folder / "tokens"
    text.write_text("".join(json.dumps({"text": document}) + "\n" for document in documents))
    starmoe("prepare", text, "--tokenizer", tokenizer, "--out", prefix, "--no-eod", "--overwrite")
    index = prefix.with_suffix(".idx").read_bytes()
    header = struct.Struct("<9sQBQQ")
    _, _, code, count, _ = header.unpack_from(index)
    ends = np.frombuffer(index, "<i4", count, header.size).cumsum().tolist()
    ids = np.fromfile(prefix.with_suffix(".bin"), {8: "<u2", 4: "<i4"}[code]).tolist()
    return [ids[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def read_documents(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        if ".json" not in path.name:
            return [file.read()]
        return [json.loads(line)["text"] for line in file if line.strip()]


@cache
def characters():
    """Those of Unicode 3.2 with the category that they have now, and the first emoji."""
    old = unicodedata.ucd_3_2_0
    return [
        character
        for character in map(chr, range(0x20000))
        if old.category(character) == unicodedata.category(character) not in ("Cs", "Cn", "Co")
    ] + [chr(code) for code in (*range(0x1F600, 0x1F650), 0xE000, 0x20000, 0x2B820, 0x10FFFF)]


def random_texts(count, seed):
    draw = random.Random(seed)
    known = characters()
    near = [character for character in known if character < "\u3400"]

    def part():
        return draw.choice(draw.choices([_PARTS, near, known], [7, 2, 1])[0])

    return ["".join(part() for _ in range(draw.randrange(30))) for _ in range(count)]


def long_text(sentences):
    """Over 1 MiB, so that it is cut into passages, in stretches that offer no easy cut."""
    draw = random.Random(0)

    def stretch(part):
        text = ""
        while len(text) < 140_000:
            text += part()
        return text

    def digits():
        return "".join(draw.choices("0123456789", k=draw.randint(50, 900)))

    def word():
        return draw.choice(sentences).replace(" ", "").rstrip(".")

    return "".join(
        stretch(part)
        for part in (
            lambda: draw.choice(sentences) + draw.choice([" ", "\n", "\n\n", " \n"]),
            lambda: draw.choice(_PARTS),
            lambda: draw.choice(_PARTS).strip(),
            lambda: digits() + ",",
            lambda: word() * draw.randint(1, 20) + draw.choice(",\v"),
            lambda: "=" * draw.randint(90, 300) + "\n" * draw.randint(1, 3),
            lambda: (
                draw.choice(["a", "<l>", "<r>", "."]) + draw.choice(" \n") * draw.randint(1, 300)
            ),
            lambda: draw.choice("星空の下で。、カナ１２"),
        )
    )
