"""The losses on a linear gate [E,D]."""

import torch
from torch.nn.functional import normalize


def orthogonality(gate):
    unit = normalize(gate, dim=1)
    return (unit @ unit.T - torch.eye(len(gate))).square().mean()


def erc(gate, expert_gates, uniform, alpha):
    """expert_gates [E,W,D] are the experts' own gate matrices."""
    with torch.no_grad():
        nearest = torch.cdist(gate, gate).fill_diagonal_(torch.inf).amin(dim=1)
        blur = (nearest / (2 * gate.norm(dim=1)))[:, None]
    rows = gate * (1 - blur + 2 * blur * uniform)
    m = torch.einsum("id,jwd->ijw", rows, expert_gates).norm(dim=-1)
    own = alpha * m.diagonal()[:, None]
    terms = (m - own).relu() + (m.T - own).relu()
    return terms[~torch.eye(len(gate), dtype=torch.bool)].sum() / len(gate) ** 2
