"""What the names and attributes in the pickles of 0.1, 0.2 and 0.3 have become.

All names are relative to ``skds``. A name that has moved twice is followed from line to line.
This module loads with ``skds`` itself, so its functions import what they need when they run.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]
Upgrade: TypeAlias = Callable[[State], State]

# From a module that is gone to those that have its names.
GONE = {
    "caution": "errors",
    "columns.matrices": "",
    "engine.samplers": "engine.orders.samplers",
    "ops.features": "steps.stack steps.pad",
    "ops.scaling": "migrations.retired",
    "sources": "",
    "sources.arrays": "formats.arrays",
    "sources.arrow": "formats.arrow",
    "sources.cache": "io.range_cache",
    "sources.files": "io.files",
    "sources.hdf5": "formats.hdf5",
    "sources.joining": "formats.joining",
    "sources.parquet": "formats.parquet",
    "sources.root": "formats.root",
    "sources.stores": "io.stores",
    "sources.zarr": "formats.zarr",
    "sources.zarr_store": "formats.zarr_store",
    "steps.labels": "steps.impute steps.encode steps.classes",
    "steps.numbers": "steps.clip steps.log steps.standardize",
    "steps.plan": "steps.chain",
    "steps.shapes": "steps.stack steps.pad",
    "storage": "",
    "storage.manifest": "errors",
}

# From a class or function to what it became. What nothing replaces goes to `migrations.retired`.
MOVED = {
    "Scaler": "migrations.retired.Scaler",
    "columns.lazy.Shortcut": "columns.lazy.Computed",
    "columns.lazy.Windows": "columns.windows.Windows",
    "columns.matrices._Matrix": "migrations.retired.Attributes",
    "ops.reweighting._cells": "migrations.retired.inner_bins",
    "schema.Schema": "migrations.retired.Attributes",
    "schema.Seams": "migrations.retired.Seams",
    "steps.plan.Plan": "steps.chain.Chain",
}


def _set(state: State) -> State:
    """Turn the fields of a set's schema, which were pickled as they were, into its stored form."""
    from skds.migrations.schemas import upgraded_schema

    fields = state.get("_schema")
    if "_parts" in state:  # 0.1
        fields = {"declared": state.pop("_parts") - {"train", "valid", "validation", "val", "test"}}
    elif fields is not None and not isinstance(fields, dict):  # 0.2
        fields = vars(fields)
    if not fields or "format" in fields:
        return state
    stored = fields | {
        "parts": list(fields["declared"]),
        "seams": [[part, *seams] for part, seams in fields.get("seams", {}).items()],
        "features": list(fields.get("features", {}).items()),
    }
    parts = [*stored["parts"], *fields.get("former", ())]
    return state | {"_schema": {**upgraded_schema(stored), "parts": parts}}


def _recipe(state: State) -> State:
    """Turn the steps themselves, which 0.2 pickled, into their stored form."""
    from skds.steps.stored import to_json

    return {"json": to_json(state["_plan"])} if "_plan" in state else state


def _computed(state: State) -> State:
    """Replace the `Scaler` in a view that ``DSS.standardize`` made."""
    from skds.migrations.retired import as_function

    state.pop("_route", None)  # 0.3 read a stack of stored columns through a second view.
    return state | {"_func": as_function(state["_func"])}


def _zarr_array(state: State) -> State:
    """Keep only the place of the zarr array, which 0.2 pickled whole."""
    if (array := state.pop("_array", None)) is not None:
        state["_place"] = array.store, array.path
    return state


# From today's class to a function that brings a pickled instance's attributes up to date. It also
# gets those of subclasses, and those of today's pickles, which it must leave as they are.
RESHAPED: dict[str, Upgrade] = {
    "columns.lazy.Computed": _computed,
    "formats.zarr._Array": _zarr_array,
    "recipe.Recipe": _recipe,
    "schema.SchemaDict": _set,
}
