"""The order of files before 0.4, which sorted the names of a folder or glob as text."""

import re
from collections.abc import Iterable, Sequence

from skds.columns.base import Column
from skds.columns.planning import roots
from skds.columns.stored import Stored

_DASK_FILE = re.compile(r".*/part\.[0-9]+\.parquet")
_NUMBER = re.compile(r"([0-9]+)(?![^/]*=)")
_MARK = "was_in_another_place"


def moved_places(paths: Sequence[str], is_glob: bool) -> list[int]:
    """Return the places at which the earlier order had another file."""
    is_dasks = not is_glob and all(map(_DASK_FILE.fullmatch, paths))
    earlier = sorted(paths, key=_dask_order if is_dasks else None)
    return [place for place, path in enumerate(earlier) if path != paths[place]]


def _dask_order(path: str) -> list[str | int]:
    return [int(piece) if i % 2 else piece for i, piece in enumerate(_NUMBER.split(path))]


def _stored(columns: Iterable[Column]) -> Iterable[Stored]:
    each = ([column] if isinstance(column, Stored) else roots(column) for column in columns)
    return (root for roots in each for root in roots if isinstance(root, Stored))


def mark_as_moved(columns: Iterable[Column]) -> None:
    for root in _stored(columns):
        setattr(root.source, _MARK, True)


def refuse_moved(columns: Iterable[Column]) -> None:
    """Refuse to resume an earlier state, whose digest cannot tell files of one size apart."""
    if any(hasattr(root.source, _MARK) for root in _stored(columns)):
        raise ValueError(
            "The state is from a version of skds that sorted these files as text, so it would "
            "resume on other rows. Open a list of the files, as in DSS.open(sorted(paths))."
        )
