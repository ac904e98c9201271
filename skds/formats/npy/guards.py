"""What keeps a save from deleting or misaligning the entries that a directory holds."""

from collections.abc import Container, Iterable, Iterator

from skds.formats.overwriting import RowCounts
from skds.keys import Key, listing, show
from skds.ops.tables import Tables
from skds.schema import Schema


def refuse_dropping(
    place: object, saved: Iterable[Key], new: Container[Key], can_merge: bool = True
) -> None:
    if lacking := [show(key) for key in saved if key not in new]:
        merging = ", clean=False to keep those entries" if can_merge else ""
        raise FileExistsError(
            f"Saving to {place} would delete {listing(lacking, 5)}, which this set lacks. Pass "
            f"clean=True to replace the saved set{merging}, or choose another place."
        )


def refuse_misaligning(place: object, saved: RowCounts, added: RowCounts, schema: Schema) -> None:
    """Raise if an added entry joins the columns of a saved table, but has another row count."""
    for key, other in _table_mates(saved, added, schema):
        if added[key] != saved[other]:
            raise FileExistsError(
                f"{show(key)} has {added[key]:,} rows, but {show(other)} in {place} has "
                f"{saved[other]:,}, so their rows would not line up. Save all columns of that "
                "table together, or pass force=True."
            )


def refuse_restarting(place: object, saved: RowCounts, added: RowCounts, schema: Schema) -> None:
    """Raise if appended entries would replace a whole saved table, as if to continue it."""
    tables = Tables({key: range(rows) for key, rows in saved.items()}, schema).aligned
    if replaced := [key for keys in tables.values() if added.keys() >= {*keys} for key in keys]:
        raise FileExistsError(
            f"An appender adds no rows to a saved set, so it would replace all rows of "
            f"{listing(map(show, replaced), 5)} in {place}. To add rows, append the saved set "
            "first and leave out clean=False. To replace these entries, pass force=True."
        )


def _table_mates(saved: RowCounts, added: RowCounts, schema: Schema) -> Iterator[tuple[Key, Key]]:
    """Pair each entry that is new, or has a new length, with a kept column of its table."""
    merged = Tables({key: range(rows) for key, rows in {**saved, **added}.items()}, schema)
    for keys in merged.aligned.values():
        if kept := [key for key in keys if key not in added]:
            yield from (
                (key, kept[0]) for key in keys if added.get(key) not in (None, saved.get(key))
            )
