"""starmoe's random draws for tokens, replayed in NumPy."""

from dataclasses import replace

import numpy as np
import torch
import xxhash

_WORD = 0xFFFFFFFF
_MOST_POSITIONS = 1 << 20


def _philox(key, index):
    """The first two words of Philox 4x32-10 for the counters (index, 0)."""
    c0, c1, c2, c3 = index & _WORD, index >> 32, np.zeros_like(index), np.zeros_like(index)
    k0, k1 = key & _WORD, key >> 32
    for _ in range(10):
        p0, p2 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p2 >> 32) ^ c1 ^ k0, p2 & _WORD, (p0 >> 32) ^ c3 ^ k1, p0 & _WORD
        k0, k1 = (k0 + 0x9E3779B9) & _WORD, (k1 + 0xBB67AE85) & _WORD
    return c0, c1


def bits(name, seed, index):
    """A stream's 64-bit draws at these places."""
    key = xxhash.xxh3_64_intdigest(name.encode(), seed)
    low, high = _philox(key, np.atleast_1d(index).astype(np.uint64))
    return low | high << 32


def _units(name, tokens, cols):
    """Two independent U(0, 1), each [T, cols]."""
    sequences, length = tokens.ids.shape
    samples = tokens.first_sample + np.arange(sequences)
    places = (samples[:, None] * _MOST_POSITIONS + np.arange(length)).reshape(-1, 1)
    index = (places * cols + np.arange(cols)).astype(np.uint64)
    key = xxhash.xxh3_64_intdigest(f"router/{tokens.layer}/{name}".encode(), tokens.seed)
    return [torch.from_numpy(((word & 0x7FFFFF) + 0.5) / 2**23) for word in _philox(key, index)]


def uniform(name, tokens, cols):
    return _units(name, tokens, cols)[0]


def uniform_for_step(name, tokens, rows, cols):
    """These are the draws of a sample that is numbered as the step is."""
    return uniform(name, replace(tokens, ids=np.empty((1, rows)), first_sample=tokens.step), cols)


def normal(name, tokens, cols):
    """Draws normal values by Box and Muller's transform."""
    radius, angle = _units(name, tokens, cols)
    return (-2 * radius.log()).sqrt() * (2 * torch.pi * angle).cos()
