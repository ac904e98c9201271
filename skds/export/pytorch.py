"""Batches as PyTorch tensors."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from skds.arguments import optional_module
from skds.columns.base import Block, is_scipy
from skds.columns.checks import refuse_mask
from skds.columns.ragged import Ragged
from skds.engine.cursor import Cursor
from skds.engine.pipeline import Batch
from skds.export.layout import Layout, Nest, Nesting, nested
from skds.export.values import is_numeric, native
from skds.keys import Key
from skds.skdict import Value
from skds.values import Array, is_extension

if TYPE_CHECKING:
    import torch


class _Loader(Iterable[Batch], Sized, Protocol):
    def state_dict(self) -> dict[str, Value]: ...

    def load_state_dict(self, state: Mapping[str, Value]) -> None: ...


class TorchBatches:
    """Each loop gives the next epoch of a loader, as tensors."""

    def __init__(
        self, loader: _Loader, cursor: Cursor, layout: Layout, convert: "TensorConverter"
    ) -> None:
        self._loader, self._layout, self._convert = loader, layout, convert
        self.skds_feed = cursor.feed, layout  # for `profile`
        # Lightning loads no state at an epoch's end, but tells each loader's sampler the epoch.
        first = cursor.feed.options.initial_epoch
        self.sampler = SimpleNamespace(set_epoch=lambda epoch: cursor.seek_epoch(first + epoch))
        self.batch_sampler = None  # which it reads from whatever has a sampler

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Nest]:
        nestings: dict[tuple[Key, ...], Nesting] = {}
        for batch in self._loader:
            keys = tuple(batch)
            if keys not in nestings:
                nestings[keys] = self._layout.nesting(keys)
            values = nestings[keys].completed(dict(batch.items()))
            yield nested(partial(self._entry, values), nestings[keys].structure)

    def _entry(self, batch: Batch, key: Key) -> Nest:
        return self._convert(key, batch[key])

    def state_dict(self) -> dict[str, Value]:
        """Return the loader's position, as `Loader.state_dict` does."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Value]) -> None:
        """Move the loader to a saved position, as `Loader.load_state_dict` does."""
        self._loader.load_state_dict(state)


class TensorConverter:
    """Turns the entries of batches into tensors on one device."""

    def __init__(self, device: "str | torch.device | None", floats: "torch.dtype | bool") -> None:
        self._torch, self._device = optional_module("torch", "torch"), device
        self._floats = self._torch.get_default_dtype() if floats is True else floats or None
        is_cuda = device is not None and self._torch.device(device).type == "cuda"
        self._copies = self._torch.cuda.Stream(device) if is_cuda else None

    def __call__(self, key: Key, values: Block) -> Nest:
        if isinstance(values, np.ma.MaskedArray):
            refuse_mask(key, values)
        if is_numeric(values):
            tensor = self._tensor(native(values))
            dtype = self._floats if tensor.is_floating_point() else None
            return self._moved(tensor.to(dtype=dtype))
        if is_scipy(values):
            rows = values.tocoo()
            places = self(key, np.array([rows.row, rows.col], np.int64))
            items = self(key, rows.data)
            return self._torch.sparse_coo_tensor(places, items, rows.shape, check_invariants=False)
        if isinstance(values, np.ndarray) and values.dtype.kind in "STU":
            return values.tolist()
        if isinstance(values, list | np.ndarray | Ragged):
            return [self(key, item) for item in values]
        return values

    def _moved(self, tensor: "torch.Tensor") -> "torch.Tensor":
        """To a GPU, the copy runs on a stream of its own, beside the work that is queued there."""
        if self._copies is None:
            return tensor.to(self._device)
        with self._torch.cuda.stream(self._copies):
            moved = tensor.pin_memory().to(self._device, non_blocking=True)
        working = self._torch.cuda.current_stream(self._device)
        working.wait_stream(self._copies)
        moved.record_stream(working)
        return moved

    def _tensor(self, values: Array) -> "torch.Tensor":
        # A reversed axis of length 1 counts as contiguous to numpy, but not to torch.
        if not (values.flags.carray and min(values.strides, default=0) >= 0):
            values = values.copy()
        if is_extension(values.dtype):
            return self._torch.from_numpy(values.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_numpy(values)
