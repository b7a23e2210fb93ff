"""Routers that are written in Python. T counts tokens, D is the width and E counts experts."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeVar, cast

from starmoe import _commands, _core
from starmoe._core import Experts, Initializer, Routing, Selection, Setup, Tokens, Totals
from starmoe._tensor import Stored, Tensor

Sums = dict[str, Tensor]
_Value = TypeVar("_Value", bool, int, float, str)


@dataclass(frozen=True)
class _Option:
    default: bool | int | float | str
    help: str


def option(default: _Value, help: str = "") -> _Value:
    """As an attribute of a router's class, this is a key under model.moe.router.

    The default gives the key's type, so write 1.0 for a number that need not be whole.
    """
    if not isinstance(default, bool | int | float | str):
        raise TypeError("an option's default is a bool, an int, a float or a str")
    return cast(_Value, _Option(default, help))


@dataclass(frozen=True)
class Scope:
    """Declares a router's tensors. Their values come only after build has returned."""

    _held: _core.HeldScope
    _is_shared: bool = False

    def parameter(self, name: str, shape: Sequence[int], init: Initializer) -> Tensor:
        """A tensor that the optimizer trains."""
        return Stored(_core.declare(self._held, name, shape, init, False, self._is_shared)._held)

    def state(self, name: str, shape: Sequence[int], init: Initializer) -> Tensor:
        """A tensor that is checkpointed, and that only the router's updates write."""
        return Stored(_core.declare(self._held, name, shape, init, True, self._is_shared)._held)

    def for_all_layers(self) -> "Scope":
        """Every layer that declares a name in this scope gets the same tensor."""
        return replace(self, _is_shared=True)


class Router:
    """Decides which experts a token visits. A subclass writes build, score, select and weigh.

    Only the updates, start_from, adapt and calibrate may change anything, since the other methods
    can be called again on the same tokens. Gradients need no code.
    """

    is_causal: ClassVar[bool] = True  # In evaluation, a route ignores later tokens.
    depends_on_ranks: ClassVar[bool] = False  # In training, it depends on the rank's other tokens.
    has_cutoffs: ClassVar[bool] = False  # Pruning and merging must call calibrate.
    reads_bf16: ClassVar[bool] = False  # tokens.x is used only in x @ w.T and hebbian_sums.
    updates_before_routing: ClassVar[int] = 0  # How often update_before_routing runs each time.
    free_experts: ClassVar[tuple[int, int]] = (0, 0)  # Identity and zero experts, beyond E.

    setup: Setup
    _held: _core.HeldRouter

    def __setattr__(self, name: str, value: object) -> None:
        stored = self.__dict__.get(name)
        if isinstance(stored, Stored) and value is not stored:
            raise AttributeError(f"this would lose the stored tensor; write self.{name}.copy_(...)")
        super().__setattr__(name, value)

    @property
    def offered(self) -> Tensor | None:
        """[E]: 0 for an expert that is left out, else 1; None if none is."""
        return self._held.offered()

    def embed(self, table: Tensor, tokens: Tokens) -> Tensor:
        """[T,n]: each token's row of table[vocab_size, n]."""
        return _core.embed(tokens, table, self.setup.vocab_size)

    def build(self, setup: Setup, scope: Scope) -> None:
        """Declares the tensors."""

    def weights_per_token(self, width: int, experts: int) -> int:
        """The weights that multiply a token, for counting FLOPs. It sees only the options."""
        return width * experts

    def input(self, tokens: Tokens) -> Tensor:
        """Returns what the other methods see as tokens.x."""
        return tokens.x

    def carry(self, tokens: Tokens) -> Tensor | None:
        """Returns a [T,n] tensor for the next layer. Here tokens.carried is the last layer's, or
        None; the methods below see this one's."""
        return None

    def score(self, tokens: Tokens) -> Tensor:
        """Returns [T,E] scores."""
        raise NotImplementedError

    def select(self, scores: Tensor, tokens: Tokens) -> Selection | Tensor:
        """Returns a [T,E] mask. A Selection also bounds its ones, which saves memory."""
        raise NotImplementedError

    def weigh(self, scores: Tensor, selection: Selection) -> Tensor:
        """Returns [T,E] weights, of which the selected ones are read."""
        raise NotImplementedError

    def loss(self, routing: Routing, so_far: Totals) -> Tensor | None:
        """Returns a weighted scalar for the objective. so_far totals observe over the step."""
        return None

    def expert_loss(self, routing: Routing, experts: Experts) -> Tensor | None:
        """Returns a further loss, for which the experts have run."""
        return None

    def hindsight_loss(self, routing: Routing, slopes: Tensor) -> Tensor | None:
        """Returns a loss in backward. slopes[T,E] is the objective's derivative by each weight."""
        return None

    def observe_first_inputs(self, tokens: Tokens) -> Sums:
        """Returns sums over a run's very first micro-batch, for update_from_first_inputs."""
        return {}

    def update_from_first_inputs(self, totals: Totals) -> None:
        pass

    def observe_inputs(self, tokens: Tokens) -> Sums:
        """Returns sums over a micro-batch, for update_before_routing and adapt."""
        return {}

    def update_before_routing(self, totals: Totals) -> None:
        pass

    def observe(self, routing: Routing) -> Sums:
        """Returns sums over a routed micro-batch. They are added over the step and the ranks."""
        return {}

    def update_after_step(self, layer: Totals, model: Totals) -> None:
        """Gets the totals of observe, for this layer and for all."""

    def adapted_state(self) -> list[Tensor]:
        """Returns the tensors that adapt may write, in test-time adaptation."""
        return []

    def adapt(self, totals: Totals, rate: float) -> None:
        pass

    def calibrate(self, totals: Totals) -> None:
        """Sets cut-offs anew after pruning or merging, from the totals of observe."""

    def measure(self, routing: Routing) -> Sums:
        """Returns sums for report, on logged steps alone."""
        return {}

    def report(self, totals: Totals) -> Mapping[str, float | Sequence[float]]:
        """Returns metrics, which are logged as router/LAYER/NAME."""
        return {}

    def expert_distribution(self, scores: Tensor) -> Tensor:
        """Returns each token's distribution over the experts, for the logged margin and entropy."""
        return scores.softmax(-1)

    def linear_gate(self) -> Tensor | None:
        """Returns G[E,D] if the scores are x @ G.T. That allows export."""
        return None

    def start_from(self, gate: Tensor) -> None:
        """Takes over the linear gate of the router that this one replaces."""


class TopKRouter(Router):
    """Sends a token to the k experts with its highest logits. A subclass writes build and logits.

    It gets the top-k options and the balance losses. An override of a method below calls super().
    """

    def logits(self, x: Tensor) -> Tensor:
        """[T,D] -> [T,E]"""
        raise NotImplementedError

    def input(self, tokens: Tokens) -> Tensor:
        return self._held.input(tokens)

    def score(self, tokens: Tokens) -> Tensor:
        return self._held.score(tokens)

    def select(self, scores: Tensor, tokens: Tokens) -> Selection | Tensor:
        return self._held.select(scores, tokens)

    def weigh(self, scores: Tensor, selection: Selection) -> Tensor:
        return self._held.weigh(scores, selection)

    def loss(self, routing: Routing, so_far: Totals) -> Tensor | None:
        return self._held.loss(routing, so_far)

    def expert_loss(self, routing: Routing, experts: Experts) -> Tensor | None:
        return self._held.expert_loss(routing, experts)

    def observe(self, routing: Routing) -> Sums:
        return self._held.observe(routing)

    def update_after_step(self, layer: Totals, model: Totals) -> None:
        self._held.update_after_step(layer, model)


@dataclass(frozen=True)
class _Factory:
    kind: type[Router]

    def _with(self, options: Mapping[str, object]) -> Router:
        router = self.kind()
        vars(router).update(options)
        return router

    def weights_per_token(self, options: Mapping[str, object], width: int, experts: int) -> int:
        return int(self._with(options).weights_per_token(width, experts))

    def __call__(
        self,
        held: _core.HeldRouter,
        options: Mapping[str, object],
        setup: Setup,
        scope: _core.HeldScope,
    ) -> Router:
        router = self._with({**options, "_held": held, "setup": setup})
        router.build(setup, Scope(scope))
        return router


def _register(name: str, kind: type[Router], defined_in: str) -> None:
    base = TopKRouter if issubclass(kind, TopKRouter) else Router
    own = {
        key: value
        for key, value in inspect.getmembers(kind)
        if value is not getattr(base, key, None)
    }
    needed = ("logits",) if base is TopKRouter else ("score", "select", "weigh")
    if missing := [method for method in needed if method not in own]:
        raise TypeError(f"{kind.__name__} must define {' and '.join(missing)}")
    if "update_before_routing" in own and kind.updates_before_routing < 1:
        raise TypeError(f"{kind.__name__} has update_before_routing, so set updates_before_routing")
    if base is TopKRouter and "expert_distribution" in own:
        raise TypeError("a TopKRouter's expert_distribution follows its option `score`")
    flags = ("is_causal", "depends_on_ranks", "has_cutoffs", "reads_bf16")
    traits = {
        "defined_in": defined_in,
        "methods": [key for key, value in own.items() if callable(value)],
        "options": [(k, v.default, v.help) for k, v in own.items() if isinstance(v, _Option)],
        "updates_before_routing": kind.updates_before_routing,
        "free_experts": kind.free_experts,
    } | {flag: bool(getattr(kind, flag)) for flag in flags}
    _core.add_router(name, base is TopKRouter, _Factory(kind), traits)
    _commands.registrations[name] = partial(_register, name, kind, defined_in)


_Kind = TypeVar("_Kind", bound=type[Router])


def register_router(name: str) -> Callable[[_Kind], _Kind]:
    """A class decorator, after which recipes can give `name` as model.moe.router.type."""
    if not isinstance(name, str):
        raise TypeError('register_router needs a name, as in @register_router("mine")')
    caller = inspect.stack(0)[1].frame.f_globals

    def decorate(kind: _Kind) -> _Kind:
        if not issubclass(kind, Router):
            raise TypeError(f"{kind.__name__} must derive from starmoe.Router")
        # Jupyter names a notebook in __session__.
        file = caller.get("__file__") or caller.get("__session__")
        place = os.path.abspath(file) if file else f"a notebook or session, as {kind.__name__}"
        _register(name, kind, place)
        return kind

    return decorate


def selftest(
    router: str, overrides: _commands.Keys | None = None, **options: Any
) -> dict[str, Any]:
    """Checks a router's contract, as `starmoe selftest --router` does."""
    return _commands.command(
        "selftest", *_commands.as_overrides(overrides), router=router, **options
    )
