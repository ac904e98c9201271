"""The methods that save, load and convert sets."""

import copy
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, ClassVar, Self

from skds.arguments import PathLike
from skds.ops.tables import table_of
from skds.schema import Schema
from skds.sets.base import RowSet
from skds.skdict import Entries
from skds.storage import frames, hdf5, npz
from skds.storage.paths import as_path
from skds.storage.reading import load
from skds.storage.saving import Appender, appending, save

if TYPE_CHECKING:
    import pandas


class Files(RowSet):
    _mmap_mode: ClassVar[str | None] = None

    def to_npy(
        self, dir: PathLike, sep: str = "_", clean: bool = True, *, force: bool = False
    ) -> None:
        """Save as a directory of ``.npy`` files and a manifest, all or nothing.

        Parameters
        ----------
        dir : path
        sep : str
            Joins a key's sorted tags into its file name.
        clean : bool
            Replace the saved set. ``False`` merges into it.
        force : bool
            Allow the removal of ``.npy`` files that skds did not write.

        Examples
        --------
        >>> DSS(train=dict(x=np.arange(3))).to_npy("splits")
        >>> np.load("splits/train_x.npy")
        array([0, 1, 2])
        """
        save(self, as_path(dir), sep, clean, force)

    @classmethod
    def from_npy(
        cls, dir: PathLike, sep: str = "_", *, verify: bool = False, **np_load_kwargs: object
    ) -> Self:
        """Load a directory of ``.npy`` files. `DSSDisk` maps them read-only.

        Parameters
        ----------
        dir : path
        sep : str
            Splits the names of files that no manifest lists into tags.
        verify : bool
            Check each file's checksum, which reads it all.
        **np_load_kwargs
            For ``np.load``, such as ``allow_pickle``.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_npy("splits")
        >>> DSSDisk.from_npy("splits", verify=True).blen
        3
        """
        options = {"mmap_mode": cls._mmap_mode, **np_load_kwargs}
        return cls()._with(*load(as_path(dir), sep, verify, options))

    @staticmethod
    def appender(
        dir: PathLike, sep: str = "_", clean: bool = True, *, force: bool = False
    ) -> AbstractContextManager[Appender]:
        """Write a directory batch by batch, and commit it when the ``with`` block ends well.

        Parameters
        ----------
        dir, sep, clean, force
            As for `to_npy`.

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

    def to_npz(self, path: PathLike) -> None:
        """Save as one uncompressed ``.npz`` file, written in chunks.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_npz("set.npz")
        >>> DSS.from_npz("set.npz")["x"]
        array([0, 1, 2])
        """
        npz.write_npz(self, as_path(path))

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
            return cls._from_open_file(*contents)

    def to_hdf5(self, path: PathLike) -> None:
        """Save as an HDF5 file, written in chunks. Needs h5py.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_hdf5("set.h5")
        """
        hdf5.write_hdf5(self, as_path(path))

    @classmethod
    def from_hdf5(cls, path: PathLike) -> Self:
        """Load an HDF5 file, whose groups become tags. `DSSDisk` copies it in chunks.

        Examples
        --------
        >>> DSS(x=np.arange(3)).to_hdf5("set.h5")
        >>> DSSDisk.from_hdf5("set.h5").blen
        3
        """
        with hdf5.read_hdf5(as_path(path)) as contents:
            return cls._from_open_file(*contents)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a ``DataFrame`` with a column for each entry, named as in `pretty`.

        Entries with several values a row give cells that hold arrays.

        Examples
        --------
        >>> DSS(x=[1, 2], y=[3, 4]).to_pandas().shape
        (2, 2)
        """
        frame = frames.to_pandas(table_of(self))
        frame.attrs = copy.deepcopy(self.attrs)
        return frame

    @classmethod
    def from_pandas(cls, frame: "pandas.DataFrame") -> Self:
        """Make an entry of each column, and of each named index level, by position.

        Examples
        --------
        >>> import pandas as pd
        >>> DSS.from_pandas(pd.DataFrame({"x": [1, 2]}, index=[9, 0]))["x"]
        array([1, 2])
        """
        return cls()._with(Schema(attrs=frames.attrs_of(frame)), frames.from_pandas(frame))

    @classmethod
    def from_uproot(cls, arrays: object) -> Self:
        """Make an entry of each branch that uproot's ``arrays()`` gave; jagged ones are `Ragged`.

        Examples
        --------
        >>> import awkward as ak
        >>> DSS.from_uproot(ak.Array({"Jet_pt": [[50.0, 20.0], []]}))["Jet_pt"].lengths
        array([2, 0])
        """
        return cls(frames.from_uproot(arrays))
