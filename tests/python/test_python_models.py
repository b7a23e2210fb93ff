"""starmoe.load, against transformers."""

import gc
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import starmoe

_TEXT = "bundled:fortunes-valid.jsonl"
_SHAPE = {"hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2}
_SHAPE |= {"num_attention_heads": 4, "initializer_range": 0.2}


def _saved(model, folder):
    model.eval().save_pretrained(folder)
    return model, starmoe.load(folder, device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def mixtral(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.MixtralConfig(
        **_SHAPE, vocab_size=50, num_key_value_heads=2, num_local_experts=5
    )
    return _saved(transformers.MixtralForCausalLM(config), tmp_path_factory.mktemp("mixtral"))


@pytest.fixture
def model(trained):
    return starmoe.load(trained, precision="fp32")


def _assert_close(ours, theirs):
    torch.testing.assert_close(torch.from_dlpack(ours), theirs, atol=1e-4, rtol=0)


@torch.no_grad()
def test_logits_and_routes_are_those_of_transformers(mixtral):
    theirs, ours = mixtral
    ids, inputs = torch.randint(50, (3, 11)), []
    hook = theirs.model.layers[1].mlp.register_forward_pre_hook(lambda _, x: inputs.append(x[0]))
    expected, out = theirs(ids, output_router_logits=True), ours.run(ids)
    hook.remove()
    _assert_close(out.logits, expected.logits)
    _assert_close(out.routes[1].inputs, inputs[0])
    for layer, scores in enumerate(expected.router_logits):
        best = scores.view(3, 11, 5).topk(2)
        _assert_close(out.routes[layer].scores, scores.view(3, 11, 5))
        _assert_close(out.routes[layer].weights, best.values.softmax(-1))
        assert out.routes[layer].experts.tolist() == best.indices.tolist()


@torch.no_grad()
def test_classifiers_give_the_logits_of_transformers(tmp_path):
    torch.manual_seed(0)
    ids = torch.randint(1, 50, (2, 7))
    for name, kind, config in [
        ("bert", transformers.BertForSequenceClassification, transformers.BertConfig),
        ("llama", transformers.LlamaForSequenceClassification, transformers.LlamaConfig),
    ]:
        shape = config(**_SHAPE, vocab_size=50, num_labels=3, pad_token_id=0)
        theirs, ours = _saved(kind(shape), tmp_path / name)
        _assert_close(ours.run(ids).logits, theirs(ids).logits)

    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained(tmp_path / "vit")
    shape = transformers.ViTConfig(**_SHAPE, image_size=16, patch_size=8, num_labels=3)
    theirs, ours = _saved(transformers.ViTForImageClassification(shape), tmp_path / "vit")
    pixels = np.random.default_rng(0).integers(256, size=(23, 31, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("photo.png")
    expected = theirs(**processor(Image.fromarray(pixels), return_tensors="pt")).logits
    for given in (pixels, pixels[None], "photo.png", [Image.open("photo.png")]):
        _assert_close(ours.run(given).logits, expected)


def test_texts_of_unlike_lengths_are_padded(model):
    texts = ["The secret of life", "No"]
    both, alone = model.run(texts), model.run(texts[1])
    length = len(model.encode(texts[1]))
    assert both.lengths.tolist() == [len(model.encode(text)) for text in texts]
    assert model.decode(both.tokens[1, :length]) == texts[1]
    np.testing.assert_allclose(both.logits[1, :length], alone.logits[0], atol=1e-5)
    assert (both.routes[0].experts[1, length:] == -1).all()
    np.testing.assert_array_equal(model.run(texts, routes=both.routes).tokens, both.tokens)


def test_routes_can_be_forced_or_masked(model, trained):
    texts = ["The secret of life", "No"]
    usual = model.run(texts)
    top_1 = starmoe.load(trained, {"model.moe.top_k": 1}, precision="fp32").run(texts)
    forced = model.run(texts, routes=top_1.routes)
    np.testing.assert_allclose(forced.logits, top_1.logits, atol=1e-5)
    assert np.abs(forced.logits - usual.logits).max() > 1e-3
    masked = model.run(texts, leave_out=["1:2"])
    assert 2 in usual.routes[1].experts
    assert 2 not in masked.routes[1].experts
    np.testing.assert_array_equal(masked.routes[0].experts, usual.routes[0].experts)
    np.testing.assert_array_equal(model.run(texts).logits, usual.logits)


@torch.no_grad()
def test_written_weights_reach_every_method(trained):
    model, name = starmoe.load(trained, precision="fp32"), "layers.0.moe.experts.down"
    before = model.evaluate(_TEXT, limit=4)["loss"]
    with pytest.raises(ValueError, match="read-only"):
        model.weights[name][0] = 0
    model.weights[name] = 3 * model.weights[name]
    out = model.run("The secret")
    assert abs(model.evaluate(_TEXT, limit=4)["loss"] - before) > 1e-3
    np.testing.assert_array_equal(model.run("The secret").logits, out.logits)
    model.export("hf")
    theirs = transformers.AutoModelForCausalLM.from_pretrained("hf")
    _assert_close(out.logits, theirs(torch.tensor(out.tokens).long()).logits)

    narrow = starmoe.load(trained, precision="bf16")
    narrow.save("copy")
    np.testing.assert_array_equal(3 * starmoe.load("copy").weights[name], model.weights[name])


def test_the_methods_give_what_the_commands_print(model, trained):
    options = {"precision": "fp32", "max_tokens": 9, "prompt": "The", "seed": 3}
    written = starmoe.command("generate", trained, **options)["text"]
    assert model.generate("The", max_tokens=9, seed=3) == written
    shown = model.routes("a <b>")
    assert shown["samples"] == model.routes("a <b>", show=1)["samples"]
    assert "<b>" not in shown._repr_html_()
    assert model.probe(_TEXT, measures=["essi"], tokens=2000)["layers"][0]["essi"] > 0
    kept = model.prune(_TEXT, keep=3, out="pruned", limit=8)["layers"][0]["kept"]
    gate = "layers.0.moe.router.gate"
    np.testing.assert_array_equal(starmoe.load("pruned").weights[gate], model.weights[gate][kept])


def _resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def test_arrays_outlive_their_model_and_memory_is_flat(trained):
    model, ids = starmoe.load(trained), np.arange(128).reshape(4, 32)
    kept = torch.from_dlpack(model.run(ids).logits)
    expected = kept.clone()
    for call in range(1100):
        model.run(ids[:, : 8 + call % 25])
        if call == 100:
            before = _resident_mib()
    assert _resident_mib() - before < 2  # A leak of one small array a call would be 10.
    del model
    gc.collect()
    starmoe.load(trained).run(ids[::-1])
    assert torch.equal(kept, expected)


def test_ctrl_c_ends_generation_which_leaves_other_threads_running(model):
    model.weights["head"] = np.zeros_like(model.weights["head"])  # It then never writes an end.
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.generate("The", max_tokens=10**7, temperature=0)
    assert model.generate("The", max_tokens=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: starmoe.load("nowhere"), "not a folder"),
        (lambda m: m.run([[1, 400]]), "has the id 400"),
        (lambda m: m.run([[-1]]), "has the id -1"),
        (lambda m: m.run(np.ones((1, 2))), "integers"),
        (lambda m: m.run(""), "no tokens"),
        (lambda m: m.run([]), "nothing to run"),
        (lambda m: m.run("word " * 99), "more than the 32 tokens"),
        (lambda m: m.run([1, 2], routes={0: [[[0], [4]]]}), "experts from 0 to 3"),
        (lambda m: m.run([1, 2], routes={0: [[[0]]]}), "batch, length, k"),
        (lambda m: m.run([1], routes={7: [[[0]]]}), "layer 7 has no experts"),
        (lambda m: m.run([1], leave_out=[0, 1, 2]), "leaves 1 experts"),
        (lambda m: m.decode([10**6]), "ids are 0 to"),
        (lambda m: m.generate(temprature=0), "temperature"),
        (lambda m: m.weights.__setitem__("norm", [1, 2]), r"is \[32\], not \[2\]"),
        (lambda m: m.evaluate("missing.txt"), "missing.txt"),
        (lambda m: m.evaluate(_TEXT, limmit=1), "limmit"),
    ],
)
def test_a_mistake_is_an_input_error(model, call, message):
    with pytest.raises(starmoe.InputError, match=message):
        call(model)
