"""Models as they are published: how their weights are stored, and what else comes with them."""

import io
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer

import tokenizer_cases as cases
from families import (
    FAMILIES,
    WithLoss,
    assert_same_logits,
    edit_config,
    load,
    our_logits,
    their_logits,
)

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"


def _write(file, content):
    file.parent.mkdir(exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))


def _as_views(tensors):
    """Puts the tensors in one storage, each at an offset, with every matrix transposed."""
    flat = torch.cat([tensor.t().flatten() for tensor in tensors.values()])
    runs = flat.split([tensor.numel() for tensor in tensors.values()])
    return {n: run.view(t.t().shape).t() for (n, t), run in zip(tensors.items(), runs, strict=True)}


@pytest.mark.parametrize(
    "name,shards,options",
    [
        ("llama", 1, {}),
        ("qwen2_moe", 3, {"pickle_protocol": 4}),
        ("mixtral_version_4", 2, {"_use_new_zipfile_serialization": False}),
    ],
)
def test_pytorch_model_bin(starmoe, tmp_path, name, shards, options):
    model = FAMILIES[name].save(tmp_path)
    tensors = {k: v for file in tmp_path.glob("*.safetensors") for k, v in load_file(file).items()}
    for file in tmp_path.glob("model*"):
        file.unlink()
    if shards == 1:  # This is an OrderedDict of Parameters, with the tied matrix twice.
        torch.save(model.state_dict(keep_vars=True), tmp_path / "pytorch_model.bin")
    else:
        places = {key: f"part-{i % shards}.bin" for i, key in enumerate(tensors)}
        _write(tmp_path / "pytorch_model.bin.index.json", {"weight_map": places})
        for file in set(places.values()):
            part = {key: tensor for key, tensor in tensors.items() if places[key] == file}
            torch.save(_as_views(part), tmp_path / file, **options)
    assert_same_logits(our_logits(starmoe, tmp_path), their_logits(model))


@pytest.mark.parametrize(
    "change,is_tied",
    [
        (lambda tensors: tensors | {_HEAD: tensors[_EMBEDDING].flip(0)}, False),
        (lambda tensors: tensors | {_HEAD: tensors[_EMBEDDING].clone()}, True),
        (lambda tensors: {_HEAD if k == _EMBEDDING else k: v for k, v in tensors.items()}, True),
        (lambda tensors: {k.removeprefix("model."): v for k, v in tensors.items()}, True),
    ],
    ids=["own_head", "copy", "only_head", "base_model"],
)
def test_a_tied_head_stored_in_any_way(starmoe, tmp_path, change, is_tied):
    source, out = tmp_path / "in", tmp_path / "out"
    FAMILIES["llama"].save(source)
    save_file(change(load_file(source / "model.safetensors")), source / "model.safetensors")
    theirs = load(source)
    assert (theirs.lm_head.weight is theirs.model.embed_tokens.weight) == is_tied
    assert_same_logits(our_logits(starmoe, source), their_logits(theirs))
    starmoe("export", source, "--out", out)
    assert load(out).config.tie_word_embeddings == is_tied
    assert_same_logits(their_logits(load(out)), their_logits(theirs))


def _save_chat_model(folder, family="llama", **settings):
    """Its tokens are the first 128 bytes, <s>, </s> and <eot>."""
    model = FAMILIES[family].save(folder)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    letters = [*alphabet[:94], *alphabet[188:222]]
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>", "<eot>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    _write(folder / "tokenizer_config.json", named | settings)
    return model


def _greedy(model, ids):
    output = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=8)
    return output[0, len(ids) :].tolist()


def _generate(starmoe, model, prompt):
    command = ["generate", model, "--prompt", prompt, "--temperature", "0", "--max-tokens", "8"]
    return json.loads(starmoe(*command, "--precision", "fp32", "--json"))


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_end_tokens_and_templates_outlive_their_folder(starmoe, tmp_path, file):
    source, run, out = tmp_path / "in", tmp_path / "run", tmp_path / "out"
    model = _save_chat_model(source)
    prompt = AutoTokenizer.from_pretrained(source)("Hello").input_ids
    endless = _greedy(model, prompt)
    stop = next(token for token in endless if token != endless[0])
    expected = endless[: endless.index(stop) + 1]
    settings = {"eos_token_id": [130, stop], "pad_token_id": 130}
    if file == "config.json":
        (source / "generation_config.json").unlink()
        edit_config(source, lambda config: config.update(settings))
        _write(source / "chat_template.json", {"chat_template": "a"})
        templates = "a"
    else:
        _write(source / file, settings | {"do_sample": True, "top_p": 0.5})
        _write(source / "chat_template.jinja", "a")
        _write(source / "additional_chat_templates/tools.jinja", "b")
        templates = {"default": "a", "tools": "b"}
    assert _greedy(load(source), prompt) == expected
    generated = _generate(starmoe, source, "Hello")
    assert generated["tokens"] == expected[:-1]

    _write(tmp_path / "text.txt", "some text " * 20)
    train = ["train", "finetune", f"model.init_from={source}", f"out={run}", "device=cpu"]
    train += [f"data={{train: {tmp_path}/text.txt, cache: {tmp_path}/cache, seq_len: 16}}"]
    train += ["precision=fp32", "optimizer={lr: 0, warmup_steps: 0}"]
    train += ["callbacks=[{type: sample, prompt: Hello, temperature: 0, count: 1}]"]
    assert starmoe(*train, "train.steps=1").endswith(f"\n{generated['text']}\n")
    shutil.rmtree(source)
    assert starmoe(*train, "train.steps=2").endswith(f"\n{generated['text']}\n")
    assert _generate(starmoe, run, "Hello") == generated

    starmoe("export", run, "--out", out)
    exported = load(out)
    assert _greedy(exported, prompt) == expected
    assert exported.generation_config.eos_token_id == [130, stop, 129]
    assert exported.generation_config.pad_token_id == 130
    assert (exported.generation_config.top_p == 0.5) == (file != "config.json")
    assert AutoTokenizer.from_pretrained(out).chat_template == templates


def test_a_start_token_that_only_the_config_adds(starmoe, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    model = _save_chat_model(source, tokenizer_class="LlamaTokenizerFast", add_bos_token=True)
    ids = [128, *Tokenizer.from_file(str(source / "tokenizer.json")).encode("H").ids]
    assert (
        _generate(starmoe, source, "H")["tokens"] == _greedy(model, ids) != _greedy(model, ids[1:])
    )
    assert _generate(starmoe, source, "<s>H") == _generate(starmoe, source, "H")
    starmoe("export", source, "--out", out)
    assert AutoTokenizer.from_pretrained(out)("H").input_ids == ids


@pytest.mark.parametrize(
    "adds,flags,starts",
    [
        ({"add_bos_token": True}, [], True),
        ({"add_bos_token": True}, ["--no-start-token"], False),
        ({"add_bos_token": False, "add_eos_token": True}, [], False),
    ],
)
def test_each_stretch_of_text_begins_as_the_model_expects(starmoe, tmp_path, adds, flags, starts):
    source, capture = tmp_path / "in", tmp_path / "routes.safetensors"
    model = _save_chat_model(source, "qwen2_moe", tokenizer_class="LlamaTokenizerFast", **adds)
    text = "Each stretch is scored without those before it"
    _write(tmp_path / "text.txt", text)
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).encode(text).ids
    stretches = torch.tensor([*ids, 129]).unfold(0, 9, 8).clone()
    if starts:
        stretches[:, 0] = 128
    with torch.no_grad():
        expected = WithLoss(model)(stretches)[0].item()

    def report(command, *arguments):
        reading = "--data", tmp_path / "text.txt", "--seq-len", "8", "--precision", "fp32", *flags
        return starmoe.report(command, source, *reading, *arguments, XDG_CACHE_HOME=str(tmp_path))

    report("routes", "--out", capture)
    assert load_file(capture)["tokens"].tolist() == stretches[:, :-1].flatten().tolist()
    for replay in ([], ["--replay", capture]):
        scored = report("eval", "--task", "perplexity", *replay)
        assert scored["loss"] == pytest.approx(expected, abs=5e-6)


_LLAMA2 = cases.SENTENCEPIECE["sentencepiece_own"] | {"add_dummy_prefix": True}
_TRIMMING = _LLAMA2 | {"remove_extra_whitespaces": True, "byte_fallback": False}
_ADDS = {"added_tokens.json": {"<l>": 400, "<pad>": 401}}
_CHAT = {"chat_template.jinja": "{{ bos_token }}{{ messages[0].content }}</s>kon"}


def _save_with_sentencepiece(folder, sentences, options, files, **settings):
    FAMILIES["llama"].save(folder)
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=model, vocab_size=400, minloglevel=2,
        num_threads=1, **options,
    )  # fmt: skip
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    named = {"tokenizer_class": "LlamaTokenizer", "pad_token": "<pad>"}
    for name, content in (files | {"tokenizer_config.json": named | settings}).items():
        _write(folder / name, content)
    return SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize(
    "options,files,legacy",
    [
        (_LLAMA2, {}, False),
        (_LLAMA2, _ADDS, False),
        (_LLAMA2, _CHAT, True),
        (_TRIMMING, {}, True),
        (_TRIMMING, _ADDS | _CHAT, True),
    ],
)
def test_an_exported_sentencepiece_model(starmoe, sentences, tmp_path, options, files, legacy):
    source, out = tmp_path / "in", tmp_path / "out"
    library = _save_with_sentencepiece(source, sentences, options, files, legacy=legacy)
    texts = [*cases.random_texts(300, 3), *sentences[:20], "kon<pad>kon<l> kon</s>kon"]
    ours = cases.prepared_ids(starmoe, source, texts, tmp_path)
    if not files:
        assert ours == library.encode(texts)
    elif options == _LLAMA2:
        theirs = AutoTokenizer.from_pretrained(source)
        assert ours == theirs(texts, add_special_tokens=False).input_ids
    else:
        kon = library.encode("kon")
        assert ours[-1] == [*kon, 401, *kon, 400, *kon, 2, *kon]

    starmoe("export", source, "--out", out)
    exported = AutoTokenizer.from_pretrained(out)
    assert exported(texts).input_ids == [[1, *ids] for ids in ours]
    assert cases.prepared_ids(starmoe, out, texts, tmp_path) == ours
    if exported.chat_template:
        chat = exported.apply_chat_template([{"role": "user", "content": "kon"}]).input_ids
        assert chat == [1, *library.encode("kon"), 2, *library.encode("kon")]


@pytest.mark.parametrize(
    "options,reason",
    [
        ({"model_type": "bpe"}, "normalises"),
        (_LLAMA2 | {"model_type": "unigram", "hard_vocab_limit": False}, "not BPE"),
        (_LLAMA2 | {"user_defined_symbols": ["kon"]}, "user-defined"),
    ],
)
def test_a_tokenizer_that_would_change_is_refused(starmoe, sentences, tmp_path, options, reason):
    source, out = tmp_path / "in", tmp_path / "out"
    _save_with_sentencepiece(source, sentences, options, {})
    with pytest.raises(RuntimeError, match=f"(?s)status 2.*other ids.*{reason}"):
        starmoe("export", source, "--out", out)
    assert not list(tmp_path.glob("out*"))
    starmoe("export", source, "--out", out, "--tokenizer", "none")
    assert not list(out.glob("tokenizer*"))
