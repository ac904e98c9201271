"""Giving workers the variables of the user's modules, as the calling process has them.

A pickle names a module's functions and classes, and a worker imports them afresh. So the variables
that they read are compared by their digests, and those that differ are sent.
"""

import copyreg
import importlib
import pickle
import random
import re
import sys
from contextlib import suppress
from functools import reduce
from importlib.machinery import SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from skds.engine.fingerprints.functions import MEMO, PLAIN, CodeHasher, Definition, home_of, members
from skds.engine.fingerprints.libraries import is_installed
from skds.engine.fingerprints.references import (
    assigned,
    assigns_items,
    codes_in,
    enclosed,
    references,
)
from skds.sending import pickled_for_worker

# With one state, all workers would draw the same numbers.
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_DEFAULTS = "__defaults__", "__kwdefaults__"
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")


class Variable(NamedTuple):
    module: str
    path: tuple[str, ...]  # within the module, such as a class and its attribute

    def __str__(self) -> str:
        return ".".join([self.module, *self.path])

    def owner(self) -> object:
        return _member(importlib.import_module(self.module), self.path[:-1])


class ModuleState(CodeHasher):
    """The variables of the user's modules that a function leads to, as they are now."""

    def __init__(self, function: object) -> None:
        self.digests: dict[Variable, str] = {}
        self._values: dict[Variable, object] = {}
        # The functions set these themselves, as when each process opens a file once.
        self._assigned: set[Variable] = set()
        self._filled: set[Variable] = set()
        # By id, and by whether a pickle holds the definition itself and not just its name.
        self._definitions: dict[tuple[int, bool], Definition] = {}
        self._waiting: list[tuple[Definition, bool]] = []
        self._is_in_pickle = False
        self._open: list[Definition] = []
        self.value_digest(function, is_in_pickle=True)
        while self._waiting:
            self._visit(*self._waiting.pop())

    @property
    def functions(self) -> list[FunctionType]:
        """The functions whose code a worker reads from a file."""
        imported = [d for (_, is_sent), d in self._definitions.items() if not is_sent]
        return [d for d in imported if isinstance(d, FunctionType) and _is_imported(home_of(d))]

    def refuse_edited_code(self) -> None:
        """Raise if a new worker would import other code than this process runs."""
        on_disk: dict[str, set[str]] = {}
        for function in self.functions:
            name = home_of(function)
            loader = sys.modules[name].__loader__
            # Another loader may rewrite the code, and a generated function is in no file.
            if type(loader) is not SourceFileLoader or loader.path != function.__code__.co_filename:
                continue
            if name not in on_disk:
                code = loader.get_code(loader.name)
                on_disk[name] = set(map(self.digest, codes_in(code))) if code else set()
            if self.digest(function.__code__) not in on_disk[name]:
                raise RuntimeError(
                    f"{name}.{function.__qualname__} was edited after it was imported, so workers "
                    f"would run other code. Reload {name} or restart Python, or pass workers=0."
                )

    def pickled(self, differences: dict[Variable, bool]) -> dict[Variable, bytes]:
        """Pickle the values of the variables that `differing` found, or refuse."""
        pickles = {}
        for variable, is_empty in differences.items():
            try:
                pickles[variable] = pickled_for_worker(self._values[variable])
            except Exception as error:
                if not (variable in self._assigned or (variable in self._filled and is_empty)):
                    raise TypeError(
                        f"{variable} has changed since its module was imported, and cannot be sent "
                        f"to workers: {error}. Set it in the module, or use threads= for workers=."
                    ) from error
        # A flag such as `is_open` must not arrive without the file that it tells of.
        is_whole = differences.keys() & self._assigned <= pickles.keys()
        return {v: value for v, value in pickles.items() if is_whole or v not in self._assigned}

    def value_digest(self, value: object, is_in_pickle: bool = False) -> str:
        """Hash a value, and note the functions, classes and modules in it for a visit."""
        self._is_in_pickle = is_in_pickle
        try:
            return self.digest(value)
        except Exception:  # It may hold itself, which only a pickle with a memo can.
            return self.digest(_pickle_or_repr(value))

    def stand_in(self, value: Any) -> object:
        if type(value) in PLAIN or type(value) in copyreg.dispatch_table:
            return None
        if isinstance(value, FunctionType | type | ModuleType):
            return self._definition(value)
        if isinstance(value, MEMO):
            return [value.__wrapped__]
        if isinstance(value, _GENERATORS):
            return "generator"
        if (plain := super().stand_in(value)) is not None:
            return plain
        try:
            value.__reduce_ex__(5)
        except Exception:
            return _pickle_or_repr(value)
        return None

    def _definition(self, value: Definition) -> object:
        home = home_of(value)
        name = home, getattr(value, "__qualname__", "")
        is_sent = self._is_in_pickle and not _has_importable_name(value)
        is_followed = not is_installed(home) or bool(isinstance(value, FunctionType) and is_sent)
        if is_followed and (id(value), is_sent) not in self._definitions:
            self._definitions[id(value), is_sent] = value
            self._waiting.append((value, is_sent))
        if self._is_in_pickle:
            return name
        if not (is_installed(home) or _is_imported(home)):  # It would be sent with its globals.
            return name, _pickle_or_repr(value)
        # After its module is reloaded, a class's name leads to another class.
        is_nameless = isinstance(value, type) and is_followed and not _has_importable_name(value)
        if not (isinstance(value, FunctionType) or is_nameless) or value in self._open:
            return name
        self._open.append(value)
        try:
            if not isinstance(value, FunctionType):
                return name, self.digest(members(value))
            return name, value.__code__, self.digest((value.__defaults__, enclosed(value)))
        finally:
            self._open.pop()

    def _visit(self, definition: Definition, is_sent: bool) -> None:
        """Note the variables of a function, class or module, unless they are sent with it."""
        path = _path_of(definition)
        if isinstance(definition, FunctionType):
            defaults = {name: getattr(definition, name) for name in _DEFAULTS}
            attributes = {k: v for k, v in defaults.items() if v} | vars(definition)
            self._visit_references(definition, is_sent)
        else:
            bases = {"__bases__": definition.__bases__} if isinstance(definition, type) else {}
            attributes = members(definition) | bases
        for name, value in attributes.items():
            if _has_importable_name(definition):
                self._note(Variable(_module_name(definition), (*path, name)), value)
            else:
                self.value_digest(value, is_sent)

    def _visit_references(self, function: FunctionType, is_sent: bool) -> None:
        names, fills_dicts = assigned(function), assigns_items(function)
        for module, name, value, _, is_global in references(function, may_import=False):
            owner = module.__name__ if module else home_of(function)
            if module is None and (is_sent or not is_global):
                self.value_digest(value, is_sent)
            elif not is_installed(owner):
                self._note(variable := Variable(owner, (name,)), value)
                if name in names:
                    self._assigned.add(variable)
                if fills_dicts and isinstance(value, dict):
                    self._filled.add(variable)

    def _note(self, variable: Variable, value: object) -> None:
        if variable not in self._values:
            self._values[variable], digest = value, self.value_digest(value)
            if _is_imported(variable.module):
                self.digests[variable] = digest


def _member(owner: object, path: tuple[str, ...]) -> object:
    return reduce(lambda outer, name: getattr(outer, name, None), path, owner)


def _module_name(definition: Definition) -> str:
    return (
        definition.__name__ if isinstance(definition, ModuleType) else definition.__module__ or ""
    )


def _path_of(definition: Definition) -> tuple[str, ...]:
    return () if isinstance(definition, ModuleType) else tuple(definition.__qualname__.split("."))


def _has_importable_name(definition: Definition) -> bool:
    """Tell whether a pickle holds only the name of a definition."""
    name = _module_name(definition)
    if not (is_installed(name) or _is_imported(name)):
        return False
    return name == "builtins" or _member(sys.modules.get(name), _path_of(definition)) is definition


def _is_imported(module: str) -> bool:
    """Tell whether a worker imports this module of the user's by its name."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    is_by_value = module in cloudpickle.list_registry_pickle_by_value()
    return module != "__main__" and spec is not None and not (is_by_value or is_installed(module))


def _pickle_or_repr(value: object) -> bytes | str:
    try:
        return cloudpickle.dumps(value)
    except Exception:
        return _ADDRESS.sub("", repr(value))


def differing(digests: dict[Variable, str]) -> dict[Variable, bool]:
    """Find, in a worker, the variables without these digests, and whether each is an empty dict."""
    hasher, differences = ModuleState(None), {}
    for variable, digest in digests.items():
        with suppress(ImportError):  # Then the worker has no use for it.
            owner, name = variable.owner(), variable.path[-1]
            value = getattr(owner, "__dict__", {}).get(name, getattr(owner, name, None))
            if owner is not None and hasher.value_digest(value) != digest:
                differences[variable] = isinstance(value, dict) and not value
    return differences


def assign(pickles: dict[Variable, bytes]) -> None:
    """Set, in a worker, each variable to its value."""
    for variable, value in pickles.items():
        setattr(variable.owner(), variable.path[-1], pickle.loads(value))
