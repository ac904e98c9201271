"""The columns that say which file a row is from, and the lists of names that a whole set shares."""

from skds.keys import Key
from skds.meaning import joined_meaning
from skds.ops.conforming import recoded
from skds.schema import Schema, SchemaDict, schema_of, with_schema

FILE, ENTRY = frozenset({"file"}), frozenset({"entry"})
FILES = "files"

# A set has one list of source files and one of class folders, in which all its groups count.
_SHARED_LISTS = FILES, "classes"


def file_names(schema: Schema) -> list[str]:
    """Return the names of the files that the column ``file`` counts in."""
    return next((list(map(str, schema.meanings[k].classes)) for k in _listed(schema, FILES)), [])


def _listed(schema: Schema, attr: str) -> list[Key]:
    return [key for key, meaning in schema.meanings.items() if meaning.listed_in == attr]


def numbered_alike(data: SchemaDict, added: SchemaDict) -> SchemaDict:
    """Lengthen the lists of `data` by those of a set that joins it, and renumber that set."""
    for attr in _SHARED_LISTS:
        ours, theirs = schema_of(data), schema_of(added)
        if not (keys := _listed(theirs, attr)) or not (known := _listed(ours, attr)):
            continue
        both = {"the set": ours.meaning(known[0]), "the added one": theirs.meaning(keys[0])}
        new = joined_meaning(keys[0], both)
        entries = {key: recoded(key, added[key], theirs.meaning(key), new) for key in keys}
        data._schema = ours.listing_classes(known, attr, new.classes)
        schema = theirs.listing_classes(keys, attr, new.classes)
        added = with_schema(added, schema, dict(added.items()) | entries)
    return added
