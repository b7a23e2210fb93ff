"""The tensors that routers are written with, under PyTorch's names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from starmoe import _core


def as_tensor(value: Tensor | float) -> Tensor:
    return value if isinstance(value, Tensor) else _core.full((), float(value))


def finite(value: Tensor | float) -> Tensor:
    """Turns infinities into ±1e30, so that a product with a mask's 0 is 0."""
    return as_tensor(value).clamp(-1e30, 1e30)


class Tensor:
    """fp32 values on a router's device. Ops take at most two dimensions, and record gradients.

    Comparisons give masks of 0 and 1. Indexing takes slices, and copies.
    """

    __array_ufunc__ = None  # NumPy must not compute on it, since that would lose the gradient.

    def __init__(self, held: _core.HeldTensor) -> None:
        self._held = held

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(_core.shape(self._held))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"starmoe.Tensor{list(self.shape)}"

    # These wait for the device. Where a gradient is being recorded, detach() must come first.

    def numpy(self) -> NDArray[Any]:
        """A copy of the values."""
        return _core.to_array(self._held)

    def item(self) -> float:
        return float(self.numpy().item())

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def detach(self) -> Tensor:
        return _core.detach(self)

    def to_float(self) -> Tensor:
        """Widens the bf16 tokens of a router that `reads_bf16`."""
        return _core.to_float(self)

    def copy_(self, values: Tensor | float) -> Tensor:
        raise TypeError("only a tensor from scope.parameter or scope.state can be written")

    # Arithmetic broadcasts.

    def __add__(self, other: Tensor | float) -> Tensor:
        return _core.add(self, as_tensor(other))

    def __sub__(self, other: Tensor | float) -> Tensor:
        return _core.subtract(self, as_tensor(other))

    def __mul__(self, other: Tensor | float) -> Tensor:
        return _core.multiply(self, as_tensor(other))

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return _core.divide(self, as_tensor(other))

    def __radd__(self, other: float) -> Tensor:
        return self + other

    def __rsub__(self, other: float) -> Tensor:
        return as_tensor(other) - self

    def __rmul__(self, other: float) -> Tensor:
        return self * other

    def __rtruediv__(self, other: float) -> Tensor:
        return as_tensor(other) / self

    def __neg__(self) -> Tensor:
        return self * -1

    def __pow__(self, exponent: float) -> Tensor:
        if exponent == 0.5:
            return self.sqrt()
        if exponent != int(exponent):
            return (exponent * self.log()).exp()
        if exponent <= 0:
            return 1 / self**-exponent if exponent < 0 else 0 * self + 1
        if exponent == 1:
            return 1 * self
        half = (self ** (exponent // 2) if exponent > 3 else self).square()
        return half * self if exponent % 2 else half

    def __matmul__(self, other: Tensor) -> Tensor:
        if self.ndim == 1:
            product = self.unsqueeze(0) @ other
            return product.reshape(product.shape[1:])
        if other.ndim == 1:
            return (self @ other.unsqueeze(1)).reshape(-1)
        return _core.matmul(*self._operand(), *other._operand())

    def _operand(self) -> tuple[Tensor, bool]:
        return self, False

    @property
    def T(self) -> Tensor:
        """A matmul reads the transpose in place."""
        return _Transposed(self) if self.ndim == 2 else self

    def __gt__(self, other: Tensor | float) -> Tensor:
        return _core.greater(self, as_tensor(other))

    def __lt__(self, other: Tensor | float) -> Tensor:
        return as_tensor(other) > self

    def __ge__(self, other: Tensor | float) -> Tensor:
        return ~(self < other) & self._is_number() & as_tensor(other)._is_number()

    def __le__(self, other: Tensor | float) -> Tensor:
        return as_tensor(other) >= self

    def _is_number(self) -> Tensor:
        return (self > -1) | (self < 1)

    def __eq__(self, other: Tensor | float) -> Tensor:  # type: ignore[override]
        return (self >= other) & (self <= other)

    def __ne__(self, other: Tensor | float) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    def __hash__(self) -> int:
        return id(self)

    def __invert__(self) -> Tensor:
        return 1 - self

    def __and__(self, other: Tensor) -> Tensor:
        return self * other

    def __or__(self, other: Tensor) -> Tensor:
        return self + other > 0

    # These work on each element.

    def exp(self) -> Tensor:
        return _core.exp(self)

    def log(self) -> Tensor:
        return _core.log(self)

    def sqrt(self) -> Tensor:
        return _core.sqrt(self)

    def square(self) -> Tensor:
        return self * self

    def abs(self) -> Tensor:
        return _core.absolute(self)

    def sign(self) -> Tensor:
        return (self > 0) - (self < 0)

    def tanh(self) -> Tensor:
        return _core.tanh(self)

    def sigmoid(self) -> Tensor:
        return _core.sigmoid(self)

    def logsigmoid(self) -> Tensor:
        return _core.log_sigmoid(self)

    def softplus(self) -> Tensor:
        return -(-self).logsigmoid()

    def relu(self) -> Tensor:
        return _core.maximum(self, 0)

    def gelu(self) -> Tensor:
        return _core.gelu(self)

    def ndtr(self) -> Tensor:
        """The normal distribution function."""
        return _core.normal_cdf(self)

    def clamp(self, min: float | None = None, max: float | None = None) -> Tensor:
        raised = self if min is None else _core.maximum(self, min)
        return raised if max is None else -_core.maximum(-raised, -max)

    def masked_fill(self, mask: Tensor, value: float) -> Tensor:
        """Infinities become ±1e30, so that masking never makes a NaN."""
        return finite(self) * ~mask + mask * finite(value)

    def tril(self) -> Tensor:
        return _core.tril(self)

    # These work along a dimension.

    def _axis(self, dim: int) -> int:
        """A vector is one row."""
        if not -self.ndim <= dim < self.ndim:
            raise IndexError(f"{self} has no dimension {dim}")
        return 1 if self.ndim == 1 else dim % self.ndim

    def _matrix(self) -> Tensor:
        return self if self.ndim >= 2 else self.reshape(1, -1)

    def _reduce(
        self, op: Callable[[Tensor, int], Tensor], dim: int | None, keepdim: bool
    ) -> Tensor:
        if dim is None:
            return op(self.reshape(1, -1), 1).reshape((1,) * self.ndim if keepdim else ())
        reduced, shape = op(self._matrix(), self._axis(dim)), list(self.shape)
        shape[dim] = 1
        if not keepdim:
            del shape[dim]
        return reduced.reshape(shape)

    def _along_rows(self, op: Callable[[Tensor], Tensor], dim: int) -> Tensor:
        return op(self.T).T if self._axis(dim) == 0 else op(self)

    def sum(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce(_core.total, dim, keepdim)

    def mean(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self.sum(dim, keepdim) / (self.numel() if dim is None else self.shape[dim])

    def amax(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self._reduce(_core.largest, dim, keepdim)

    def amin(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return -(-self).amax(dim, keepdim)

    def norm(self, *, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return self.square().sum(dim, keepdim).clamp(min=1e-24).sqrt()

    def logsumexp(self, dim: int, keepdim: bool = False) -> Tensor:
        return self._reduce(lambda x, axis: x._along_rows(_core.log_sum_exp, axis), dim, keepdim)

    def softmax(self, dim: int = -1) -> Tensor:
        return self._along_rows(_core.softmax, dim)

    def log_softmax(self, dim: int = -1) -> Tensor:
        return self - self.logsumexp(dim, keepdim=True)

    def cumsum(self, dim: int) -> Tensor:
        return _core.cumulative_sum(self._matrix(), self._axis(dim)).reshape(self.shape)

    def topk_mask(self, k: int, dim: int = -1) -> Tensor:
        """1 at the k highest values. Ties go to the lower index."""
        return _core.top_k_mask(self, k, self._axis(dim))

    def sort(self, *, descending: bool = False) -> Sorted:
        """Sorts each row."""
        values, order = _core.sort(self if descending else -self)
        return Sorted(values if descending else -values, order)

    # These rearrange.

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        extents = [n for part in shape for n in (part if isinstance(part, Sequence) else [part])]
        known = max(1, -math.prod(extents))
        return _core.reshape(self, [self.numel() // known if n == -1 else n for n in extents])

    view = reshape

    def unsqueeze(self, dim: int) -> Tensor:
        shape = list(self.shape)
        shape.insert(dim % (len(shape) + 1), 1)
        return self.reshape(shape)

    def chunk(self, chunks: int, dim: int = 0) -> list[Tensor]:
        size, before = -(-self.shape[dim] // chunks), (slice(None),) * (dim % self.ndim)
        return [self[*before, first : first + size] for first in range(0, self.shape[dim], size)]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: int | slice | None | tuple[int | slice | None, ...]) -> Tensor:
        parts = list(index) if isinstance(index, tuple) else [index]
        parts += [slice(None)] * (self.ndim - sum(part is not None for part in parts))
        result, shape, dim = self._matrix(), [], 0
        for part in parts:
            if part is None:
                shape.append(1)
                continue
            if not isinstance(part, int | slice):
                raise TypeError("an index is a number, a slice or None; multiply by a mask instead")
            cut = (_core.slice_rows, _core.slice_columns)[self._axis(dim)]
            taken = range(self.shape[dim])[part]
            if isinstance(taken, int):
                result = cut(result, taken, 1)
            elif taken.step == 1:
                shape.append(len(taken))
                if len(taken) < self.shape[dim]:
                    result = cut(result, taken.start, len(taken))
            else:
                raise IndexError("a slice's step must be 1")
            dim += 1
        return result.reshape(shape)


class _Transposed(Tensor):
    def __init__(self, matrix: Tensor) -> None:
        self._original = matrix

    # Any op but a matmul needs the values in their new places.
    @cached_property
    def _held(self) -> _core.HeldTensor:  # type: ignore[override]
        columns, rows = self.shape
        if columns <= rows:
            parts = [self._original[:, i].unsqueeze(0) for i in range(columns)]
            return _core.concatenate(parts, 0)._held
        return _core.concatenate([row.unsqueeze(1) for row in self._original], 1)._held

    @property
    def shape(self) -> tuple[int, ...]:
        return self._original.shape[::-1]

    @property
    def T(self) -> Tensor:
        return self._original

    def _operand(self) -> tuple[Tensor, bool]:
        return self._original, True


class Stored(Tensor):
    """A parameter or state of a router, which its updates may write."""

    def copy_(self, values: Tensor | float) -> Tensor:
        given = as_tensor(values)
        if given.numel() != self.numel():
            given = _core.full(self.shape, 0) + given
        _core.assign(self, given.reshape(self.shape))
        return self

    def __iadd__(self, other: Tensor | float) -> Tensor:
        return self.copy_(self + other)

    def __isub__(self, other: Tensor | float) -> Tensor:
        return self.copy_(self - other)

    def __imul__(self, other: Tensor | float) -> Tensor:
        return self.copy_(self * other)

    def __itruediv__(self, other: Tensor | float) -> Tensor:
        return self.copy_(self / other)


@dataclass(frozen=True)
class Sorted:
    values: Tensor
    _order: _core.Order

    def unsort(self, values: Tensor) -> Tensor:
        """Takes a tensor that is laid out as the sorted values back to the original order."""
        return _core.unsort(self._order, values)
