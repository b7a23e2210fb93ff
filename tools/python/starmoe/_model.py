"""A trained model. B counts inputs, L is the longest one's length, and E counts experts."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from starmoe import _core
from starmoe._commands import Keys, StrPath, as_overrides, registrations, result_of
from starmoe._display import framed
from starmoe._errors import InputError
from starmoe._guards import PinnedFiles, Turn

Data = StrPath | Sequence[StrPath]


@dataclass(frozen=True)
class LayerRoutes:
    experts: NDArray[np.int32]  # [B,L,k], best first, with -1 for none.
    weights: NDArray[np.float32]  # [B,L,k]
    scores: NDArray[np.float32]  # [B,L,E]
    inputs: NDArray[np.float32]  # [B,L,width]


@dataclass(frozen=True)
class Output:
    """Past an input's length, tokens and experts are -1, and all else is 0."""

    logits: NDArray[np.float32]  # [B,L,vocabulary], or [B,labels].
    routes: dict[int, LayerRoutes]  # By layer.
    tokens: NDArray[np.int32]  # [B,L]
    lengths: NDArray[np.int64]  # [B]


class Routes(dict[str, Any]):
    """What `starmoe routes --json` prints. A notebook shows it in colour."""

    def _repr_html_(self) -> str:
        page = _core.routes_page(json.dumps(self), f"Routes of {self['model']}")
        return framed(page, min(700, 250 + 125 * len(self["layers"])))


def _as_array(values: Any) -> NDArray[Any]:
    """Also takes a PyTorch tensor that has a gradient, or is on a GPU."""
    return np.asarray(values.detach().cpu() if hasattr(values, "cpu") else values)


def _as_integers(values: Any, what: str) -> NDArray[np.int64]:
    array = _as_array(values)
    if array.size > 0 and (array.dtype.kind not in "iu" or np.abs(array).max() >= 2**31):
        raise InputError(f"{what} must be integers of 32 bits, but are {array.dtype}")
    return array.astype(np.int64)


def _as_photo(photo: Any) -> Path | NDArray[np.uint8]:
    if isinstance(photo, str | os.PathLike):
        return Path(photo)
    pixels = _as_array(photo.convert("RGB") if hasattr(photo, "convert") else photo)
    if pixels.dtype != np.uint8:
        raise InputError(f"an image must be [height, width, 3], of uint8, but is {pixels.dtype}")
    return np.ascontiguousarray(pixels)


class Weights(Mapping[str, NDArray[np.float32]]):
    """Tensors by name. Reading gives a read-only copy, and assigning changes the model."""

    def __init__(self, model: "Model") -> None:
        self._model, self._names = model, model._loaded.names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        if name not in self:
            raise KeyError(name)
        with self._model._turn.lock:
            values = self._model._native.read(name)
        values.flags.writeable = False  # A change in place would seem to work, and do nothing.
        return values

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        if name not in self:
            raise KeyError(name)
        with self._model._turn:
            self._model._native.write(name, np.ascontiguousarray(_as_array(values), np.float32))
            self._model._is_edited = True


class Model:
    """See `load`. The keyword options of the methods are those of the commands."""

    def __init__(self, location: StrPath, overrides: Keys | None, options: Keys) -> None:
        self._overrides, self._options = as_overrides(overrides), dict(options)
        self._routers = dict(registrations)  # A class that is registered later is another router.
        device = as_overrides({key: options[key] for key in ("device", "precision")})
        tokenizer = os.fspath(options["tokenizer"] or "")
        if os.path.exists(tokenizer):
            tokenizer = self._options["tokenizer"] = os.path.abspath(tokenizer)
        self._loaded = _core.LoadedModel(os.fspath(location), self._overrides, device, tokenizer)
        is_local, self._hub_name = os.path.exists(location), location
        self._files = PinnedFiles(self._loaded.folder().absolute()) if is_local else None
        self._read_from = self._loaded.folder()
        self._turn, self._is_edited = Turn(), False

    @property
    def _location(self) -> StrPath:
        return self._files.folder() if self._files else self._hub_name

    @property
    def _native(self) -> _core.LoadedModel:
        with self._turn.lock:
            if self._files and (folder := self._files.folder()) != self._read_from:
                self._loaded.relocate(folder)
                self._read_from = folder
        return self._loaded

    def __repr__(self) -> str:
        return f"<starmoe.Model {self._loaded.description()}>"

    @property
    def weights(self) -> Weights:
        return Weights(self)

    @property
    def labels(self) -> list[str]:
        """What a classifier's logits stand for."""
        return self._loaded.labels()

    def encode(self, text: str) -> list[int]:
        with self._turn.lock:
            return self._native.encode(text)

    def decode(self, ids: ArrayLike) -> str:
        with self._turn.lock:
            return self._native.decode(_as_integers(ids, "ids").reshape(-1).tolist())

    def run(
        self,
        inputs: Any,
        routes: Mapping[int, LayerRoutes | ArrayLike] | None = None,
        leave_out: int | str | Sequence[int | str] = (),
    ) -> Output:
        """Makes one pass over texts, integer ids [B,L], or images as files or uint8 [H,W,3].

        `routes` forces layers' experts [B,L,k], which the routers still weigh. `leave_out` masks
        experts, as model.moe.leave_out does.
        """
        photos = self._photos(inputs) if self._loaded.reads_images() else []
        sequences = [] if self._loaded.reads_images() else self._sequences(inputs)
        forced = {int(n): self._forced(n, given, sequences) for n, given in (routes or {}).items()}
        left_out = [*map(str, [leave_out] if isinstance(leave_out, int | str) else leave_out)]
        with self._turn:
            result = self._native.run(sequences, photos, forced, left_out)
        lengths = np.array(result["lengths"])
        is_token = np.arange(lengths.max()) < lengths[:, None]

        def padded(rows: NDArray[Any]) -> NDArray[Any]:
            shape = (*is_token.shape, rows.shape[1])
            if is_token.all():
                return rows.reshape(shape)
            whole = np.full(shape, -1 if rows.dtype == np.int32 else 0, rows.dtype)
            whole[is_token] = rows
            return whole

        return Output(
            padded(result["logits"]) if self._loaded.predicts_tokens() else result["logits"],
            {n: LayerRoutes(*map(padded, arrays)) for n, arrays in result["layers"].items()},
            padded(result["tokens"])[..., 0],
            lengths,
        )

    def _sequences(self, inputs: Any) -> list[list[int]]:
        if isinstance(inputs, Mapping | bytes):
            raise InputError("give texts or ids, such as a tokenizer's input_ids without padding")
        rows = [inputs] if isinstance(inputs, str) else list(inputs)
        if rows and not isinstance(rows[0], str) and _as_array(rows[0]).ndim == 0:
            rows = [inputs]
        arrays = [_as_integers(self.encode(r) if isinstance(r, str) else r, "ids") for r in rows]
        if any(row.ndim != 1 for row in arrays):
            raise InputError("ids must be [batch, length]")
        return [row.tolist() for row in arrays]

    @staticmethod
    def _photos(inputs: Any) -> list[Path | NDArray[np.uint8]]:
        is_batch = isinstance(inputs, list | tuple) or getattr(inputs, "ndim", 0) == 4
        return [*map(_as_photo, inputs if is_batch else [inputs])]

    @staticmethod
    def _forced(layer: int, given: Any, sequences: list[list[int]]) -> NDArray[np.int64]:
        """Strips the padding, which images do not have."""
        experts = _as_integers(getattr(given, "experts", given), "routes")
        lengths = np.array([*map(len, sequences)])
        if experts.ndim != 3 or (sequences and experts.shape[:2] != (len(lengths), lengths.max())):
            raise InputError(
                f"routes: layer {layer} must be [batch, length, k], not {experts.shape}"
            )
        rows = experts[np.arange(lengths.max()) < lengths[:, None]] if sequences else experts
        return np.ascontiguousarray(rows.reshape(-1, experts.shape[2]))

    def generate(self, prompt: str = "", **sampling: float) -> str:
        """Continues the prompt. The options are max_tokens, temperature, top_k and seed."""
        if not isinstance(prompt, str):
            raise TypeError("the prompt must be one text")
        with self._turn:
            return self._native.generate(prompt, as_overrides(sampling))

    def routes(self, text: str | None = None, **options: Any) -> Routes:
        """Shows one text's routes, or with `data` each expert's load and contexts."""
        if text is None or set(options) - {"layers"}:
            return Routes(self._command("routes", text=text, **options))
        with self._turn:
            return Routes(json.loads(self._native.routes(text, as_overrides(options))))

    def evaluate(
        self, data: Data, task: str | Sequence[str] = "perplexity", **options: Any
    ) -> dict[str, Any]:
        return self._command("eval", task=task, data=data, **options)

    def probe(self, data: Data, out: StrPath | None = None, **options: Any) -> dict[str, Any]:
        """With `out`, the results and their report are also kept there."""
        with tempfile.TemporaryDirectory() as folder:
            return self._command("probe", data=data, out=out or folder, **options)

    def prune(
        self, data: Data | None = None, *, keep: int, out: StrPath, **options: Any
    ) -> dict[str, Any]:
        """Writes a smaller model, which `load(out)` opens."""
        return self._command("prune", data=data, keep=keep, out=out, **options)

    def merge(self, data: Data, *, keep: int, out: StrPath, **options: Any) -> dict[str, Any]:
        return self._command("merge", data=data, keep=keep, out=out, **options)

    def export(self, out: StrPath, **options: Any) -> dict[str, Any]:
        """Writes a folder that transformers loads."""
        with self._turn, tempfile.TemporaryDirectory() as folder:
            location = self._saved(folder) if self._is_edited or self._overrides else self._location
            options = {"tokenizer": self._options["tokenizer"]} | options
            return result_of(["export", location], options | {"out": out}, self._routers)

    def save(self, out: StrPath) -> None:
        """Writes a checkpoint in fp32, with the overrides and any weights that were assigned."""
        with self._turn:
            self._native.save(Path(out))

    def _saved(self, folder: str) -> Path:
        self._native.save(Path(folder) / "model")
        return Path(folder) / "model"

    def _command(self, name: str, **options: Any) -> dict[str, Any]:
        """The command loads a copy, so this one leaves the device until it is next run."""
        with self._turn, tempfile.TemporaryDirectory() as folder:
            self._native.unload()
            model = [self._saved(folder)] if self._is_edited else [self._location, *self._overrides]
            return result_of([name, *model], self._options | options, self._routers)


def load(
    model: StrPath,
    overrides: Keys | None = None,
    *,
    device: str = "auto",
    precision: str = "auto",
    tokenizer: StrPath | None = None,
) -> Model:
    """Opens a run folder, a checkpoint, a Hugging Face folder or a hub name.

    `overrides` changes keys under `model`, such as {"model.moe.top_k": 1}.
    """
    return Model(
        model, overrides, {"device": device, "precision": precision, "tokenizer": tokenizer}
    )
