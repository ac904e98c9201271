"""What a set holds, without reading any of it."""

from skds.columns.base import VirtualColumn, buffers_of, nominal_row_bytes
from skds.columns.convert import is_view
from skds.columns.mapped import is_mapped
from skds.display.grid import Grid, Line
from skds.display.grouping import group_name, grouped
from skds.keys import listing, name_of
from skds.meaning import Meaning
from skds.ops.origins import FILES
from skds.ops.tables import Tables, row_count, shape_of
from skds.schema import Schema

_MOST_GROUPS = 12
_MOST_LINES = 48
_MOST_NAMES = 4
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
    return [shape, str(getattr(value, "dtype", type(value).__name__)), size, where]


def _column_note(meaning: Meaning) -> str:
    notes = {
        "classes": listing(
            (str(name) for name in meaning.classes if name is not None), _MOST_NAMES
        ),
        "features": listing(meaning.features, _MOST_NAMES),
        "unit": meaning.unit,
        "zone": meaning.zone,
        "mask": name_of(meaning.mask),
    }
    said = ["weights"] * meaning.is_weight + [f"{n}: {note}" for n, note in notes.items() if note]
    return "source files" if meaning.listed_in == FILES else "; ".join(said)


def _rows_notes(schema: Schema) -> list[str]:
    """Say how rows relate, where that restricts a split."""
    spans = {known.overlap.span for known in schema.lineages.values() if known.overlap}
    return sorted({"windows" if span > 1 else "rows may share a source row" for span in spans})


def overview(source: Tables) -> Grid:
    data = source.data
    sizes = {key: row_count(value) for key, value in data.items()}
    groups = grouped(source, data)
    counts = {g: {sizes[key] for key in keys} - {None} for g, keys in groups.items()}
    title = f"{type(data).__name__}: {len(data):,} {'entry' if len(data) == 1 else 'entries'}"
    if total := sum(map(_bytes, data.values())):
        title += f", {_size(total)}"
    if uneven := sum(len(rows) > 1 for rows in counts.values()):
        title += "; row counts differ" + (f" in {uneven} of the groups" if len(groups) > 1 else "")
    grid = Grid("; ".join([title, *_rows_notes(source.schema)]), _HEADER, ["size"])

    # When there is not room for all, the groups and entries that are out of step come first.
    shown = set(sorted(groups, key=lambda group: len(counts[group]) < 2)[:_MOST_GROUPS])
    room = _MOST_LINES // max(1, len(shown))
    for group in filter(shown.__contains__, groups):
        keys = groups[group]
        rows = [sizes[key] for key in keys]
        usual = max(dict.fromkeys(n for n in rows if n is not None), key=rows.count, default=None)
        odd = {key for key in keys if sizes[key] not in (None, usual)}
        listed = set(sorted(keys, key=lambda key: key not in odd)[:room])
        for i, key in enumerate(filter(listed.__contains__, keys)):
            # The tags that hold others come first, as in jets/pt and tracks/pt.
            entry = group_name(key - group, key - source.schema.outer)
            names = ["" if i else group_name(group, source.part_tags), entry]
            notes = [
                f"rows differ from {usual:,}" if key in odd else "",
                _column_note(source.schema.meaning(key)),
            ]
            note = "; ".join(filter(None, notes))
            grid.lines.append(Line([*names, *_cells(data[key]), note], not i, key in odd))
        if len(keys) > room:
            grid.lines.append(Line(["", f"{len(keys) - room:,} more"]))
    if len(groups) > len(shown):
        grid.lines.append(Line([f"{len(groups) - len(shown):,} more groups"], True))
    return grid
