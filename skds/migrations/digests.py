"""How the loader states of 0.1 to 0.3 hashed Python objects: with the code of their classes."""

import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from skds.engine.fingerprints.references import codes_in, enclosed
from skds.engine.fingerprints.values import Hasher


def released_digest(value: object) -> str:
    return _ReleasedHasher().digest(value)


class _ReleasedHasher(Hasher):
    def __init__(self) -> None:
        self._seen: set[object] = set()

    def stand_in(self, value: Any) -> object:
        if isinstance(value, set | frozenset):
            return sorted(map(released_digest, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, ModuleType):
            name = value.__name__.partition(".")[0]
            version = (
                "0.1.0" if name == "skds" else getattr(sys.modules.get(name), "__version__", "")
            )
            return value.__name__, str(version)
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        return (
            [value.__wrapped__] if hasattr(type(value), "cache_info") else super().stand_in(value)
        )

    def _definition(self, value: FunctionType | type) -> object:
        if value in self._seen:
            return [value.__qualname__]
        self._seen.add(value)
        module = sys.modules.get(value.__module__)
        if _is_library(module) and "<" not in value.__qualname__:
            return module, value.__qualname__
        if isinstance(value, type):
            return value.__bases__, list(_members(value))
        names = sorted({name for code in codes_in(value.__code__) for name in code.co_names})
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        used += enclosed(value).values()
        for item in used:  # The list grows as it is read.
            if isinstance(item, ModuleType) and not _is_library(item):
                inner = (vars(item).get(name) for name in names)
                used.extend([m for m in inner if m is not None and all(m is not u for u in used)])
        return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), used


def _is_library(module: object) -> bool:
    package = getattr(module, "__name__", "__main__").partition(".")[0]
    if package in ("__main__", "skds"):
        return package == "skds"
    path = getattr(module, "__file__", None)
    return path is None or "-packages" in path or path.startswith(sysconfig.get_path("stdlib"))


def _members(owner: type) -> Iterator[tuple[str, object]]:
    for name, member in list(vars(owner).items()):
        if callable(member) or name[0] != "_" or isinstance(member, property | classmethod):
            yield name, member
        elif not name.startswith("__"):
            with suppress(Exception):
                pickle.dumps(member)
                yield name, member
