"""A LLaMA-MoE in PyTorch, written from the formulas: starmoe's peer in speed.

It has the linear and STAR routers. tests/parity/oracle puts the others into the same Llama.
Tensors have the names and shapes that they have in starmoe's checkpoints.
T is tokens, D the width, E the number of experts and w their width.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from recipe import Model, Moe

_ROUTER_KEYS = {"type", "normalize_weights", "gha_rule", "gha_rate", "gha_iterations"}


def read_weights(checkpoint: Path) -> dict[str, Tensor]:
    return load_file(checkpoint / "model-00000.safetensors")


def _parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


def _norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def _swiglu(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    gate, up = functional.linear(x, gate_up).chunk(2, dim=-1)
    return functional.linear(functional.silu(gate) * up, down)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, dim=-1)
    return torch.cat((a * cos - b * sin, b * cos + a * sin), dim=-1).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.heads = [model.heads, model.kv_heads, model.kv_heads]
        self.qkv = _parameter(sum(self.heads) * model.head_dim, model.width)
        self.out = _parameter(model.width, model.heads * model.head_dim)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        packed = torch.unflatten(functional.linear(x, self.qkv), -1, (sum(self.heads), -1))
        q, k, v = torch.split(packed, self.heads, dim=2)
        y = functional.scaled_dot_product_attention(
            _rotate(q, cos, sin).transpose(1, 2),
            _rotate(k, cos, sin).transpose(1, 2),
            v.transpose(1, 2),
            is_causal=True,
            enable_gqa=self.heads[0] != self.heads[1],
        )
        return functional.linear(y.transpose(1, 2).flatten(2), self.out)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_up = _parameter(2 * hidden, width)
        self.down = _parameter(width, hidden)

    def forward(self, x: Tensor) -> Tensor:
        return _swiglu(x, self.gate_up, self.down)


class LinearRouter(nn.Module):
    def __init__(self, width: int, moe: Moe) -> None:
        super().__init__()
        self.moe = moe
        self.gate = _parameter(moe.experts, width)

    def logits(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.gate)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the chosen experts [T,k], their weights [T,k], the counts [E] and the loss."""
        moe = self.moe
        with torch.autocast(x.device.type, enabled=False):
            logits = self.logits(x)
            probabilities = logits.softmax(dim=-1)
            weights, chosen = probabilities.topk(moe.top_k, dim=-1)
            if moe.router.normalize_weights:
                weights = weights / weights.sum(dim=-1, keepdim=True)
            counts = torch.zeros_like(logits, dtype=torch.long).scatter_(1, chosen, 1).sum(dim=0)
            overlap = (counts / len(x) * probabilities.mean(dim=0)).sum()
            loss = moe.balance_weight * moe.experts / moe.top_k * overlap
            if moe.z_loss_weight:
                loss = loss + moe.z_loss_weight * logits.logsumexp(dim=-1).square().mean()
        return chosen, weights, counts, loss


class StarRouter(LinearRouter):
    """Mixes the linear logits with those of a basis that follows the inputs' principal axes."""

    basis: Tensor

    def __init__(self, width: int, moe: Moe) -> None:
        super().__init__(width, moe)
        self.mix = _parameter(moe.experts, moe.experts)
        self.alpha = _parameter(moe.experts)
        self.register_buffer("basis", torch.empty(moe.experts, width))

    def logits(self, x: Tensor) -> Tensor:
        if self.training:
            for _ in range(self.moe.router.gha_iterations):
                self.basis = self._hebbian_step(x.detach())
        share = self.alpha.sigmoid()
        return share * super().logits(x) + (1 - share) * functional.linear(x, self.mix @ self.basis)

    def _hebbian_step(self, x: Tensor) -> Tensor:
        router = self.moe.router
        y = functional.linear(x, self.basis)
        change = (y.T @ x - (y.T @ y).tril() @ self.basis) / len(x)
        if router.gha_rule == "scale_free":
            change = change / y.square().mean(dim=0)[:, None]
        return functional.normalize(self.basis + router.hebbian_rate * change, dim=1)


class Experts(nn.Module):
    def __init__(self, width: int, moe: Moe) -> None:
        super().__init__()
        self.gate_up = _parameter(moe.experts, 2 * moe.expert_width, width)
        self.down = _parameter(moe.experts, width, moe.expert_width)

    # The split depends on the data. Leaving this loop to Python lets the compiler make one
    # _swiglu for any number of rows. Unbinding gives one gradient, where indexing would give E.
    @torch.compiler.disable(recursive=False)  # type: ignore[no-untyped-call, untyped-decorator]
    def forward(self, rows: Tensor, counts: Tensor) -> Tensor:
        inputs = torch.split(rows, counts.tolist())
        groups = zip(inputs, self.gate_up.unbind(), self.down.unbind(), strict=True)
        return torch.cat([_swiglu(*group) for group in groups])


class GroupedExperts(Experts):
    """Multiplies in bf16, with the offsets left on the device. Autocast skips grouped_mm."""

    def forward(self, rows: Tensor, counts: Tensor) -> Tensor:
        ends = counts.cumsum(0, dtype=torch.int32)
        gate, up = torch._grouped_mm(rows.bfloat16(), self.gate_up.bfloat16().mT, ends).chunk(2, -1)
        return torch._grouped_mm(functional.silu(gate) * up, self.down.bfloat16().mT, ends)


class MixtureOfExperts(nn.Module):
    def __init__(self, width: int, moe: Moe, grouped: bool) -> None:
        super().__init__()
        plain = moe.balance_type == "switch" and not moe.capacity_factor
        if not (plain and moe.router.recipe().keys() <= _ROUTER_KEYS):
            raise ValueError(f"the peer lacks an option of {moe.recipe()}")
        self.router = {"linear": LinearRouter, "star": StarRouter}[moe.router.type](width, moe)
        self.experts = (GroupedExperts if grouped else Experts)(width, moe)
        self.shared = FeedForward(width, moe.shared_width) if moe.shared_width else None

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        chosen, weights, counts, loss = self.router(x)
        pairs = chosen.flatten().argsort(stable=True)
        tokens = pairs // chosen.shape[1]
        rows = self.experts(x.index_select(0, tokens), counts)
        y = torch.zeros_like(x).index_add_(0, tokens, rows * weights.flatten()[pairs, None])
        return (y if self.shared is None else y + self.shared(x)), loss


class Block(nn.Module):
    def __init__(self, model: Model, index: int, mixture: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.eps = model.norm_eps
        self.attention_norm = _parameter(model.width)
        self.attention = Attention(model)
        self.ffn_norm = _parameter(model.width)
        self.sparse = model.moe.layers is None or index in model.moe.layers
        if self.sparse:
            self.moe = mixture(index)
        else:
            self.ffn = FeedForward(model.width, model.ffn_width)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        x = x + self.attention(_norm(x, self.attention_norm, self.eps), cos, sin)
        normed = _norm(x, self.ffn_norm, self.eps).flatten(0, 1)
        y, loss = self.moe(normed) if self.sparse else (self.ffn(normed), x.new_zeros(()))
        return x + y.view_as(x), loss


class Llama(nn.Module):
    """`mixture(layer)` makes a module that maps x [T,D] to y [T,D] and an auxiliary loss."""

    def __init__(self, model: Model, mixture: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.model = model
        self.embedding = _parameter(model.vocab_size, model.width)
        self.layers = nn.ModuleList(Block(model, index, mixture) for index in range(model.layers))
        self.norm = _parameter(model.width)
        if not model.tie_embeddings:
            self.head = _parameter(model.vocab_size, model.width)

    def forward(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The mean cross-entropy and the routers' loss, for samples [batch, seq_len + 1]."""
        x = functional.embedding(samples[:, :-1], self.embedding)
        cos, sin = self._rotations(x)
        router_loss = x.new_zeros(())
        for layer in self.layers:
            x, loss = layer(x, cos, sin)
            router_loss = router_loss + loss
        return self._cross_entropy(x, samples[:, 1:]), router_loss

    def _rotations(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Cosines and sines [seq_len, 1, head_dim / 2]."""
        dimensions = torch.arange(0, self.model.head_dim, 2, device=x.device, dtype=torch.float64)
        frequencies = self.model.rope_theta ** (-dimensions / self.model.head_dim)
        angles = torch.arange(x.shape[1], device=x.device)[:, None, None] * frequencies
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)

    def _cross_entropy(self, x: Tensor, targets: Tensor) -> Tensor:
        head = self.embedding if self.model.tie_embeddings else self.head
        logits = functional.linear(_norm(x, self.norm, self.model.norm_eps), head)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class LlamaMoe(Llama):
    def __init__(self, model: Model, checkpoint: Path, grouped: bool = False) -> None:
        super().__init__(model, lambda _: MixtureOfExperts(model.width, model.moe, grouped))
        self.load_state_dict(read_weights(checkpoint))
