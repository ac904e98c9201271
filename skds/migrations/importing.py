"""Applies the tables of `skds.migrations.pickles` to modules as they are imported.

Pickle finds a class with ``getattr`` on its module, and fills an instance through ``__setstate__``.
It has no other hook that works under a plain ``pickle.load``, so both are added here, from outside.
"""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from skds.migrations.pickles import GONE, MOVED, RESHAPED, State, Upgrade


def moved_name(module: str, name: str) -> object:
    """Return what a name of a module has become, or raise an AttributeError."""
    old = module.removeprefix("skds").lstrip(".")
    places = [f"{new}.{name}" for new in GONE.get(old, "").split() if not name.startswith("__")]
    for place in MOVED.get(f"{old}.{name}".lstrip("."), "").split() or places:
        new_module, _, new_name = f"skds.{place}".rpartition(".")
        if hasattr(home := importlib.import_module(new_module), new_name):
            return getattr(home, new_name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _set_attributes(instance: object, state: State) -> None:
    vars(instance).update(state)


def _upgrade_on_loading(cls: Any, upgrade: Upgrade) -> None:
    set_state = getattr(cls, "__setstate__", _set_attributes)

    def set_upgraded_state(self: object, state: State) -> None:
        set_state(self, upgrade(dict(state)))

    cls.__setstate__ = set_upgraded_state


class _Translating(Loader):
    """Runs a module, unless it is gone, and then adds its translations."""

    def __init__(self, loader: Loader | None) -> None:
        self._loader = loader

    def exec_module(self, module: Any) -> None:
        if self._loader is not None:
            module.__loader__ = module.__spec__.loader = self._loader
            self._loader.exec_module(module)
        vars(module)["__getattr__"] = partial(moved_name, module.__name__)
        for place, upgrade in RESHAPED.items():
            home, _, name = f"skds.{place}".rpartition(".")
            if home == module.__name__:
                _upgrade_on_loading(vars(module)[name], upgrade)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("skds."):
            return None
        module = name.removeprefix("skds.")
        if module in GONE:
            return ModuleSpec(name, _Translating(None), is_package=True)
        is_listed = any(place.rpartition(".")[0] == module for place in (*MOVED, *RESHAPED))
        if is_listed and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _Translating(spec.loader)
            return spec
        return None


# It comes first, since an old checkout may have left empty folders that would pass for packages.
sys.meta_path.insert(0, _Finder())
