"""Each op has PyTorch's values and shapes under the same expression."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import starmoe

_SAME = """
a + v; 2 - a / (c * c + 1); -a * b.T; 3 / a.exp(); a**2; a**3; a**6
(a * a)**0.5; (a * a)**1.5; a**-2
a @ b; a.T @ a; a @ a.T; b.T @ a.T; a @ v; v @ b; v @ v; a.T + 0; b.T + 0; a.T.T
a > v; a < 0; a >= a; a <= v; a == a.amax(1, keepdim=True); a != c
(a > 0) & (v > 0); (a > 0) | (c > 0)
a.tanh(); a.sigmoid(); a.relu(); a.abs().log(); a.sign(); a.square().sqrt(); a.tril()
a.clamp(-0.5, 0.25); a.clamp(max=0); a.masked_fill(a < 0, -np.inf).softmax(1)[0]
a.sum(); a.sum(0); a.sum(-1, keepdim=True); v.sum(0); a.mean(); a.mean(1); a.amax(0); a.amin(1)
a.norm(); a.norm(dim=1); a.logsumexp(0); a.logsumexp(1, keepdim=True); v.logsumexp(0)
a.softmax(0); a.softmax(-1); v.softmax(0); a.log_softmax(1); a.cumsum(0); a.cumsum(1); v.cumsum(0)
a.sort().values; a.sort(descending=True).values; a.reshape(-1, 3); a.view((15,)); v.unsqueeze(1)
a[1]; a[-1, 2]; a[:, 1]; a[1:, :-1]; a[:, None, 0]; v[:, None]; v[None]
v[2]; v[1:4]; a.chunk(2, 1)[1]
m.cat([a, c], 1); m.cat([a, b.T]); m.cat([v, v]); m.where(a > 0, a, c); m.lerp(a, c, v); m.eye(3)
m.arange(4); m.ones((2, 3)); m.zeros(2); m.full((2,), 1.5)
"""
_CASES = [(text, text) for text in _SAME.replace("\n", "; ").split("; ") if text] + [
    ("a.gelu()", "f.gelu(a)"),
    ("a.logsigmoid()", "f.logsigmoid(a)"),
    ("a.softplus()", "f.softplus(a)"),
    ("a.ndtr()", "m.special.ndtr(a)"),
    ("m.normalize(a)", "f.normalize(a)"),
    ("m.linear(a, a, c[:, 0])", "f.linear(a, a, c[:, 0])"),
    ("m.cosines(a, b.T)", "f.cosine_similarity(a[:, None], b.T, dim=-1)"),
    ("m.hebbian_sums(a, b.T)", "(a @ b).T @ a"),
    ("a.topk_mask(2)", "a >= a.topk(2).values[:, -1:]"),
    ("a.topk_mask(1, dim=0)", "a == a.amax(0)"),
    ("a.sort().unsort(a.sort().values)", "a"),
]


@pytest.mark.parametrize(("ours", "theirs"), _CASES)
def test_an_op(ours, theirs):
    draw = np.random.default_rng(0)
    shapes = {"a": (3, 5), "b": (5, 3), "c": (3, 1), "v": (5,)}
    values = {name: draw.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    actual = eval(
        ours, {"m": starmoe, "np": np} | {n: starmoe.tensor(x) for n, x in values.items()}
    )
    known = {n: torch.tensor(x) for n, x in values.items()}
    expected = eval(theirs, {"m": torch, "np": np, "f": functional} | known).float()
    assert actual.shape == expected.shape
    torch.testing.assert_close(torch.from_dlpack(actual), expected)


@pytest.mark.parametrize(
    "mistake",
    ["a @ a", "a + a.T", "a.reshape(4, -1)", "a.sum(2)", "a[5]", "a[::2]", "a[a > 0]",
     "a.topk_mask(9)", "a[0].copy_(0)", "np.exp(a)", "m.zeros((-1, 2))", "m.zeros((10**9, 10**9))",
     "a + None", "m.zeros((0, 3)).amax(0)", "m.zeros((2, 2, 2)).exp()",
     "m.cat([a, a.T])", "m.cutoff_for(a, 1)"],
)  # fmt: skip
def test_a_mistake_is_an_exception(mistake):
    with pytest.raises((starmoe.Error, TypeError, IndexError)):
        eval(mistake, {"m": starmoe, "np": np, "a": starmoe.ones((3, 5))})


def test_infinities_and_nans_stay_in_their_places():
    values = np.array([[-np.inf, 0, 1], [np.nan, 2, np.inf]], np.float32)
    x = starmoe.tensor(values)
    np.testing.assert_array_equal(x.T.numpy(), values.T)
    np.testing.assert_array_equal(starmoe.tensor(values.T).T.numpy(), values)
    for ours, theirs in ((x == 2, values == 2), (x >= 1, values >= 1), (x != 0, values != 0)):
        np.testing.assert_array_equal(ours.numpy(), theirs)
    assert x[0].masked_fill(x[0] < 0, 7).tolist() == [7, 0, 1]
