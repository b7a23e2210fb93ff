"""Who takes part in the speed benchmarks, and what each is asked to do."""

from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from recipe import Model, Optimizer, Training
from tokens import Corpus

# Without these, glibc returns large tensors to the system, and PyTorch faults them in every step.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}

_EXPERTS = ("eager", "grouped_mm")


@dataclass(frozen=True)
class Contender:
    framework: str
    precision: str
    compiled: bool = False
    experts: str = ""  # The name of the experts' implementation.
    cast_experts: bool = False  # Without this, grouped_mm stays in fp32 under autocast.
    plain_malloc: bool = False  # If set, it runs without PEER_ENVIRONMENT.
    muon: str = ""  # The name of Muon's implementation: torch or batched.

    @property
    def is_peer(self) -> bool:
        return self.framework != "starmoe"

    @property
    def name(self) -> str:
        experts = f"{self.experts} experts" if self.experts else ""
        if self.cast_experts:
            experts += " cast to bf16"
        words = [self.framework, experts, "compiled" if self.compiled else "", self.precision]
        words.append("plain malloc" if self.plain_malloc else "")
        words.append(f"{self.muon} Muon" if self.muon else "")
        return ", ".join(word for word in words if word)


BF16_PEER = Contender("torch_bf16", "bf16")


@dataclass(frozen=True)
class Task:
    model: Model
    training: Training
    corpus: Corpus
    start: Path  # The folder of the initial weights.
    warmup: int  # The number of first steps that are not timed.
    seconds: float  # The training goes on, over the same batches, for at least this long.
    overrides: tuple[str, ...]  # starmoe gets these too, as some mean nothing to a peer.

    @property
    def tokens(self) -> int:
        """Tokens in one step."""
        return self.training.batch_size * self.training.seq_len

    def training_for(self, contender: Contender) -> Training:
        return replace(self.training, precision=contender.precision)


@dataclass(frozen=True)
class Measurement:
    step_seconds: list[float]
    peak_bytes: int  # The process's peak on a CPU, and the allocator's on a GPU.
    losses: list[float]  # Every step has one, from the first of the warm-up.
    idle_bytes: int = 0  # Python and its imports had this much of the peak before the model.
    report: dict[str, Any] = field(default_factory=dict)  # What `starmoe bench --json` printed.


@dataclass(frozen=True)
class FineTuning:
    """What each contender in encoders.py is asked to do."""

    family: str  # The model family: bert or vit.
    model: str  # A Hugging Face folder or hub name.
    data: Path  # MRPC's training file, or a folder with a folder of photos for each class.
    batch_size: int
    steps: int
    device: str
    precision: str = "fp32"  # For the peer, bf16 means autocast.
    seq_len: int = 128
    optimizer: Optimizer = Optimizer(3e-5, "constant", betas=(0.9, 0.999), weight_decay=0.01)


@dataclass(frozen=True)
class Step:
    tokens: int  # Padding does not count.
    seconds: float


def contenders(router: str, device: str) -> list[Contender]:
    """Lists the contenders. Each eager one comes before its compiled twin."""
    # torch_moe's grouped_mm is a GPU's bf16 kernel. Elsewhere it is a loop, as its eager form is.
    for_gpus = [BF16_PEER, Contender("torch_moe", "bf16", experts="grouped_mm")]
    peers = for_gpus if device == "cuda" else []
    for precision in ("fp32", "bf16"):
        peers.append(Contender("torch_moe", precision))
        # transformers has no STAR. Its batched_mm experts copy the weights for every token.
        if router == "linear" and find_spec("transformers"):
            peers += [Contender("transformers", precision, experts=e) for e in _EXPERTS]
            if precision == "bf16":
                peers.append(replace(peers[-1], cast_experts=True))
    if device == "cpu":  # It comes last, so that it is stopped early where bf16 is slow.
        peers.append(BF16_PEER)
    precisions = ("fp32", "bf16", "int16") if device == "cpu" else ("fp32", "bf16")
    entrants = [Contender("starmoe", precision) for precision in precisions]
    entrants += [replace(peer, compiled=compiled) for peer in peers for compiled in (False, True)]
    if device == "cpu":  # Plain malloc is slower, but takes less memory.
        entrants.append(Contender("torch_moe", "fp32", plain_malloc=True))
    return entrants
