"""Deciding the part that each row goes to."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from skds.arguments import MOST_PARTS, whole_number
from skds.columns.base import Column, read
from skds.columns.checks import dense
from skds.columns.joining import joined
from skds.columns.lazy import Computed
from skds.columns.reading import chunks
from skds.keys import Key, KeyLike, Keys, show
from skds.lineage import by_appearance
from skds.ops.apportion import class_table, largest_remainder
from skds.ops.durations import Duration
from skds.ops.grouped import assign_groups
from skds.ops.hashing import folder_words, hash_together, salted
from skds.ops.labels import joint_codes, refuse_continuous, refuse_missing, rows_by_code
from skds.ops.tables import Table
from skds.randomness import Rng, RngLike, as_rng
from skds.values import Array

_UNLIKELY = 12  # shares this far off arise by chance less than once in e**12 splits


def threshold_edges(thresh: float | Sequence[float]) -> Array:
    if isinstance(thresh, Integral):
        number = whole_number("The number of parts", thresh, 1, MOST_PARTS)
        edges = np.linspace(0, 1, number + 1)[1:-1]
    elif np.asarray(thresh).dtype.kind == "U":
        raise TypeError(
            f'Give each part a share, as in {{"train": 0.8, "valid": 0.2}}; got {thresh}.'
        )
    else:
        edges = np.atleast_1d(np.asarray(thresh, dtype=float))
    if edges.ndim > 1 or not ((edges >= 0) & (edges <= 1)).all() or (np.diff(edges) <= 0).any():
        raise ValueError(
            f"Thresholds are increasing, cumulative fractions such as (0.8, 0.9); got {thresh}. "
            'To give shares, name them: split({"train": 0.8, "valid": 0.1, "test": 0.1}).'
        )
    return edges


@dataclass(frozen=True)
class SplitOptions:
    """How rows are dealt to parts."""

    stratify: Keys = None
    group: Keys = None
    ids: Keys = None
    shuffle: bool = True
    modulo: bool = False
    salt: int | str | None = None
    time: KeyLike = None
    gap: Duration | None = None
    size: Duration | None = None
    train_size: Duration | None = None
    from_folders: frozenset[Key] = frozenset()  # the columns whose type their folders decide

    def __post_init__(self) -> None:
        if self.time is not None and len(self.names) > 1:
            raise ValueError("With time=, its time alone decides a row's part. Leave out the rest.")
        for name in ("gap", "size", "train_size"):
            if getattr(self, name) is not None and self.time is None:
                raise ValueError(f"{name}= needs time=, the column that it is measured in.")
        others = self.stratify is not None or self.group is not None or not self.shuffle
        if self.ids is not None and others:
            raise ValueError(
                "With ids=, a row's part depends on its id alone (so equal ids stay together). "
                "Leave out stratify=, group= and shuffle=False, or use group= in place of ids=."
            )
        if self.modulo and self.ids is None:
            raise ValueError("modulo=True needs ids=, the column of whole numbers to divide.")
        if self.salt is not None and (self.ids is None or self.modulo):
            raise ValueError("salt= changes the hash of ids=. It needs them, and no modulo=True.")

    @property
    def names(self) -> list[Keys]:
        return [n for n in (self.stratify, self.group, self.ids, self.time) if n is not None]


class Sources(NamedTuple):
    """The source rows of some tables. Rows with the same one stay together."""

    codes: list[Array | None]  # None for a table in which each row has one of its own
    shared: int = 0  # their count if tables have some in common, and so are numbered as one


def numbered_sources(tables: Sequence[Table], firsts: Sequence[Array | None]) -> Sources:
    """Number source rows as they first appear, since their own numbers differ from run to run."""
    codes = [None if rows is None else by_appearance(rows) for rows in firsts]
    counts = [0 if each is None else int(each.max(initial=-1)) + 1 for each in codes]
    known = [rows for rows in firsts if rows is not None]
    if len(known) < 2 or len(np.unique(np.concatenate(known))) == sum(counts):
        pairs = zip(codes, counts, tables, strict=True)
        return Sources([each if count < table.rows else None for each, count, table in pairs])
    ends = np.cumsum([table.rows for table in tables])
    filled = [
        -1 - np.arange(end - table.rows, end) if rows is None else rows
        for table, rows, end in zip(tables, firsts, ends, strict=True)
    ]
    joint = by_appearance(np.concatenate(filled))
    return Sources(list(np.split(joint, ends[:-1])), int(joint.max()) + 1)


def columns_named(table: Table, names: Keys) -> dict[Key, Column]:
    return {key: dense(key, column) for key, column in map(table.column, table.names_in(names))}


def checked_shares(named: Mapping[Hashable, float]) -> Array:
    shares = np.array(list(named.values()), dtype=float)
    if not (shares > 0).all() or not np.isclose(shares.sum(), 1, rtol=0, atol=1e-6):
        raise ValueError(
            f"Shares must be positive and sum to 1, but {dict(named)} sum to {shares.sum():g}."
        )
    return shares


def assign(
    tables: list[Table],
    sources: Sources,
    named: Mapping[Hashable, float],
    options: SplitOptions,
    rng: RngLike,
) -> list[Array]:
    """Return the position in `named` of each row's part, for each table."""
    shares = checked_shares(named)
    if options.ids is not None:
        return _by_id(tables, named, shares, options)
    for table in tables:
        _refuse_empty(table.title, named, np.arange(min(table.rows, len(shares))))
    generator = as_rng(rng) if options.shuffle else None
    if options.group is not None:
        assigned = _together(tables, _groups(tables, options.group), shares, options, generator)
    elif sources.shared:
        joint = np.concatenate([codes for codes in sources.codes if codes is not None])
        assigned = _together(tables, joint, shares, options, generator)
    else:
        assigned = [
            _exact(table, shares, options, generator)
            if codes is None
            else _by_source(table, codes, shares, options, generator)
            for table, codes in zip(tables, sources.codes, strict=True)
        ]
    for table, parts in zip(tables, assigned, strict=True):
        _refuse_empty(table.title, named, parts)
    return assigned


def _strata(table: Table, names: Keys) -> tuple[Array, int]:
    """Return each row's class for `stratify`, and the number of classes."""
    if names is None:
        return np.zeros(table.rows, np.intp), 1
    columns = columns_named(table, names)
    codes, count = joint_codes(columns)
    refuse_continuous(columns, count)
    return codes, count


def _by_source(
    table: Table, sources: Array, shares: Array, options: SplitOptions, rng: Rng | None
) -> Array:
    if (count := int(sources.max()) + 1) < len(shares):
        raise ValueError(
            f"The rows of {table.title} come from {count} source rows, too few for {len(shares)} "
            'parts. To divide those, name what stays together, as in ids="corner" after '
            "patches(origin=True)."
        )
    return assign_groups(sources, _strata(table, options.stratify)[0].astype(np.intp), shares, rng)


def _refuse_empty(what: str, named: Mapping[Hashable, float], parts: Array, more: str = "") -> None:
    filled = np.zeros(len(named), bool)
    filled[parts] = True
    if not filled.all():
        name = list(named)[filled.argmin()]
        raise ValueError(
            f"Part {name!r}, with a share of {named[name]:g}, would be empty: {what} has "
            f"{len(parts)} rows, and too few distinct ones if ids= or group= is given. Raise its "
            f"share, or ask for fewer parts.{more}"
        )


def _exact(table: Table, shares: Array, options: SplitOptions, rng: Rng | None) -> Array:
    names = np.arange(len(shares), dtype=np.min_scalar_type(len(shares)))

    def dealt(sizes: Array) -> Array:
        parts = np.repeat(names, sizes)
        if rng is not None:
            rng.shuffle(parts)
        return parts

    sizes = largest_remainder(table.rows, shares)
    if options.stratify is None:
        return dealt(sizes)
    classes = rows_by_code(*_strata(table, options.stratify))
    if rng is not None:  # rounding favours the first classes
        classes = [classes[i] for i in rng.permutation(len(classes))]
    quotas = class_table(np.array([len(rows) for rows in classes]), sizes)
    parts = np.empty(table.rows, names.dtype)
    for rows, quota in zip(classes, quotas, strict=True):
        parts[rows] = dealt(quota)
    return parts


def _groups(tables: list[Table], names: Keys) -> Array:
    """Number the values of some columns through all tables, since one may occur in several."""
    each = {table.title: list(columns_named(table, names).values()) for table in tables}
    return joint_codes(
        {
            key: joined(key, {title: columns[i] for title, columns in each.items()})
            for i, key in enumerate(columns_named(tables[0], names))
        }
    )[0]


def _together(
    tables: list[Table], groups: Array, shares: Array, options: SplitOptions, rng: Rng | None
) -> list[Array]:
    """Deal all tables at once, so that none of the `groups` that run through them straddles."""
    classes, used = [], 0
    for table in tables:
        codes = _strata(table, options.stratify)[0].astype(np.intp)
        classes.append(codes + used)
        used += int(codes.max()) + 1
    parts = assign_groups(groups, np.concatenate(classes), shares, rng)
    return np.split(parts, np.cumsum([table.rows for table in tables])[:-1])


def _by_id(
    tables: list[Table], named: Mapping[Hashable, float], shares: Array, options: SplitOptions
) -> list[Array]:
    """An id alone decides, so a small table may well have no row in some part."""
    ids = [columns_named(table, options.ids) for table in tables]
    for key, column in (item for columns in ids for item in columns.items()):
        for (block,) in chunks(column):
            refuse_missing(key, block)
    if options.modulo:
        parts = np.concatenate([_remainders(columns, len(shares)) for columns in ids])
        _refuse_empty("the set", named, parts)
    else:
        for columns in ids:
            for key in options.from_folders.intersection(columns):
                columns[key] = Computed(partial(folder_words, key), columns[key])
        hashes = np.concatenate([hash_together(columns) for columns in ids])
        hashes = hashes if options.salt is None else salted(hashes, options.salt)
        parts = _by_hash(hashes, shares)
        remedy = " If an earlier split by the same ids chose these rows, pass a new salt=."
        _refuse_empty("the set", named, parts, remedy)
        if _is_lopsided(parts, shares) and _is_lopsided(
            _by_hash(np.unique(hashes), shares), shares
        ):
            found = np.bincount(parts) / len(parts)
            raise ValueError(f"The shares came out as {found.round(3)}, beyond chance.{remedy}")
    return np.split(parts, np.cumsum([table.rows for table in tables])[:-1])


def _by_hash(hashes: Array, shares: Array) -> Array:
    return np.digitize((hashes >> np.uint64(11)) * 2.0**-53, np.cumsum(shares)[:-1])


def _is_lopsided(parts: Array, shares: Array) -> bool:
    """By Chernoff's bound on each part's count."""
    found = np.bincount(parts, minlength=len(shares)) / len(parts)
    if len(shares) < 2:
        return False
    divergence = found * np.log(found / shares) + (1 - found) * np.log((1 - found) / (1 - shares))
    return bool(len(parts) * divergence.max() > _UNLIKELY + np.log(len(shares) / 2))


def _remainders(columns: Mapping[Key, Column], count: int) -> Array:
    (key, column), *others = columns.items()
    if others or (column.dtype.kind not in "iu" and len(column)) or column.ndim != 1:
        raise TypeError(
            f"modulo=True needs one integer a row, but {show(key)} holds {column.dtype} of shape "
            f"{column.shape}{', and has others beside it' * bool(others)}. Convert it, or leave "
            "modulo out to assign by hash."
        )
    values = read(column)
    return (
        values % values.dtype.type(count) if values.itemsize == 8 else values.astype(int) % count
    ).astype(np.intp)
