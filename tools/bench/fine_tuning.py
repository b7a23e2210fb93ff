"""What each contender in encoders.py is asked to do, and what it reports."""

from dataclasses import dataclass
from pathlib import Path

from recipe import Optimizer

SEQ_LEN = 128
OPTIMIZER = Optimizer(lr=3e-5, schedule="constant", betas=(0.9, 0.999), weight_decay=0.01)


@dataclass(frozen=True)
class FineTuning:
    family: str  # bert or vit
    model: str  # A Hugging Face folder or hub name.
    data: Path  # MRPC's training file, or a folder with a folder of photos for each class.
    batch_size: int
    steps: int
    device: str


@dataclass(frozen=True)
class Step:
    tokens: int  # Without padding.
    seconds: float
