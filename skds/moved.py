"""Where the names that old pickles hold are now.

A pickle names each class and function by its module. The public ones name ``skds`` itself, so only
private names, such as the views of a lazy set, need a line here when they move.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")

# From a module that is gone to those that have its names, or from a name to what it became.
MOVED = {
    "caution": "errors",
    "engine.samplers": "engine.orders.samplers",
    "ops.features": "steps.stack steps.pad",
    "ops.scaling": "steps.scaler",
    "schema.Seams": "schema.RowGaps",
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
    "steps.plan.Plan": "steps.chain.Chain",
    "steps.shapes": "steps.stack steps.pad",
    "storage": "",
    "storage.manifest": "errors",
}


def public(item: T) -> T:
    """Let pickles and messages name this class or function as ``skds.<name>``."""
    item.__module__ = "skds"
    return item


def _found(module: str, name: str) -> object:
    old = module.removeprefix("skds.")
    places = [f"{new}.{name}" for new in MOVED.get(old, "").split() if not name.startswith("__")]
    for place in MOVED.get(f"{old}.{name}", "").split() or places:
        new_module, _, new_name = f"skds.{place}".rpartition(".")
        if hasattr(found := importlib.import_module(new_module), new_name):
            return getattr(found, new_name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def old_names(module: str) -> Callable[[str], object]:
    """The ``__getattr__`` of a module from which names have moved."""
    return partial(_found, module)


class _GoneModules(MetaPathFinder, Loader):
    """Gives pickle a module in place of each that is gone."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_ours = name.startswith("skds.") and name.removeprefix("skds.") in MOVED
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = old_names(module.__name__)


# First, since an old checkout may have left empty folders that would pass for these packages.
sys.meta_path.insert(0, _GoneModules())
