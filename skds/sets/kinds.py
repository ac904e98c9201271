"""The three kinds of set. They differ only in what they do with a lazy result."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np

from skds.arguments import PathLike
from skds.columns.base import Column, VirtualColumn, user_form
from skds.columns.convert import (
    all_in_memory,
    as_column,
    has_rows,
    in_memory,
    is_view,
)
from skds.columns.mapped import adopt, is_mapped
from skds.columns.view import LazyColumn
from skds.columns.watched import check_entries
from skds.engine.copies import saved_copy
from skds.io.paths import as_path
from skds.io.scratch import spill, spill_all, spill_batches
from skds.io.verifying import verify_mapped
from skds.keys import Key
from skds.ops.leaks import stored_schema
from skds.pickling import Reduced, for_this_version, public
from skds.schema import Schema, schema_of
from skds.sets.exploring import Exploring
from skds.sets.feeding import Feeding
from skds.sets.files import Files
from skds.sets.preparing import Preparing
from skds.sets.relating import Relating
from skds.sets.selecting import Selecting
from skds.skdict import Entries, Value


@public
class DSS(Selecting, Relating, Preparing, Files, Feeding, Exploring):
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

    def _stored(self, key: Key, value: Value) -> Value:
        if type(value) is np.ndarray:  # A set may be built of thousands.
            return value
        self._receive(key, value)
        # Another library's array is the user's own to keep on disk.
        is_ours = isinstance(value, VirtualColumn) and is_view(value)
        return user_form(in_memory(value) if is_ours else value)

    @staticmethod
    def _batch_class() -> "type[DSS]":
        return DSS

    def _pickled_schema(self) -> Schema | None:
        return self._known() and stored_schema(self)

    def __reduce__(self) -> Reduced:
        """Tie the pickle to this version if it may name private classes, as views and maps do."""
        is_tied = self._always_streams or any(is_view(v) or is_mapped(v) for v in self.values())
        return for_this_version(super().__reduce__()) if is_tied else super().__reduce__()

    def _as_views(self, entries: Entries) -> "DSSLazy":
        return self._recast(DSSLazy, entries)

    def lazy(self) -> "DSSLazy":
        """Return a set over the same arrays whose methods give views and copy no rows.

        Examples
        --------
        >>> DSS(x=np.arange(4)).lazy().shuffle(0)["x"]
        <lazy rows, shape=(4,), dtype=int64>
        """
        return self._as_views(self.items())

    def load(self) -> "DSS":
        """Return a `DSS` with every row in memory.

        Examples
        --------
        >>> DSS(x=np.arange(4)).lazy().shuffle(0).load()["x"]
        array([2, 0, 1, 3])
        """
        verify_mapped(self.values())
        entries = dict(self.items()) | all_in_memory(self._views())
        return self._recast(DSS, ((key, _loaded(key, value)) for key, value in entries.items()))

    def _views(self) -> dict[Key, Column]:
        return {key: value for key, value in self.items() if isinstance(value, LazyColumn)}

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
        result = self._recast(DSSDisk, ())
        if dir is not None:
            result.scratch_dir = as_path(dir)
        views = {key: view for key, view in self._views().items() if not is_mapped(view)}
        return result._with(
            schema_of(self), dict(self.items()) | spill_all(views, result.scratch_dir)
        )

    def cached(self, dir: PathLike, version: str | int | None = None) -> "DSSDisk":
        """Return this set mapped from a saved copy, which is made only if there is none yet.

        A copy fits if it was made from the same files, steps, functions and `version`. Processes
        that ask at once compute it once.

        Parameters
        ----------
        dir : path
            Holds a folder for each copy. Nothing else in it is touched.
        version : str or int, optional
            Needed if a function uses what skds cannot follow, such as a Keras model or h5py.
            Change it whenever that function's results would.

        Examples
        --------
        >>> DSS(x=[1, 4]).lazy().define("root", np.sqrt, "x").cached("prepared")["root"].tolist()
        [1.0, 2.0]
        """
        return self._recast(DSSDisk, ())._with(*saved_copy(self, as_path(dir), version))


def _loaded(key: Key, value: Value) -> Value:
    if isinstance(value, np.ndarray):
        return np.array(value) if is_mapped(value) else value
    return (
        user_form(in_memory(as_column(key, value))) if is_view(value) or is_mapped(value) else value
    )


@public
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

    def _stored(self, key: Key, value: Value) -> Value:
        self._receive(key, value)
        if isinstance(value, np.memmap) and is_mapped(value):
            return adopt(value)
        if not has_rows(value) or (is_mapped(value) and not isinstance(value, np.ndarray)):
            return user_form(value)
        return user_form(spill(key, as_column(key, value), self.scratch_dir))

    def _joined(self, batches: Iterator[dict[Key, Value]]) -> Mapping[Key, Column]:
        return spill_batches(batches, self.scratch_dir)

    def _changed(self, entries: Entries, keys: Iterable[Key] | None = None) -> Self:
        check_entries(self.values())
        return super()._changed(entries, keys)

    def __deepcopy__(self, memo: dict[int, Value]) -> Self:
        return self._like(
            (
                key,
                spill(key, as_column(key, v), self.scratch_dir)
                if has_rows(v)
                else copy.deepcopy(v, memo),
            )
            for key, v in self.items()
        )


@public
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
    _keeps_views = True

    def _stored(self, key: Key, value: Value) -> Value:
        self._receive(key, value)
        return value if is_view(value) else user_form(value)

    def _joined(self, batches: Iterator[dict[Key, Value]]) -> Mapping[Key, Column]:
        return self._recast(DSSDisk, ())._joined(batches)

    @classmethod
    def _from_open_file(cls, schema: Schema, entries: Entries) -> Self:
        return cls()._with(schema, DSSDisk(entries).items())
