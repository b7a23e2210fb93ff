"""torch.optim.Muon without its rounding to bf16."""

from unittest.mock import patch

import torch


def _by_singular_values(update, coefficients, iterations, eps):
    """The iterations keep the singular vectors, and apply a polynomial to each singular value."""
    a, b, c = coefficients
    left, values, right = torch.linalg.svd(update.double(), full_matrices=False)
    values = values / values.norm().clamp(min=eps)
    for _ in range(iterations):
        values = a * values + b * values**3 + c * values**5
    return (left * values @ right).to(update.dtype)


def exact_muon():
    """Within this context torch.optim.Muon orthogonalises in fp64, and is otherwise itself."""
    return patch("torch.optim._muon._zeropower_via_newtonschulz", _by_singular_values)
