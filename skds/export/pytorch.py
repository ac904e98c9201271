"""Batches as PyTorch tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skds.arguments import optional_module
from skds.columns.convert import refuse_mask
from skds.columns.ragged import Ragged
from skds.export.layout import Layout, nested
from skds.export.values import is_numeric, native
from skds.keys import Key


class TorchBatches:
    """Each loop gives the next epoch of a loader, as tensors."""

    def __init__(self, loader: Any, layout: Layout, device: Any, floats: Any) -> None:
        self._torch = optional_module("torch", "torch")
        self._loader, self._layout, self._device = loader, layout, device
        self._floats = self._torch.get_default_dtype() if floats is True else floats or None

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        structures: dict[tuple[Key, ...], Any] = {}
        for batch in self._loader:
            keys = tuple(batch)
            if keys not in structures:
                structures[keys] = self._layout.structure(keys)
            yield nested(lambda key: self._tensor(key, batch[key]), structures[keys])  # noqa: B023

    def _tensor(self, key: Key, values: Any) -> Any:
        if isinstance(values, np.ma.MaskedArray):
            refuse_mask(key, values)
        if is_numeric(values):
            tensor = self._torch.from_numpy(np.require(native(values), requirements=["C", "W"]))
            dtype = self._floats if tensor.is_floating_point() else None
            return tensor.to(device=self._device, dtype=dtype)
        if isinstance(values, np.ndarray) and values.dtype.kind in "STU":
            return values.tolist()
        if isinstance(values, list | np.ndarray | Ragged):
            return [self._tensor(key, item) for item in values]
        return values
