"""The three kinds of set. They differ only in what they do with a lazy result."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from skds.columns.base import Column, VirtualColumn
from skds.columns.convert import as_column, has_rows, in_memory
from skds.columns.lazy import LazyColumn
from skds.columns.mapped import adopt, is_mapped
from skds.columns.ragged import Ragged
from skds.keys import Key
from skds.sets.base import RowSet
from skds.sets.exploring import Exploring
from skds.sets.feeding import Feeding
from skds.sets.files import Files
from skds.sets.preparing import Preparing
from skds.sets.rows import Rows
from skds.storage.scratch import PathLike, as_path, spill, spill_batches


class DSS(Rows, Preparing, Files, Feeding, Exploring):
    """A set of named arrays whose first axis is rows, held in memory.

    Groups may differ in their row counts. No method changes the set that it is called on.

    Parameters
    ----------
    *sources : mapping or iterable of pairs
    **entries
        Arrays, lists, pandas Series, `Ragged` or Awkward arrays, or dictionaries of them.

    Examples
    --------
    >>> data = DSS(sig=dict(x=np.ones((10, 2))), bkg=dict(x=np.zeros((30, 2))))
    >>> data = data.split({"train": 0.8, "valid": 0.2}, over=["sig", "bkg"], rng=0)
    >>> data.fuse("bkg", "sig", label="y")["train"].blen
    32
    """

    def _stored(self, key: Key, value: Any) -> Any:
        return in_memory(value) if isinstance(value, LazyColumn) else value

    def lazy(self) -> "DSSLazy":
        """Return a set over the same arrays whose methods give views and copy no rows.

        Examples
        --------
        >>> DSS(x=np.arange(4)).lazy().shuffle(0)["x"]
        <lazy rows, shape=(4,), dtype=int64>
        """
        return self._like(self, DSSLazy)

    def load(self) -> "DSS":
        """Return a `DSS` with every row in memory.

        Examples
        --------
        >>> DSS(x=np.arange(4)).lazy().shuffle(0).load()["x"]
        array([2, 0, 1, 3])
        """
        return self._like(((key, _loaded(value)) for key, value in self.items()), DSS)

    def to_disk(self, dir: PathLike | None = None) -> "DSSDisk":
        """Return a `DSSDisk`, writing the entries that are not mapped yet to scratch files.

        Parameters
        ----------
        dir : path, optional
            The scratch folder of the result and of all that is derived from it.

        Examples
        --------
        >>> isinstance(DSS(x=np.arange(4)).to_disk("scratch")["x"], np.memmap)
        True
        """
        result = self._like((), DSSDisk)
        if dir is not None:
            result.scratch_dir = as_path(dir)
        result.update(self)
        return result


def _loaded(value: Any) -> Any:
    if isinstance(value, VirtualColumn):
        return in_memory(value)
    return np.array(value) if is_mapped(value) else value


class DSSDisk(DSS):
    """A `DSS` that keeps each array as an ``np.memmap``, and works in bounded chunks.

    Arrays that are assigned or computed go to scratch files, each of which is removed once no
    array uses it.

    Attributes
    ----------
    scratch_dir : path or None
        The folder for scratch files, on the class or on one set. By default, the system's
        temporary folder.

    Examples
    --------
    >>> isinstance(DSSDisk(x=np.arange(4)).shuffle(0)["x"], np.memmap)
    True
    """

    scratch_dir: PathLike | None = None
    _mmap_mode = "r"
    _always_streams = True

    def _stored(self, key: Key, value: Any) -> Any:
        if isinstance(value, np.memmap) and is_mapped(value):
            return adopt(value)
        if not has_rows(value) or (isinstance(value, Ragged) and is_mapped(value.values)):
            return value
        return spill(key, as_column(key, value), self.scratch_dir)

    def _joined(self, batches: Iterator[dict[Key, Column]]) -> Mapping[Key, Column]:
        return spill_batches(batches, self.scratch_dir)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._like(
            (key, spill(key, v, self.scratch_dir) if has_rows(v) else copy.deepcopy(v, memo))
            for key, v in self.items()
        )


class DSSLazy(DSS):
    """A `DSS` whose methods give index views of its sources. `DSS.lazy` makes one.

    Indexing an entry reads those rows. Changes to the source arrays show through.

    Examples
    --------
    >>> views = DSS(x=np.arange(6)).lazy().take([5, 3, 1])
    >>> views["x"][:2]
    array([5, 3])
    """

    _mmap_mode = "r"
    _always_streams = True

    def _stored(self, key: Key, value: Any) -> Any:
        return value

    def _joined(self, batches: Iterator[dict[Key, Column]]) -> Mapping[Key, Column]:
        return self._like((), DSSDisk)._joined(batches)

    @classmethod
    def _from_open_file(cls, entries: Iterable[tuple[Key, Any]]) -> Self:
        return cls(DSSDisk(entries))


RowSet._in_memory, RowSet._lazy = DSS, DSSLazy
