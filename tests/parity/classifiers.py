"""Small random BERTs and ViTs in awkward shapes, and the program's tensors in terms of theirs."""

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    ViTConfig,
    ViTForImageClassification,
)

WIDTH, FFN_WIDTH, LAYERS, HEADS, NORM_EPS = 42, 28, 3, 3, 1e-3
CONTEXT, IMAGE_SIZE, PATCH = 48, 15, 5

_SHAPE = {
    "hidden_size": WIDTH, "intermediate_size": FFN_WIDTH, "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS, "layer_norm_eps": NORM_EPS, "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}  # fmt: skip


@torch.no_grad()
def randomize(module):
    """Nothing keeps a neutral value, such as a bias of 0. Each is exact in fp32."""
    for name, parameter in module.named_parameters():
        is_scale = name.lower().endswith("weight") and "norm" in name.lower()
        parameter.copy_(torch.normal(float(is_scale), 0.2, parameter.shape))
    return module.eval()


def small_bert(vocab_size, outputs):
    torch.manual_seed(0)
    config = BertConfig(
        **_SHAPE, vocab_size=vocab_size, max_position_embeddings=CONTEXT, num_labels=outputs
    )
    return randomize(BertForSequenceClassification(config))


def small_vit(outputs, **keys):
    torch.manual_seed(0)
    config = ViTConfig(**_SHAPE | keys, image_size=IMAGE_SIZE, patch_size=PATCH, num_labels=outputs)
    return randomize(ViTForImageClassification(config))


def _bert_parts(bert):
    embeddings = bert.embeddings
    tables = {
        "embedding": embeddings.word_embeddings.weight,
        "positions": embeddings.position_embeddings.weight,
        "segments": embeddings.token_type_embeddings.weight,
    }
    modules = {"embedding_norm": [embeddings.LayerNorm], "pooler": [bert.pooler.dense]}
    for index, layer in enumerate(bert.encoder.layer):
        heads = layer.attention.self
        modules |= {
            f"layers.{index}.attention.qkv": [heads.query, heads.key, heads.value],
            f"layers.{index}.attention.out": [layer.attention.output.dense],
            f"layers.{index}.attention_norm": [layer.attention.output.LayerNorm],
            f"layers.{index}.ffn_norm": [layer.output.LayerNorm],
        }
    ffns = [
        (layer.intermediate.dense, layer.output.dense)
        if hasattr(layer.intermediate, "dense")
        else layer.intermediate
        for layer in bert.encoder.layer
    ]
    return tables, modules, ffns


def _vit_parts(vit):
    embeddings = vit.embeddings
    tables = {"class_token": embeddings.cls_token, "positions": embeddings.position_embeddings}
    modules = {"patches": [embeddings.patch_embeddings.projection], "norm": [vit.layernorm]}
    for index, layer in enumerate(vit.layers):
        heads = layer.attention
        modules |= {
            f"layers.{index}.attention.qkv": [heads.q_proj, heads.k_proj, heads.v_proj],
            f"layers.{index}.attention.out": [heads.o_proj],
            f"layers.{index}.attention_norm": [layer.layernorm_before],
            f"layers.{index}.ffn_norm": [layer.layernorm_after],
        }
    mlps = [layer.mlp for layer in vit.layers]
    return tables, modules, [(mlp.fc1, mlp.fc2) if hasattr(mlp, "fc1") else mlp for mlp in mlps]


def as_our_tensors(model, of=torch.Tensor.detach):
    """`of` every parameter, under the names and in the shapes of a starmoe checkpoint."""
    parts = _bert_parts if model.config.model_type == "bert" else _vit_parts
    tables, modules, ffns = parts(model.base_model)
    modules["head"] = [model.classifier]
    tensors = {name: of(table).flatten(0, -2) for name, table in tables.items()}
    for index, ffn in enumerate(ffns):
        if isinstance(ffn, Experts):
            tensors[f"layers.{index}.moe.router.gate"] = of(ffn.gate)
            for name, parameter in ffn.experts.items():
                tensors[f"layers.{index}.moe.experts.{name}"] = of(parameter)
        else:
            modules |= {f"layers.{index}.ffn.up": ffn[:1], f"layers.{index}.ffn.down": ffn[1:]}
    for name, stacked in modules.items():
        weight = torch.cat([of(module.weight) for module in stacked])
        tensors[name] = weight.flatten(min(1, weight.ndim - 1))
        tensors[f"{name}_bias"] = torch.cat([of(module.bias) for module in stacked])
    assert sum(t.numel() for t in tensors.values()) == sum(p.numel() for p in model.parameters())
    return tensors


class Experts(torch.nn.Module):
    """Runs every expert on every token, and weighs the top k."""

    def __init__(self, count, top_k, normalizes):
        super().__init__()
        self.top_k, self.normalizes = top_k, normalizes
        self.gate = torch.nn.Parameter(torch.empty(count, WIDTH))
        shapes = {
            "up": (FFN_WIDTH, WIDTH), "up_bias": (FFN_WIDTH,),
            "down": (WIDTH, FFN_WIDTH), "down_bias": (WIDTH,),
        }  # fmt: skip
        self.experts = torch.nn.ParameterDict(
            {name: torch.empty(count, *shape) for name, shape in shapes.items()}
        )
        randomize(self)

    def forward(self, x):
        logits, e = x @ self.gate.T, self.experts
        ranked = logits.sort(descending=True).values
        last_in, first_out = ranked[..., self.top_k - 1], ranked[..., self.top_k]
        assert (last_in - first_out).min() > 1e-4, "rounding could decide a choice: change the seed"
        weights = logits.softmax(-1) * (logits >= last_in[..., None])
        if self.normalizes:
            weights = weights / weights.sum(-1, keepdim=True)
        inner = torch.nn.functional.gelu(torch.einsum("btd,eid->btei", x, e.up) + e.up_bias)
        outputs = torch.einsum("btei,edi->bted", inner, e.down) + e.down_bias
        return (weights[..., None] * outputs).sum(-2)


def put_experts(model, layer, experts):
    """Puts the experts in place of that layer's dense network."""
    if model.config.model_type == "vit":
        model.vit.layers[layer].mlp = experts
    else:
        block = model.bert.encoder.layer[layer]
        block.intermediate, block.output.dense = experts, torch.nn.Identity()
