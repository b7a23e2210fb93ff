"""What is being checked, and which implementations it must run."""

from dataclasses import dataclass, field
from pathlib import Path

from schedule import Failure

EMULATION = "host execution"  # The name that the host emulation gives its pretended GPU.


@dataclass
class Target:
    program: Path
    rehearsal: bool
    overrides: list[str]  # The user's overrides, then any that switch off a failed fast path.
    text: Path | None
    scratch: Path  # The folder for files that outlast a step.
    device: str = "cuda"
    gpus: int = 1
    families: dict[str, list[str]] = field(default_factory=dict)  # The selftest's cases.

    def device_overrides(self) -> list[str]:
        """Returns the overrides that a command without a recipe accepts."""
        return [setting for setting in self.overrides if setting.startswith("cuda.")]

    def is_on(self, switch: str) -> bool:
        values = dict(setting.split("=", 1) for setting in self.overrides)
        return values.get(switch, "true").strip().lower() != "false"

    def check_device(self, description: str) -> None:
        is_cuda = description.startswith("CUDA device")
        if is_cuda != (self.device == "cuda") or (EMULATION in description and not self.rehearsal):
            raise Failure(f"it ran on the wrong device: {description}")

    def fallbacks(self, ran: dict[str, list[str]], family: str) -> list[str]:
        """Describes each kernel of a bf16 step that did not run as it should."""
        if self.device != "cuda":
            return []
        grouped = "CUTLASS" if self.is_on("cuda.cutlass") else "cuBLASLt"
        attention = "cuDNN" if self.is_on("cuda.cudnn") else "plain"
        expected = {"Gemm": "cuBLASLt", "GroupedGemm": grouped, "GroupedOuterProduct": grouped}
        # Dropout, a window and narrow values each keep attention from cuDNN.
        if family not in ("bert", "hybrid", "latent"):
            name = "PackedAttention" if family == "vit" else "Attention"
            expected |= {name: attention, f"{name}Backward": attention}
        # A library's name may be followed by that of its variant.
        libraries = {kernel: {x.split()[0] for x in ran.get(kernel, [])} for kernel in expected}
        return [
            f"{kernel} ran as {' and '.join(sorted(libraries[kernel])) or 'nothing'}, not {name}"
            for kernel, name in expected.items()
            if libraries[kernel] != {name}
        ]
