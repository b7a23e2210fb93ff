"""`starmoe prepare` against the `tokenizers`, transformers and sentencepiece packages.

With --long, every tokenizer also reads all of the real text, and far more random text.
"""

import json
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import pytest
from tokenizers import normalizers, pre_tokenizers
from transformers import AutoTokenizer

import tokenizer_cases as cases
from checks import random_corpus
from recipe import Model, Moe, Training


@dataclass(frozen=True)
class Case:
    folder: Path
    encode: object


def _assert_same(documents, ours, theirs):
    for document, got, wanted in zip(documents, ours, theirs, strict=True):
        if got != wanted:
            pairs = enumerate(zip([*got, None], [*wanted, None], strict=False))
            at = next(i for i, (left, right) in pairs if left != right)
            pytest.fail(
                f"{document[:300]!a}, from token {at} of {len(wanted)}: "
                f"{got[at : at + 8]}, not {wanted[at : at + 8]}"
            )


def _assert_prepared(starmoe, case, documents, folder):
    ours = cases.prepared_ids(starmoe, case.folder, documents, folder)
    _assert_same(documents, ours, case.encode(documents))


_NAMES = [*cases.BUILT, *cases.SENTENCEPIECE, *cases.PUBLISHED]
_EVERY_THIRD = [
    pytest.param(name, marks=[pytest.mark.long] if index % 3 else [])
    for index, name in enumerate(_NAMES)
]


@pytest.fixture(scope="module", params=_NAMES)
def case(request, sentences, tmp_path_factory):
    folder = scratch = tmp_path_factory.mktemp("tokenizer")
    if request.param not in cases.PUBLISHED:
        rules = ["=" * size + "\n\n" for size in range(1, 40)]
        cases.build(request.param, [*sentences, *rules, *cases.random_texts(1000, 0)], folder)
    else:
        folder = request.getfixturevalue("real_data") / "tokenizers" / request.param
    return Case(folder, cases.reference(folder, scratch))


def test_random_text(starmoe, case, long, tmp_path):
    _assert_prepared(starmoe, case, cases.random_texts(50_000 if long else 2000, 1), tmp_path)


def test_each_character(starmoe, case, long, tmp_path):
    known = [c for c in cases.characters() if long or not "\u3400" < c < "\ud7a3"]
    documents = [
        "".join(f"a{c}1{c}. {c}\u0323" for c in known[start : start + 16])
        for start in range(0, len(known), 16)
    ]
    _assert_prepared(starmoe, case, documents, tmp_path)


# The stages, and how many characters they may treat differently, as in docs/measurements.md.
_UNICODE = {
    "gpt2": (None, cases.byte_level(use_regex=True), 9392),
    "llama3": (None, cases.BUILT["llama3"][1], 9392),
    "smollm2": (None, cases.BUILT["smollm2"][1], 9405),
    "deepseek": (None, cases.BUILT["deepseek"][1], 10294),
    "nfc": (normalizers.NFC(), None, 109),
    "nfkc": (normalizers.NFKC(), None, 243),
    "lowercase": (normalizers.Lowercase(), None, 55),
    "bert": (
        normalizers.BertNormalizer(),
        cases.byte_level(pre_tokenizers.BertPreTokenizer()),
        600,
    ),
}


@pytest.mark.parametrize("name", _UNICODE)
def test_only_recent_characters_differ(starmoe, long, tmp_path, name):
    normalizer, pre_tokenizer, allowed = _UNICODE[name]
    cases.build_probe(normalizer, pre_tokenizer, tmp_path)
    planes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE1000)]
    tried = [chr(code) for code in planes if long or code < 0x2000]
    documents = [
        f"a{c}a 1{c}1 .{c}. {c} a\u0345{c}\u0334 {unicodedata.normalize('NFD', c)}" for c in tried
    ]
    ours = cases.prepared_ids(starmoe, tmp_path, documents, tmp_path)
    theirs = cases.reference(tmp_path, tmp_path)(documents)
    differing = {c for c, got, wanted in zip(tried, ours, theirs, strict=True) if got != wanted}
    assert differing.isdisjoint(cases.characters())
    assert len(differing) <= allowed


@pytest.mark.parametrize("case", _EVERY_THIRD, indirect=True)
def test_a_long_document_has_the_ids_of_the_whole(starmoe, case, sentences, tmp_path):
    _assert_prepared(starmoe, case, [cases.long_text(sentences)], tmp_path)


@pytest.fixture(scope="module")
def real_documents(real_data, long):
    """Returns documents from each file of real text."""
    files = sorted(path for path in (real_data / "text").rglob("*") if path.is_file())
    assert files
    if long:
        return [cases.read_documents(path) for path in files]
    return [[text[:8000] for path in files for text in cases.read_documents(path)[:4]]]


def test_real_text(starmoe, case, real_documents, tmp_path):
    for documents in real_documents:
        _assert_prepared(starmoe, case, documents, tmp_path)


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("gpt2", "gpt-2"),
        ("bert-base-uncased", "bert-bge"),
        ("llama2", "llama-spm"),
        ("gpt-neox-olmo", "mpt"),
    ],
)
def test_published_ids(starmoe, real_data, tmp_path, name, answers):
    stem = real_data / f"tokenizers/expected/ggml-vocab-{answers}.gguf"
    documents = Path(f"{stem}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{stem}.out").read_text().splitlines()
    assert len(documents) == 46
    ours = cases.prepared_ids(starmoe, real_data / "tokenizers" / name, documents, tmp_path)
    _assert_same(documents, ours, [[int(word) for word in line.split()] for line in lines])


def test_a_saved_tokenizer_gives_the_same_ids(starmoe, case, tmp_path):
    model = Model(1, 8, 1, 1, 8, vocab_size=50304, moe=Moe(2, 1, 8))
    training = Training(1, 8, 1, 1, 0)
    corpus = random_corpus(tmp_path, 100, training)
    named = f"data.tokenizer={case.folder}"
    saved = starmoe.train(tmp_path / "run", model.recipe(), training, corpus, named).folder
    documents = cases.random_texts(200, 2)
    wanted = case.encode(documents)
    _assert_same(documents, cases.prepared_ids(starmoe, saved, documents, tmp_path), wanted)
    if (saved / "tokenizer.model").exists():
        return  # Only an export translates a SentencePiece model.
    for model_type in ("mixtral", "llama", "olmoe", "qwen2_moe", "qwen3_moe"):
        (saved / "config.json").write_text(json.dumps({"model_type": model_type}))
        theirs = AutoTokenizer.from_pretrained(saved)(documents, add_special_tokens=False)
        _assert_same(documents, theirs.input_ids, wanted)
