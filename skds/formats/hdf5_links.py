"""Where an HDF5 file leads: its links, its references, and the files that hold its values."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from skds.arguments import optional_module
from skds.errors import StorageError
from skds.formats.base import ColumnFilter
from skds.skdict import Value
from skds.values import Array, object_array

if TYPE_CHECKING:
    from h5py import Dataset, Group

_MOST_NAMES = 1_000_000
_DEEPEST = 100


class Members(NamedTuple):
    """What a group holds, under each name that leads to it."""

    datasets: dict[str, "Dataset"]
    attributes: dict[str, Mapping[str, Value]]  # of datasets and groups
    broken_links: dict[str, str]  # and where each should lead


def members_of(root: "Group", where: str) -> Members:
    """Walk a group and its links. A link back to a group above it adds nothing."""
    h5py, members = optional_module("h5py", "hdf5"), Members({}, {}, {})
    waiting: list[tuple[str, Group | Dataset, list[Group]]] = [("", root, [])]
    visits = 0
    while waiting:
        name, node, above = waiting.pop()
        visits += 1
        if visits > _MOST_NAMES or len(above) > _DEEPEST:
            raise StorageError(f"{where} has over {_MOST_NAMES:,} names, or {_DEEPEST} levels.")
        members.attributes[name or "/"] = node.attrs
        if isinstance(node, h5py.Dataset):
            members.datasets[name] = node
        elif isinstance(node, h5py.Group) and node not in above:
            for child in reversed(member_names(node)):
                path, member = f"{name}/{child}".lstrip("/"), _member(node, child)
                if member is None:
                    members.broken_links[path] = _target(node.get(child, getlink=True))
                else:
                    waiting.append((path, member, [*above, node]))
    return members


def member_names(group: "Group") -> list[str]:
    # HDF5 1.14 ends the process if it meets damage while it sorts links. Unsorted, it raises.
    group.id.links.iterate(lambda name: None, order=optional_module("h5py", "hdf5").h5.ITER_NATIVE)
    return list(group)


def _member(group: "Group", name: str) -> "Group | Dataset | None":
    try:
        return group.get(name)
    except (OSError, RuntimeError):  # such as links that lead to each other
        return None


def _target(link: Value) -> str:
    path = getattr(link, "path", "an object")  # A hard link has none.
    return f"{path} in {link.filename}" if hasattr(link, "filename") else path


def refuse_broken_links(members: Members, choice: ColumnFilter, where: str) -> None:
    """Raise if a broken link may have led to a column that is wanted."""
    if choice.missing == "skip":
        return
    asked = ColumnFilter(choice.patterns)  # since `choice` notes all that it is asked
    for name, target in members.broken_links.items():
        path = name.split("/")
        # The link may have led to a group like those beside it.
        beside = (other.split("/") for other in members.datasets)
        inner = (other[len(path) :] for other in beside if other[: len(path) - 1] == path[:-1])
        if asked.admits(path) or any(asked.admits(path + rest) for rest in inner):
            raise StorageError(
                f"{name} of {where} is a link to {target}, which is missing or unreadable. Restore "
                'that, or do without it by DSS.open(..., missing="skip").'
            )


@dataclass
class OtherFiles:
    """The files that hold the values of a virtual or external dataset, and what they lack."""

    paths: list[Path] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # which HDF5 fills with the fill value
    damage: list[str] = field(default_factory=list)  # for which it gives other bytes, or fails

    @classmethod
    def of(cls, dataset: "Dataset") -> "OtherFiles":
        others = cls()
        others._follow(dataset, [])
        return others

    def refuse_absence(self, name: str, may_fill: bool) -> None:
        """Raise unless the dataset of this `name` can give its values."""
        if self.damage or (self.gaps and not may_fill):
            fill = "" if self.damage else 'fill its rows by DSS.open(..., missing="fill"), '
            raise StorageError(
                f"{name} needs {(self.damage or self.gaps)[0]}. Restore that, {fill}or list the "
                "other columns in DSS.open(..., columns=)."
            )

    def _follow(self, dataset: "Dataset", above: list[tuple[Path, str]]) -> None:
        holder, left = Path(dataset.file.filename).resolve(), dataset.nbytes
        if (holder, dataset.name) in above:
            self.damage.append(f"{dataset.name} of {holder.name}, which is its own source")
            return
        for name, offset, size in dataset.external or ():
            path, needed = _located(name, dataset, "HDF5_EXTFILE_PREFIX"), min(size, left)
            left -= needed
            self.paths += [path] if path else []
            if needed and (path is None or path.stat().st_size < offset + needed):
                self.damage.append(f"{name}, which is missing or cut short")
        sources: dict[str, list[Value]] = {}
        for source in dataset.virtual_sources() if dataset.is_virtual else ():
            # A name with %b stands for as many numbered sources as there are.
            if "%b" not in source.file_name + source.dset_name:
                sources.setdefault(source.file_name.replace("%%", "%"), []).append(source)
        for name, mappings in sources.items():
            path = holder if name == "." else _located(name, dataset, "HDF5_VDS_PREFIX")
            if path is None:
                self.gaps.append(f"{name}, which is missing")
                continue
            self.paths.append(path)
            self._follow_sources(path, mappings, [*above, (holder, dataset.name)])

    def _follow_sources(self, path: Path, maps: list[Value], above: list[tuple[Path, str]]) -> None:
        h5py = optional_module("h5py", "hdf5")
        try:
            file = h5py.File(path, "r")
        except OSError as error:
            self.damage.append(f"{path.name}, which cannot be read ({error})")
            return
        with file:
            sources = {}
            for mapping in maps:
                name = mapping.dset_name.replace("%%", "%")
                source = sources[name] = _member(file, name)
                if not isinstance(source, h5py.Dataset):
                    self.gaps.append(f"{name} of {path.name}, which is missing")
                elif _is_too_small(source, mapping):
                    self.damage.append(f"more of {name} than {path.name} holds")
            for source in sources.values():
                if isinstance(source, h5py.Dataset):
                    self._follow(source, above)


def _is_too_small(source: "Dataset", mapping: Value) -> bool:
    if mapping.src_space.get_select_type() != optional_module("h5py", "hdf5").h5s.SEL_HYPERSLABS:
        return False  # HDF5 itself checks the size of a source that is used whole.
    try:
        _, ends = mapping.src_space.get_select_bounds()
    except RuntimeError:  # The selection is unlimited, and so takes what there is.
        return False
    return any(size <= end for size, end in zip(source.shape, ends, strict=False))


def _located(name: str, dataset: "Dataset", variable: str) -> Path | None:
    """Find a file where HDF5 looks for it, which the environment's `variable` may add to."""

    def places() -> Iterator[Path]:
        holder, wanted = Path(dataset.file.filename), Path(name)
        if wanted.is_absolute():
            yield wanted
            wanted = Path(wanted.name)
        for prefix in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield prefix.replace("${ORIGIN}", str(holder.parent)) / wanted
        yield from (folder / wanted for folder in (holder.parent, Path(), holder.resolve().parent))

    return next((place.absolute() for place in places() if place.exists()), None)


def names_of_targets(references: Array, dataset: "Dataset") -> Array:
    """Replace references by the names of the objects that they lead to, or by None."""
    h5py, file = optional_module("h5py", "hdf5"), dataset.file.id
    # HDF5 would search the whole file for each name.
    names = {h5py.h5o.get_info(file).addr: "/"}

    def note(name: bytes, info: Value) -> None:
        names[info.addr] = "/" + name.decode(errors="replace")

    def name_of(reference: Value) -> str | None:
        try:
            return names.get(h5py.h5o.get_info(h5py.h5r.dereference(reference, file)).addr)
        except (KeyError, ValueError):  # Its object was deleted.
            return None

    if references.size:
        h5py.h5o.visit(file, note, info=True)
    return object_array(name_of(r) if r else None for r in references.flat).reshape(
        references.shape
    )
