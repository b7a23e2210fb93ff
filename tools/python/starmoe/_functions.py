"""Ops that are not methods of a Tensor. Within a router, new tensors are on its device."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from starmoe import _core
from starmoe._tensor import Tensor, finite


def tensor(values: ArrayLike) -> Tensor:
    return _core.from_array(np.array(values, np.float32, order="C"))


def full(shape: int | Sequence[int], value: float) -> Tensor:
    return _core.full([shape] if isinstance(shape, int) else shape, value)


def zeros(shape: int | Sequence[int]) -> Tensor:
    return full(shape, 0)


def ones(shape: int | Sequence[int]) -> Tensor:
    return full(shape, 1)


def eye(size: int) -> Tensor:
    return _core.identity(size)


def arange(end: int) -> Tensor:
    return ones(end).cumsum(0) - 1


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    joined = _core.concatenate(list(tensors), tensors[0]._axis(dim))
    return joined.reshape(-1) if tensors[0].ndim == 1 else joined


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return x @ weight.T if bias is None else x @ weight.T + bias


def lerp(start: Tensor | float, end: Tensor | float, weight: Tensor) -> Tensor:
    return (1 - weight) * start + weight * end


def where(mask: Tensor, chosen: Tensor | float, other: Tensor | float) -> Tensor:
    """Infinities become ±1e30."""
    return lerp(finite(other), finite(chosen), mask)


def normalize(x: Tensor, *, dim: int = 1) -> Tensor:
    return x / x.norm(dim=dim, keepdim=True)


def cosines(a: Tensor, b: Tensor) -> Tensor:
    """[n,m]: the cosine between each row of a[n,D] and each row of b[m,D]."""
    return _core.cosines(a, b)


def hebbian_sums(x: Tensor, basis: Tensor) -> Tensor:
    """(x @ basis.T).T @ x in one pass over x, without a gradient."""
    return _core.hebbian_sums(x, basis)


def sum_over_ranks(x: Tensor) -> Tensor:
    """Every rank must call it, so it is for training alone. It has no gradient."""
    return _core.sum_over_ranks([x])[0]


def counts_above_levels(merits: Tensor) -> Tensor:
    """Counts that add up over ranks, from which cutoff_for reads each column's quantiles."""
    return _core.counts_above_levels(merits)


def cutoff_for(counts: Tensor, count: float) -> Tensor:
    """[1,C]: the merit above which `count` of each column's lie."""
    return _core.cutoff_for(counts, full((), count))
