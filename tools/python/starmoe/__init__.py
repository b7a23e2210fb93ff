"""Trains Mixture-of-Experts transformers and studies their routers."""

from starmoe import _core, callbacks, init
from starmoe._commands import command
from starmoe._core import Experts, Routing, Selection, Setup, Tokens, Totals
from starmoe._display import Report, report
from starmoe._errors import Error, InputError
from starmoe._functions import (
    arange,
    cat,
    cosines,
    counts_above_levels,
    cutoff_for,
    eye,
    full,
    hebbian_sums,
    lerp,
    linear,
    normalize,
    ones,
    sum_over_ranks,
    tensor,
    where,
    zeros,
)
from starmoe._model import LayerRoutes, Model, Output, Routes, load
from starmoe._router import Router, Scope, TopKRouter, option, register_router, selftest
from starmoe._run import Run, train
from starmoe._study import Study, study
from starmoe._tensor import Sorted, Tensor

__version__ = _core.version()

__all__ = [
    "Error", "Experts", "InputError", "LayerRoutes", "Model", "Output", "Report", "Router",
    "Routes", "Routing", "Run", "Scope", "Selection", "Setup", "Sorted", "Study", "Tensor",
    "Tokens", "TopKRouter", "Totals", "arange", "callbacks", "cat", "command", "cosines",
    "counts_above_levels", "cutoff_for", "eye", "full", "hebbian_sums", "init", "lerp", "linear",
    "load", "normalize", "ones", "option", "register_router", "report", "selftest", "study",
    "sum_over_ranks", "tensor", "train", "where", "zeros",
]  # fmt: skip
