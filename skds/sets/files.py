"""The methods that save, load and convert sets."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from skds.arguments import PathLike
from skds.formats import arrow_tables, folders, hdf5, npz, parquet, root
from skds.formats import pandas as frames
from skds.formats.base import ColumnFilter, Missing
from skds.formats.collections import stored_pattern, with_collections
from skds.formats.finding import FormatName
from skds.formats.friends.merging import Others
from skds.formats.friends.writing import FriendFormat, write_friends
from skds.formats.hdf5_writing import refuse_foreign_content, write_hdf5
from skds.formats.npy.reading import load, open_directory
from skds.formats.npy.saving import Appender, appending, save
from skds.formats.npy.uploading import folder_of, upload
from skds.formats.opening import Locations, Opening, cache_at
from skds.formats.overwriting import RowCounts, opened_rows, refuse_less_of_file
from skds.formats.xarray import from_dataset
from skds.io.files import File
from skds.io.paths import as_path
from skds.io.stores import Store, local_path
from skds.io.verifying import verify_mapped
from skds.keys import ByKey, Keys, key_list, keyify
from skds.numbering import Numbering, shift_of
from skds.ops.decoding import decoded
from skds.ops.tables import Table, Tables, sole_table
from skds.schema import Schema, schema_of
from skds.sets.base import RowSet
from skds.skdict import Entries

if TYPE_CHECKING:
    import pandas
    import pyarrow

    from skds.sets.kinds import DSSLazy


class Files(RowSet):
    _mmap_mode: ClassVar[str | None] = None

    def _read_from(self, place: PathLike | File) -> Self:
        name = str(place if isinstance(place, File) else as_path(place))
        self._schema = replace(schema_of(self), read_from={name: 0})
        return self

    def _checked_target(
        self, path: PathLike, force: bool, saved_rows: Callable[[Path], RowCounts]
    ) -> Path:
        """Return the path for a save as one file, unless the save would lose or spread damage."""
        if not force:
            refuse_less_of_file(self, as_path(path), saved_rows)
        verify_mapped(self.values())
        return as_path(path)

    @classmethod
    def open(
        cls,
        source: Locations,
        *,
        columns: Keys = None,
        collections: Keys = None,
        format: FormatName | None = None,
        origin: bool = False,
        defaults: ByKey[object] | None = None,
        partitions: Mapping[str, DTypeLike] | None = None,
        decode: bool = True,
        missing: Missing = "error",
        cache: PathLike | None = None,
        cache_bytes: int | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> "DSSLazy":
        """Return a lazy set over files where they lie. It reads only their metadata.

        Parameters
        ----------
        source : path, URL, glob, list or mapping
            The files of a list are joined end to end, and so are those of a glob or folder, sorted
            by name and number. A mapping makes a group of each key. ``file.root:Tree`` names a
            tree, or in HDF5 and Zarr a group. Folders such as ``year=2024`` become columns.
            Names such as ``train-0`` and ``test-0`` give parts, except in a list of files.
        columns : list of str, optional
            Names, or patterns such as ``"Jet_*"``. By default, all columns.
        collections : list of str, optional
            With ``["Jet"]``, the column ``Jet_pt`` becomes ``data["Jet", "pt"]``.
        format : {"npy", "parquet", "arrow", "zarr", "hdf5", "root"}, optional
            By default, the name of each file decides.
        origin : bool
            Add each row's ``file``, its position in ``attrs["files"]``, and its ``entry`` there.
        defaults : mapping, optional
            From a column to its value in the files that lack it. ``None`` is a gap.
        partitions : mapping, optional
            From the name in folders such as ``zip=007`` to its type, as in ``{"zip": str}``.
            A split by `ids` does not depend on that type.
        decode : bool
            ``False`` gives the stored numbers of packed, dated and otherwise encoded columns.
        missing : {"error", "skip", "fill"}
            ``"skip"`` does without named files that are absent, files of 0 bytes and broken HDF5
            links, absent shards, the end of an Arrow stream, and friends whose source is gone.
            ``"fill"`` gives a virtual HDF5 dataset its fill value where a source is absent.
        cache : path, optional
            A local folder that keeps what was fetched from URLs. Processes may share it.
        cache_bytes : int, optional
            The most that the cache may hold. By default, 10 GB.
        storage_options : mapping, optional
            For fsspec, such as an endpoint and keys. A pickle of the set leaves out the secrets.

        Examples
        --------
        >>> for year in (2023, 2024):
        ...     DSS(x=[1.0, 2.0], year=[year] * 2).to_parquet(f"claims-{year}.parquet")
        >>> DSS.open("claims-*.parquet")["year"][:]
        array([2023, 2023, 2024, 2024])
        """
        groups = [] if collections is None else key_list(collections)
        patterns = (
            None if columns is None else [stored_pattern(c, groups) for c in key_list(columns)]
        )
        ranges = cache_at(cache, cache_bytes)
        opening = Opening(
            ColumnFilter(patterns, missing=missing, decode=bool(decode)),
            format,
            origin,
            ranges,
            storage_options,
            defaults or {},
            partitions or {},
        )
        data = cls()._as_views(())._with(*with_collections(opening(source), groups))
        data._numbering = Numbering(shift_of([opening.versions]), {}, set())
        return data

    def to_npy(
        self,
        dir: PathLike,
        sep: str = "_",
        clean: bool | None = None,
        *,
        force: bool = False,
        executor: Executor | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        """Save as a directory of ``.npy`` files and a manifest, all or nothing.

        Parameters
        ----------
        dir : path or URL
            For an object store, the set is first written to the system's temporary folder.
        sep : str
            Joins a key's sorted tags into its file name.
        clean : bool, optional
            ``True`` replaces the saved set, and ``False`` merges into it. By default it is
            replaced, unless this set lacks one of its entries, or comes from it and has fewer rows.
        force : bool
            Refuse nothing: remove ``.npy`` files that skds did not write, and merge entries whose
            row counts do not fit.
        executor : concurrent.futures.Executor, optional
            Reads and computes the rows of a lazy set, such as on a process pool or a cluster.
        storage_options : mapping, optional
            For fsspec.

        Examples
        --------
        >>> DSS(train=dict(x=np.arange(3))).to_npy("splits")
        >>> np.load("splits/train_x.npy")
        array([0, 1, 2])
        """
        verify_mapped(self.values())
        write = partial(save, self, sep=sep, clean=clean, force=force, executor=executor)
        if (local := local_path(dir)) is None:
            upload(self, write, Store(dir, storage_options), clean, force)
        else:
            write(as_path(local))

    @classmethod
    def from_npy(
        cls,
        dir: PathLike,
        sep: str = "_",
        *,
        verify: bool | None = None,
        storage_options: Mapping[str, object] | None = None,
        **np_load_kwargs: object,
    ) -> Self:
        """Load a directory of ``.npy`` files. `DSSDisk` maps them read-only.

        Parameters
        ----------
        dir : path or URL
            From an object store, `DSSDisk` downloads the set, and `DSSLazy` reads on demand.
        sep : str
            Splits the names of files that no manifest lists into tags.
        verify : bool, optional
            ``True`` checks each file's checksum now, and ``False`` never does. By default a file is
            checked when it is read whole: now, or if it is mapped, by `load` or a save.
        storage_options : mapping, optional
            For fsspec.
        **np_load_kwargs
            For ``np.load``, such as ``allow_pickle``.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_npy("splits")
        >>> DSSDisk.from_npy("splits", verify=True).blen
        3
        """
        if (local := local_path(dir)) is not None:
            options = {"mmap_mode": cls._mmap_mode, **np_load_kwargs}
            return cls()._with(*load(as_path(local), sep, verify, options))._read_from(local)
        if np_load_kwargs:
            raise TypeError(f"{min(np_load_kwargs)}= applies to local files only. Leave it out.")
        folder = folder_of(Store(dir, storage_options))
        empty = cls()
        download = None if cls._keeps_views else partial(empty._stored, keyify("a download"))
        contents = open_directory(folder, ColumnFilter(), sep, verify, download)
        return empty._with(*contents)._read_from(folder)

    @staticmethod
    def appender(
        dir: PathLike, sep: str = "_", clean: bool | None = None, *, force: bool = False
    ) -> AbstractContextManager[Appender]:
        """Write a directory batch by batch, and commit it when the ``with`` block ends well.

        Parameters
        ----------
        dir, sep, clean, force
            As for `to_npy`. It never adds rows to a saved set: ``clean=False`` adds entries.

        Examples
        --------
        >>> with DSS.appender("big") as out:
        ...     for start in (0, 3):
        ...         out.append(x=np.arange(start, start + 3))
        >>> DSSDisk.from_npy("big").blen
        6
        """
        return appending(as_path(dir), sep, clean, force)

    @classmethod
    def _from_open_file(cls, schema: Schema, entries: Entries) -> Self:
        return cls()._with(schema, entries)

    def to_npz(self, path: PathLike, *, force: bool = False) -> None:
        """Save as one uncompressed ``.npz`` file, written in chunks.

        Parameters
        ----------
        path : path
        force : bool
            Allow replacing a file that this set comes from with fewer entries or rows.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_npz("set.npz")
        >>> DSS.from_npz("set.npz")["x"]
        array([0, 1, 2])
        """
        npz.write_npz(self, self._checked_target(path, force, npz.npz_rows))

    @classmethod
    def from_npz(cls, path: PathLike, sep: str | None = None) -> Self:
        """Load an ``.npz`` file, one whole array at a time.

        Parameters
        ----------
        path : path
        sep : str, optional
            Splits the array names of a file that skds did not write into tags.

        Examples
        --------
        >>> np.savez("other.npz", x_train=np.arange(3))
        >>> DSS.from_npz("other.npz", sep="_")["train", "x"]
        array([0, 1, 2])
        """
        with npz.read_npz(as_path(path), sep) as contents:
            return cls._from_open_file(*contents)._read_from(path)

    def to_hdf5(self, path: PathLike, *, force: bool = False) -> None:
        """Save as an HDF5 file, in chunks with checksums. Needs h5py.

        Parameters
        ----------
        path : path
        force : bool
            Allow replacing a file that holds anything which skds did not write, or that this set
            comes from with fewer entries or rows.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_hdf5("set.h5")
        """
        if not force:
            refuse_foreign_content(as_path(path))
        write_hdf5(self, self._checked_target(path, force, partial(opened_rows, hdf5.open_hdf5)))

    @classmethod
    def from_hdf5(cls, path: PathLike) -> Self:
        """Load an HDF5 file, whose groups become tags. `DSSDisk` copies it in chunks.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_hdf5("set.h5")
        >>> DSSDisk.from_hdf5("set.h5").blen
        3
        """
        return cls._from_open_file(*hdf5.read_hdf5(as_path(path)))._read_from(path)

    def _as_table(self, decode: bool) -> tuple[Table, Schema]:
        table, schema = sole_table(self), schema_of(self)
        return decoded(table, schema) if decode else (table, schema)

    def to_pandas(self, *, decode: bool = False) -> "pandas.DataFrame":
        """Return a ``DataFrame`` with a column for each entry, named as in `pretty`.

        Entries with several values a row give cells that hold arrays. Zoned times get their zone.

        Parameters
        ----------
        decode : bool
            Give classes by their names, where `fuse`, `from_folder` or a recipe made the codes.
            Padding and the codes for unknown values become gaps.

        Examples
        --------
        >>> DSS(x=[1, 2], y=[3, 4]).to_pandas().shape
        (2, 2)
        >>> pets = DSS(cat=dict(kg=[4]), dog=dict(kg=[9])).fuse("cat", "dog", label="y")
        >>> pets.to_pandas(decode=True)["y"].tolist()
        ['cat', 'dog']
        """
        frame = frames.to_pandas(*self._as_table(decode))
        frame.attrs = copy.deepcopy(self.attrs)
        return frame

    @classmethod
    def from_pandas(cls, frame: "pandas.DataFrame") -> Self:
        """Make an entry of each column, and of each index level with a name or times, by position.

        Examples
        --------
        >>> import pandas as pd
        >>> DSS.from_pandas(pd.DataFrame({"x": [1, 2]}, index=[9, 0]))["x"]
        array([1, 2])
        """
        return cls()._with(*frames.from_pandas(frame))

    @classmethod
    def from_arrow(cls, table: object) -> Self:
        """Make an entry of each column of a pyarrow, polars, DuckDB or Hugging Face table.

        Numbers with no gaps are not copied if they lie in one piece, and are then read-only.

        Examples
        --------
        >>> import polars as pl
        >>> DSS.from_arrow(pl.DataFrame({"hits": [[1, 2], [3]]}))["hits"].lengths
        array([2, 1])
        """
        return cls()._with(*arrow_tables.from_table(table))

    @classmethod
    def from_xarray(cls, dataset: object, rows: Hashable = "time") -> "DSSLazy":
        """Return a lazy set of an xarray dataset, which is read chunk by chunk.

        Parameters
        ----------
        dataset : xarray.Dataset or xarray.DataArray
            An array with no name is called ``x``.
        rows : str
            The dimension of the rows. Each variable and coordinate that has it becomes an entry,
            whose other dimensions keep the order of the first variable that has just those.

        Examples
        --------
        >>> import xarray as xr
        >>> grid = xr.Dataset({"rain": (("lat", "time"), np.zeros((3, 10)))})
        >>> DSS.from_xarray(grid)["rain"].shape
        (10, 3)
        """
        return cls()._as_views(())._with(*from_dataset(dataset, rows))

    def to_arrow(self, *, decode: bool = False) -> "pyarrow.Table":
        """Return a pyarrow table with a column for each entry, named as in `pretty`.

        Parameters
        ----------
        decode : bool
            As for `to_pandas`.

        Examples
        --------
        >>> DSS(x=np.zeros((2, 3))).to_arrow().schema.types
        [FixedSizeListType(fixed_size_list<item: double>[3])]
        """
        return arrow_tables.to_table(*self._as_table(decode))

    def to_parquet(self, path: PathLike, *, force: bool = False, decode: bool = False) -> None:
        """Save one table as a Parquet file, in row groups that suit shuffling. Needs pyarrow.

        Parameters
        ----------
        path : path
        force : bool
            Allow replacing a file that this set comes from with fewer columns or rows.
        decode : bool
            As for `to_pandas`.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_parquet("set.parquet")
        >>> DSS.open("set.parquet").blen
        3
        """
        target = self._checked_target(path, force, partial(opened_rows, parquet.open_parquet))
        parquet.write_parquet(*self._as_table(decode), target)

    def to_friends(
        self,
        dir: PathLike,
        names: Keys,
        *,
        format: FriendFormat | None = None,
        fill: object = np.nan,
        tree: str = "Friends",
        others: Others | None = None,
    ) -> dict[str, str]:
        """Write some entries to one file for each source file, with as many rows in the same order.

        The set must have been opened with ``origin=True``. All its parts and groups count, and a
        row that is there twice is an error. A friend that exists keeps its other columns, and is
        left alone if the set has none of its rows. An error leaves every friend as it was.

        Parameters
        ----------
        dir : path
            The friends lie below it as the sources do below their common folder.
        names : list of keys
            An entry with one column, as a sigmoid gives, is written as plain numbers.
        format : {"root", "parquet"}, optional
            By default, that of a friend that exists, or ROOT for ROOT sources, or else Parquet.
        fill : scalar
            The value of rows that were cut. In a ragged entry they are empty.
        tree : str
            The name of the tree in a ROOT file.
        others : {"keep", "fill"}, optional
            What becomes of a column's earlier values in the other rows of the files that the set
            has rows from. Keep those of other folds, and fill those of an older model. By default
            they are an error.

        Returns
        -------
        dict
            From each source's path to that of its friend.

        Examples
        --------
        >>> DSS(pt=[10.0, 50.0]).to_parquet("events.parquet")
        >>> hard = DSS.open("events.parquet", origin=True).filter(lambda pt: pt > 30, "pt")
        >>> paths = hard.define("score", np.negative, "pt").to_friends("friends", ["score"])
        >>> DSS.open("friends/events.parquet")["score"][:]
        array([ nan, -50.])
        """
        return write_friends(
            Tables(self), as_path(dir), key_list(names), format, fill, tree, others
        )

    @classmethod
    def from_folder(
        cls, dir: PathLike, pattern: str | None = None, *, classes: Sequence[str] | None = None
    ) -> Self:
        """List a folder of class folders as ``path`` and ``y``. ``attrs["classes"]`` names them.

        Parameters
        ----------
        dir : path
            If it holds no folders, the set has ``path`` alone. Folders such as ``train/cat`` and
            ``test/cat`` give parts.
        pattern : str, optional
            For the names of the files, in upper or lower case, such as ``"*.wav"``. By default
            all files count but hidden ones, and among pictures only the pictures.
        classes : list of str, optional
            The classes in their order, such as those of the training folder. Any other folder is
            an error. By default, the folders in sorted order.

        Examples
        --------
        >>> for name in ("dog", "cat"):
        ...     DSS(x=[1]).to_npy(f"pets/{name}")
        >>> pets = DSS.from_folder("pets", "*.npy")
        >>> pets["y"], pets.attrs["classes"]
        (array([0, 1]), ['cat', 'dog'])
        """
        return cls()._with(*folders.class_files(as_path(dir), pattern, classes))

    @classmethod
    def from_uproot(cls, arrays: object) -> Self:
        """Make an entry of each branch that uproot's ``arrays()`` gave; jagged ones are `Ragged`.

        Examples
        --------
        >>> import awkward as ak
        >>> DSS.from_uproot(ak.Array({"Jet_pt": [[50.0, 20.0], []]}))["Jet_pt"].lengths
        array([2, 0])
        """
        return cls(root.from_uproot(arrays))
