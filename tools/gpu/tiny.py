"""What a rehearsal runs in place of the real shapes. Widths stay multiples of 8 for CUTLASS."""

# For each `selftest --family`, a rehearsal takes the cases in bf16, or those named like this.
KERNEL_CASES = {
    "attention": "q5_k5_h4_kv2_d64_bf16",
    "recurrence": "b2_t7",
    "elementwise": "Copy_7x13",
    "routing": "TopK",
}

_BATCH = "train={batch_size: 2, micro_batch_size: 1}"
_IMAGES = "train={batch_size: 2, micro_batch_size: 2}"  # A lone image is kept from cuDNN.
_EXPERTS = "model.moe.expert_width=8"
_ENCODER = ["model={layers: 1, width: 16, heads: 2, ffn_width: 16}", "model.moe.layers=[0]"]

DECODER = [
    "model={layers: 1, width: 16, heads: 2, kv_heads: 1, vocab_size: 32}",
    "model.moe.experts=8",
    _EXPERTS,
    "data.seq_len=8",
    _BATCH,
]
ENCODERS = {
    "bert": [*_ENCODER, _EXPERTS, "model={vocab_size: 32, context: 8}", "data.seq_len=8", _BATCH],
    "vit": [*_ENCODER, _EXPERTS, "model.image={size: 8, patch: 4, resize: 8}", _IMAGES],
}

# A tokenizer needs a piece for each byte, and trains quickly only on little text.
TRAINING = [
    *DECODER,
    "model.vocab_size=320",
    "data={train: ['bundled:fortunes-valid.jsonl'], valid: ['bundled:fortunes-valid.jsonl']}",
    "data.valid_samples=4",
    "train={steps: 10, log_every: 2}",
    "optimizer={lr: 0.03, warmup_steps: 1}",
    "callbacks=[]",
]
