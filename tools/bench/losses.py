"""Decides whether two trainings from the same weights on the same batches had the same losses."""

import math

# Rounding grows from step to step, so only the first ones are compared.
COMPARED_STEPS = 10

# The largest relative gap at any of those steps. docs/measurements.md has the figures.
LOSS_TOLERANCES = {"fp32": 1e-5, "bf16": 5e-4}


def _gaps(losses: list[float], expected: list[float]) -> list[float]:
    pairs = zip(losses[:COMPARED_STEPS], expected, strict=False)
    gaps = [abs(loss / other - 1) for loss, other in pairs]
    return [math.inf if math.isnan(gap) else gap for gap in gaps]


def largest_gap(losses: list[float], expected: list[float]) -> float:
    return max(_gaps(losses, expected), default=math.inf)


def difference(losses: list[float], expected: list[float], tolerance: float) -> str | None:
    """Describes the first step that differs, if one does."""
    gaps = _gaps(losses, expected)
    if len(gaps) < 2:
        return "there are no losses to compare after an update"
    for index, gap in enumerate(gaps):
        if gap > tolerance:
            return (
                f"the loss of step {index + 1} is {losses[index]:.6f}, not {expected[index]:.6f}: "
                f"a relative gap of {gap:.1e}, where {tolerance:.0e} is allowed"
            )
    return None
