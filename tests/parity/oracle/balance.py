"""The balance losses. p [T,E] sums to 1 for each token; `chosen` [T,E] has k ones for each."""

import torch


def switch(chosen, p, k):
    """(E/k) Σ f·P. Leading dimensions are separate groups of tokens, which are averaged."""
    f = chosen.double().mean(dim=-2)
    return p.shape[-1] / k * (f * p.mean(dim=-2)).sum(dim=-1).mean()


def _squared_cv(values):
    return values.var(correction=1) / (values.mean() ** 2 + 1e-10)


def load_importance(clean_p, noisy_logits, k, deviation):
    threshold = noisy_logits.topk(k).values[:, -1:]
    load = torch.special.ndtr((clean_p - threshold) / deviation)
    return (_squared_cv(clean_p.sum(dim=0)) + _squared_cv(load.sum(dim=0))) / 2
