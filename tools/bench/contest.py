"""Who takes part in the speed benchmark, and what each is asked to do."""

from dataclasses import dataclass, replace
from pathlib import Path

from recipe import Model, Training
from tokens import Corpus

# Without these, glibc returns large tensors to the system, and PyTorch faults them in every step.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


@dataclass(frozen=True)
class Contender:
    framework: str
    precision: str
    compiled: bool = False
    experts: str = ""  # Which of transformers' implementations.
    cast_experts: bool = False  # Without this, grouped_mm stays in fp32 under autocast.

    @property
    def name(self) -> str:
        experts = f"{self.experts} experts" if self.experts else ""
        if self.cast_experts:
            experts += " cast to bf16"
        words = [self.framework, experts, "compiled" if self.compiled else "", self.precision]
        return ", ".join(word for word in words if word)


@dataclass(frozen=True)
class Task:
    model: Model
    training: Training
    corpus: Corpus
    start: Path  # The checkpoint of initial weights.

    def training_for(self, contender: Contender) -> Training:
        return replace(self.training, precision=contender.precision)


def contenders(router: str) -> list[Contender]:
    precisions = ("fp32", "bf16")
    # transformers has no STAR. Its batched_mm experts copy the weights for every token.
    peers = [("torch_moe", "")]
    if router == "linear":
        peers += [("transformers", "eager"), ("transformers", "grouped_mm")]
    entrants = [Contender("starmoe", precision) for precision in precisions] + [
        Contender(framework, precision, compiled, experts)
        for framework, experts in peers
        for compiled in (False, True)
        for precision in precisions
    ]
    return entrants + [
        replace(contender, cast_experts=True)
        for contender in entrants
        if (contender.experts, contender.precision) == ("grouped_mm", "bf16")
    ]
