"""The first values of a router's tensors. They depend on the seed and the tensor's name alone."""

from starmoe._core import Initializer


def constant(value: float) -> Initializer:
    return Initializer.constant(value)


def normal(std: float) -> Initializer:
    return Initializer.normal(std)


def unit_rows() -> Initializer:
    """Each row is a random direction."""
    return Initializer.unit_rows()


def orthonormal_rows() -> Initializer:
    return Initializer.orthonormal_rows()
