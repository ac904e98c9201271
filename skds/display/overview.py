"""What a set holds, without reading any of it."""

from skds.columns.base import VirtualColumn, buffers_of, nominal_row_bytes
from skds.columns.convert import is_view
from skds.columns.mapped import is_mapped
from skds.display.grid import Grid, Line
from skds.display.grouping import dtype_of, facts_of, group_name, grouped, shape_of
from skds.keys import name_of
from skds.ops.tables import Tables

_MOST_GROUPS = 12
_MOST_LINES = 48
_HEADER = ["group", "entry", "shape", "dtype", "size", "where", "note"]


def _bytes(value: object) -> int:
    if buffers := buffers_of(value):
        return sum(array.nbytes for array in buffers)
    if isinstance(value, VirtualColumn):
        return len(value) * nominal_row_bytes(value)
    return int(getattr(value, "nbytes", 0))


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def _cells(value: object) -> list[str]:
    shape = " x ".join("ragged" if n is None else f"{n:,}" for n in shape_of(value)) or "single"
    where = "mapped" if is_mapped(value) else "lazy" if is_view(value) else "RAM"
    size = _size(_bytes(value)) if hasattr(value, "dtype") else ""
    return [shape, dtype_of(value), size, where]


def overview(source: Tables) -> Grid:
    data, parts = source.data, source.parts
    facts = {key: facts_of(value) for key, value in data.items()}
    groups = grouped(facts, parts)
    counts = {
        g: sorted({n for key in keys if (n := facts[key][0]) is not None})
        for g, keys in groups.items()
    }
    title = f"{type(data).__name__}: {len(data):,} {'entry' if len(data) == 1 else 'entries'}"
    if total := sum(map(_bytes, data.values())):
        title += f", {_size(total)}"
    if uneven := sum(len(rows) > 1 for rows in counts.values()):
        title += "; row counts differ" + (f" in {uneven} of the groups" if len(groups) > 1 else "")
    grid = Grid(title, _HEADER, ["shape", "size"])

    # When there is not room for all, the groups and entries that are out of step come first.
    shown = set(sorted(groups, key=lambda group: len(counts[group]) < 2)[:_MOST_GROUPS])
    room = _MOST_LINES // max(1, len(shown))
    for group in filter(shown.__contains__, groups):
        keys = groups[group]
        rows = [facts[key][0] for key in keys]
        usual = max(dict.fromkeys(n for n in rows if n is not None), key=rows.count, default=None)
        odd = {key for key in keys if facts[key][0] not in (None, usual)}
        listed = set(sorted(keys, key=lambda key: key not in odd)[:room])
        for i, key in enumerate(filter(listed.__contains__, keys)):
            names = ["" if i else group_name(group, parts.tags), name_of(key - group)]
            note = f"rows differ from {usual:,}" if key in odd else ""
            grid.lines.append(Line([*names, *_cells(data[key]), note], not i, key in odd))
        if len(keys) > room:
            grid.lines.append(Line(["", f"{len(keys) - room:,} more"]))
    if len(groups) > len(shown):
        grid.lines.append(Line([f"{len(groups) - len(shown):,} more groups"], True))
    return grid
