"""Who takes part in the speed benchmark, and what each is asked to do."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from recipe import Model, Training
from tokens import Corpus

# Without these, glibc returns large tensors to the system, and PyTorch faults them in every step.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}

_EXPERTS = ("eager", "grouped_mm")


@dataclass(frozen=True)
class Contender:
    framework: str
    precision: str
    compiled: bool = False
    experts: str = ""  # Which implementation.
    cast_experts: bool = False  # Without this, grouped_mm stays in fp32 under autocast.
    plain_malloc: bool = False  # Without PEER_ENVIRONMENT.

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
        return ", ".join(word for word in words if word)


@dataclass(frozen=True)
class Task:
    model: Model
    training: Training
    corpus: Corpus
    start: Path  # The checkpoint of initial weights.
    warmup: int  # Of the training's steps, those that are not timed.

    def training_for(self, contender: Contender) -> Training:
        return replace(self.training, precision=contender.precision)


@dataclass(frozen=True)
class Measurement:
    step_seconds: list[float]
    peak_bytes: int  # Of the process on a CPU, and of the allocator on a GPU.
    last_loss: float
    gemm_share: float = 0  # starmoe's alone.
    idle_bytes: int = 0  # Of the peak, what Python and its imports had before the model.


def contenders(router: str, device: str) -> list[Contender]:
    """Each eager one comes before its compiled twin."""
    # torch_moe's grouped_mm is a GPU's bf16 kernel. Elsewhere it is a loop, as its eager form is.
    peers = [Contender("torch_moe", "bf16", experts="grouped_mm")] if device == "cuda" else []
    for precision in ("fp32", "bf16"):
        peers.append(Contender("torch_moe", precision))
        # transformers has no STAR. Its batched_mm experts copy the weights for every token.
        if router == "linear" and find_spec("transformers"):
            peers += [Contender("transformers", precision, experts=e) for e in _EXPERTS]
            if precision == "bf16":
                peers.append(replace(peers[-1], cast_experts=True))
    entrants = [Contender("starmoe", precision) for precision in ("fp32", "bf16")]
    entrants += [replace(peer, compiled=compiled) for peer in peers for compiled in (False, True)]
    if device == "cpu":  # Slower, but leaner.
        entrants.append(Contender("torch_moe", "fp32", plain_malloc=True))
    return entrants
