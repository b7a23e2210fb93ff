"""Decides which of the selected pairs an expert keeps."""

import math

import torch


def within_capacity(routes, moe, choices):
    """A mask [T,E] of the pairs that are kept."""
    selected = routes.selected
    capacity = math.ceil(moe.capacity_factor * len(selected) * moe.top_k / selected.shape[1])
    match moe.drop_order:
        case "weight":
            return choices.top_among(selected, routes.weights, capacity, dim=0)
        case "position":
            return selected & (selected.cumsum(dim=0) <= capacity)
        case "batch_priority":
            return _by_batch_priority(routes, capacity, choices)


def _by_batch_priority(routes, capacity, choices):
    priority = routes.scores.softmax(dim=-1).amax(dim=-1)
    kept, waiting = torch.zeros_like(routes.selected), routes.selected
    while waiting.any():
        offered = choices.top_among(waiting, routes.weights, 1)  # Each token's next choice.
        for expert, room in enumerate((capacity - kept.sum(dim=0)).tolist()):
            kept[:, expert] |= choices.top_among(offered[:, expert], priority, room)
        waiting = waiting & ~offered
    return kept
