"""ROOT files: a TTree or an RNTuple, whose clusters are the chunks."""

import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from skds.arguments import library_of, optional_module
from skds.columns.base import Block, Column, is_ragged, offsets_of, read
from skds.columns.convert import as_column
from skds.columns.items import from_awkward_items
from skds.columns.kinds import map_items
from skds.columns.ragged import Ragged, ragged_of
from skds.columns.reading import chunk_slices
from skds.columns.source import ends_of
from skds.formats.base import ColumnFilter, Contents, FieldPath, FileSource, by_key, contents
from skds.io.files import File, Span
from skds.io.reader import Reader
from skds.keys import Key, listing, name_of
from skds.schema import Schema
from skds.skdict import Value
from skds.values import converted, is_float, object_array

if TYPE_CHECKING:
    import awkward
    import uproot


_Tree: TypeAlias = "uproot.TTree | uproot.RNTuple"
_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_OPTIONAL = re.compile(r"\?|option\[")  # as Awkward prints a type that allows gaps
_USUAL_TREE = "Events"


class _Handle(NamedTuple):
    directory: "uproot.ReadOnlyDirectory"
    reader: Reader
    lock: threading.Lock  # for the calls of uproot that are not safe on threads


def _handle_of(file: File) -> _Handle:
    def make() -> _Handle:
        uproot, reader = optional_module("uproot", "root"), Reader(file)
        handler = uproot.source.object.ObjectSource
        root = uproot.open(reader, handler=handler, use_threads=False, array_cache=None)
        # uproot would parse the names of a few classes again for each of a thousand branches.
        root.file.class_named = cache(root.file.class_named)
        return _Handle(root, reader, threading.Lock())

    return file.handle("root", make)


def _fields(array: "awkward.Array") -> Iterator[FieldPath]:
    if not array.fields:
        yield ()
    for name in array.fields:
        yield from ((name, *path) for path in _fields(array[name]))


def _block(array: "awkward.Array") -> Block:
    """Convert an array by its type alone, so that every cluster gives the same kind of block."""
    ak, layout = optional_module("awkward", "awkward"), array.layout
    is_text = layout.purelist_parameter("__array__") in ("string", "bytestring")
    if is_text and array.ndim == 1:
        return object_array(array.to_list())
    if array.ndim == 1 or (layout.purelist_isregular and not is_text):
        values = from_awkward_items(array)
        is_optional = values.dtype.kind in "biu" and _OPTIONAL.search(str(array.type))
        return converted("it", values, np.dtype(float)) if is_optional else values
    items = _block(ak.flatten(array, axis=1))
    if not isinstance(items, np.ndarray):
        raise TypeError("it holds lists of lists, and only one axis can be ragged")
    return ragged_of(items, offsets_of(ak.to_numpy(ak.num(array, axis=1))))


def _baskets(ends: list[int], start: int, stop: int) -> slice:
    return slice(bisect_right(ends, start) - 1, bisect_left(ends, stop))


def _plain_rows(branch: "uproot.TBranch", start: int, stop: int) -> Block:
    """Read rows straight from their baskets, which needs no lock and is faster than `array`."""
    how, ends = branch.interpretation, branch.entry_offsets
    numbers = _baskets(ends, start, stop)
    baskets = [branch.basket(number) for number in range(numbers.start, numbers.stop)]
    stored = getattr(how, "content", how).from_dtype
    values = [np.frombuffer(basket.data, stored) for basket in baskets]
    block: Block = np.concatenate(values, dtype=stored.base.newbyteorder("="))
    if hasattr(how, "content"):
        if any(basket.byte_offsets is None for basket in baskets):  # Only the counter has them.
            lengths = _plain_rows(branch.count_branch, ends[numbers.start], ends[numbers.stop])
        else:
            lengths = np.concatenate([np.diff(b.byte_offsets) for b in baskets]) // stored.itemsize
        block = ragged_of(block, offsets_of(lengths.astype(np.int64)))
    if len(block) != ends[numbers.stop] - ends[numbers.start]:
        raise ValueError(f"the baskets of {branch.name!r} do not hold the rows that they should")
    return read(block, slice(start - ends[numbers.start], stop - ends[numbers.start]))


class _Clusters(FileSource):
    def __init__(self, file: File, name: str) -> None:
        self.file, self._name = file, name
        tree = self._tree()
        super().__init__(file, int(tree.num_entries))  # Geant4 writes a float.
        self._is_ttree = hasattr(tree, "common_entry_offsets")
        self._branches: dict[FieldPath, tuple[str, FieldPath]] = {}  # and the fields within each

    def _tree(self) -> _Tree:
        return self.file.handle(self._name, lambda: _handle_of(self.file).directory[self._name])

    def version(self) -> object:
        return self._version_of([self.file], self._name)

    def columns(self, choice: ColumnFilter) -> list[tuple[FieldPath, Column]]:
        tree = self._tree()
        if self._is_ttree:
            # All branches count, so that the order does not depend on the choice of columns.
            ends = [set(b.entry_offsets) for b in tree.itervalues() if b.num_baskets]
            starts = set.intersection(*ends) if ends else set()
        else:
            starts = {cluster.num_first_entry for cluster in tree.cluster_summaries}
        self.borders = np.unique(np.minimum([0, *starts, len(self)], len(self)))
        return list(
            self._ttree_columns(tree, choice)
            if self._is_ttree
            else self._tuple_columns(tree, choice)
        )

    def _ttree_columns(
        self, tree: _Tree, choice: ColumnFilter
    ) -> Iterator[tuple[FieldPath, Column]]:
        for name, branch in tree.iteritems(recursive=True):
            path = _path_of(name)
            # Interpreting a branch is slow, and one with a single leaf has no fields to choose.
            is_simple = branch.classname == "TBranch" and len(branch.member("fLeaves")) == 1
            if branch.branches or (is_simple and not choice.admits(path)):
                continue
            try:
                nothing = branch.interpretation.awkward_form(tree.file).length_zero_array()
            except Exception as error:  # uproot has several for what it cannot interpret
                if choice.admits(path):
                    yield path, self.refused(path, f"uproot cannot read it ({error})")
            else:
                yield from self._field_columns(
                    name, path, nothing, branch.uncompressed_bytes, choice
                )

    def _tuple_columns(
        self, tree: _Tree, choice: ColumnFilter
    ) -> Iterator[tuple[FieldPath, Column]]:
        form = tree.to_akform()
        form = form[0] if isinstance(form, tuple) else form
        for name in form.fields:
            nothing = form.content(name).length_zero_array()
            size = self.file.size // len(form.fields)
            yield from self._field_columns(name, (name,), nothing, size, choice)

    def _field_columns(
        self,
        name: str,
        path: FieldPath,
        layout: "awkward.contents.Content",
        size: int,
        choice: ColumnFilter,
    ) -> Iterator[tuple[FieldPath, Column]]:
        nothing = optional_module("awkward", "awkward").Array(layout)
        for fields in _fields(nothing):
            if choice.admits(field_path := path + fields):
                self._branches[field_path] = name, fields
                empty = partial(_block, reduce(getitem, fields, nothing))
                yield field_path, self.offer(field_path, empty, size)

    def _decoded(self, paths: Sequence[FieldPath], runs: Sequence[range]) -> list[Block]:
        start, stop = ends_of(runs)
        _, reader, lock = _handle_of(self.file)
        tree, names = self._tree(), {self._branches[path][0] for path in paths}
        spans = [s for name in names for s in self._spans(tree, name, start, stop)]
        with reader.ready(spans):
            plain = {n: _plain_rows(tree[n], start, stop) for n in names if self._is_plain(tree, n)}
            with lock:
                arrays = {
                    name: tree[name].array(entry_start=start, entry_stop=stop)
                    for name in names - plain.keys()
                }
        blocks = []
        for path in paths:
            name, fields = self._branches[path]
            block = plain[name] if name in plain else _block(reduce(getitem, fields, arrays[name]))
            blocks.append(
                map_items(partial(converted, repr(name), dtype=self.empty(path).dtype), block)
            )
        return blocks

    def _is_plain(self, tree: _Tree, name: str) -> bool:
        """Tell whether a branch's baskets hold bare numbers, one row after another."""
        if not self._is_ttree:
            return False
        how = tree[name].interpretation
        if type(how).__name__ == "AsJagged" and not how.header_bytes:
            how = how.content
        return type(how).__name__ == "AsDtype" and how.from_dtype.base.names is None

    def _spans(self, tree: _Tree, name: str, start: int, stop: int) -> list[Span]:
        if not self._is_ttree:
            return []
        branch = tree[name]
        baskets = _baskets(branch.entry_offsets, start, stop)
        places, sizes = (
            branch.member(member)[baskets].tolist() for member in ("fBasketSeek", "fBasketBytes")
        )
        return [(place, place + size) for place, size in zip(places, sizes, strict=True) if place]


def _path_of(name: str) -> FieldPath:
    """Split a branch's name into fields: ``Muon/Muon.pt`` is the field ``pt`` of ``Muon``."""
    path: list[str] = []
    for step in name.split("/"):
        path.append(step.removeprefix(".".join(path) + ".").rstrip("."))
    return tuple(path)


def open_root(file: File, inner: str | None, choice: ColumnFilter) -> Contents:
    classes = _handle_of(file).directory.classnames(cycle=False)
    trees = [name for name, kind in classes.items() if kind in _TREES]
    if inner is None and len(trees) == 1:
        inner = trees[0]
    if inner is None or inner.partition(";")[0] not in trees:
        example = _USUAL_TREE if _USUAL_TREE in trees or not trees else trees[0]
        raise ValueError(
            f"its trees are {listing(map(repr, trees)) or 'none'}. Name one of them, as in "
            f"{file.name}:{example}."
        )
    columns = _Clusters(file, inner).columns(choice)
    records = frozenset(name for path, _ in columns for name in path[:-1])
    schema, entries = contents(file, columns, Schema(outer=records))
    return Contents(schema.of_one_table(entries), entries)


def from_uproot(arrays: Value) -> dict[Key, Column]:
    branches = by_key(_branches(arrays), "the arrays")
    return {key: _branch(key, values) for key, values in branches.items()}


def _branches(arrays: Value) -> Iterator[tuple[tuple[object, ...], Value]]:
    if isinstance(arrays, Mapping) or library_of(arrays) == "pandas":
        for name, values in arrays.items():
            path = name if isinstance(name, tuple) else (name,)
            yield path, values if isinstance(arrays, Mapping) else values.to_numpy()
        return
    for name in arrays.fields:
        if arrays[name].fields:  # as from how="zip"
            yield from (((name, *path), values) for path, values in _branches(arrays[name]))
        else:
            yield (name,), arrays[name]


def _branch(key: Key, values: Value) -> Column:
    if not (isinstance(values, np.ndarray) and values.dtype == object):
        return as_column(key, values)
    if all(isinstance(row, np.ndarray) for row in values):
        return Ragged.from_rows(values)  # even if these rows happen to be of one length
    return as_column(key, values.tolist())


def counter_of(name: str, branches: Mapping[str, Block]) -> str:
    """Name the branch that counts a ragged one's items: ``nJet``, unless that has other values."""
    counter, lengths = f"n{name}", branches[name].lengths
    while (other := branches.get(counter)) is not None:
        if other.ndim == 1 and other.dtype.kind in "iu" and np.array_equal(other, lengths):
            break
        counter += "_"
    return counter


def write_tree(
    columns: Mapping[Key, Block], name: str, path: Path, notes: Mapping[str, str]
) -> None:
    """Write a TTree, which ROOT can attach to another as its friend, with strings beside it."""
    uproot, ak = optional_module("uproot", "root"), optional_module("awkward", "awkward")
    branches = {}
    for key, block in columns.items():
        is_half = is_float(block.dtype) and block.dtype.itemsize < 4
        branches[name_of(key)] = block.astype(np.float32) if is_half else block
    arrays = {n: b.to_awkward() if is_ragged(b) else ak.Array(b) for n, b in branches.items()}
    with uproot.recreate(path) as file:
        types = {title: array.type.content for title, array in arrays.items()}
        tree = file.mktree(name, types, counter_name=partial(counter_of, branches=branches))
        for run in chunk_slices(*columns.values()):
            tree.extend({title: array[run] for title, array in arrays.items()})
        file.update(notes)
