"""Digests of what functions do: their code, and all that it refers to."""

import gc
import re
import sys
import threading
from functools import cached_property, lru_cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import PurePath
from pickle import PickleBuffer
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, TypeAlias

import numpy as np

from skds.columns.mapped import adopt
from skds.engine.fingerprints.libraries import Opaque, is_installed, is_library, versioned
from skds.engine.fingerprints.references import (
    Reference,
    Unimported,
    assigned,
    codes_in,
    enclosed,
    references,
)
from skds.engine.fingerprints.values import Hasher, place_in_file
from skds.io.paths import is_url
from skds.io.stores import Store

Definition: TypeAlias = FunctionType | type | ModuleType

MEMO: Any = type(lru_cache(abs))
_COMPILED_METHODS = MethodDescriptorType, WrapperDescriptorType
_LOCKS = type(threading.Lock()), type(threading.RLock())
_SCALARS = str, bytes, int, float, complex, np.generic, PurePath
PLAIN = {type(None), bool, str, bytes, list, tuple, dict, PickleBuffer}
# Python's audit events do not tell of these methods of paths.
_FILE_QUERIES = {"exists", "is_dir", "is_file", "stat"}
# These readers take URLs too.
_READER = re.compile(r"(numpy|pandas)\b.*\.(read_\w+|loadtxt|genfromtxt)$")


def function_digest(function: object) -> str:
    """Hash all that decides a function's results, save the files it opens, or raise `Opaque`."""
    try:
        first, second = (_Follower().follow(function) for _ in range(2))
    except Opaque:
        raise
    except Exception as error:  # Pickling and importing run the user's code.
        raise Opaque(f"{type(error).__name__}: {error}") from error
    if first != second:
        raise Opaque("an object that pickles differently each time")
    return first


def outline_digest(function: object) -> str:
    """Hash the code and the plain settings of an opaque function, to tell it from others."""
    owner = function.__self__ if isinstance(function, MethodType) else function
    home = home_of(owner if isinstance(owner, FunctionType) else type(owner))
    is_ours = home.partition(".")[0] == "skds"
    if isinstance(owner, FunctionType):
        state = enclosed(owner) if is_ours else {}
    else:
        state = getattr(owner, "__dict__", {}) if is_ours or not is_installed(home) else {}
    if is_ours:  # It wraps the user's function, and its other settings count in full.
        state = {name: _digest_or_outline(value) for name, value in state.items()}
    call = vars(type(owner)).get("__call__")
    return _Outliner().digest((function, call, tuple(state.items())))


def _digest_or_outline(value: object) -> str:
    try:
        return function_digest(value)
    except Opaque:
        return outline_digest(value)


def members(namespace: type | ModuleType) -> dict[str, object]:
    """Return the members of a class or module that may bear on results."""
    return {
        name: member
        for name, member in vars(namespace).items()
        if isinstance(member, FunctionType | staticmethod | classmethod)
        or not (name.startswith("__") or name == "_abc_impl" or isinstance(member, _LOCKS))
        if not (isinstance(member, ModuleType) and is_installed(member.__name__))
    }


def home_of(definition: Definition) -> str:
    """Name the module that holds a definition. A decorator may have changed ``__module__``."""
    if isinstance(definition, FunctionType):
        return definition.__globals__.get("__name__", "__main__")
    return definition.__name__ if isinstance(definition, ModuleType) else definition.__module__


class CodeHasher(Hasher):
    """Hashes values that hold code."""

    def stand_in(self, value: Any) -> object:
        if isinstance(value, CodeType):
            names = value.co_qualname, value.co_names, value.co_varnames, value.co_freevars
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            return value.co_code, value.co_exceptiontable, value.co_consts, names, signature
        if isinstance(value, staticmethod | classmethod):
            return type(value).__name__, value.__func__
        if isinstance(value, MethodType):
            return "method", value.__func__, value.__self__
        if isinstance(value, property):
            return "property", value.fget, value.fset
        if isinstance(value, cached_property):
            return "property", value.func
        if isinstance(value, Store) and value.is_remote:  # Its pickle differs between processes.
            return value.address(value.path)
        if isinstance(value, np.memmap):  # It may be larger than memory.
            return str(value.dtype), value.shape, place_in_file(adopt(value)) or np.asarray(value)
        if isinstance(value, np.ndarray) and not is_library(type(value).__module__):
            return np.asarray(value), type(value), vars(value)  # It may have a unit.
        return super().stand_in(value)


class _Follower(CodeHasher):
    """Hashes a value, and then each function, class and module that it leads to, once.

    A definition stands in a pickle as its number, so cycles end and repeats stay apart.
    """

    def __init__(self) -> None:
        self._definitions: list[Definition] = []
        self._numbers: dict[int, int] = {}
        self._library_names: set[str] = set()
        self._attributes: set[str] = set()
        self._has_url = self._has_at_sign = False

    def follow(self, value: object) -> str:
        digests = [self.digest(value)]
        for definition in self._definitions:  # The list grows as it is read.
            digests.append(self.digest(self._parts(definition)))
        self._refuse_unseen_reads()
        return Hasher().digest(digests)

    def stand_in(self, value: Any) -> object:
        if type(value) is str:
            self._has_url = self._has_url or is_url(value)
            self._has_at_sign = self._has_at_sign or "@" in value
        if type(value) in PLAIN:
            return None
        if isinstance(value, FunctionType | type | ModuleType):
            return self._definition(value)
        if isinstance(value, MEMO):
            return value.__wrapped__, _remembered(value)
        if isinstance(value, np.ufunc):
            return self._compiled(_module_of(value), value.__name__)
        if (plain := super().stand_in(value)) is not None:
            return plain
        if _is_compiled_function(value):
            return self._compiled(value.__module__ or "", value.__qualname__)
        self._definition(type(value))  # Its pickle may not name its class.
        return None

    def _definition(self, value: Definition) -> object:
        home = home_of(value)
        if is_library(home):
            if isinstance(value, ModuleType):
                return versioned(home, is_whole_module=True)
            if is_library(value.__module__ or "") and "<" not in value.__qualname__:
                return self._compiled(value.__module__, value.__qualname__)
        elif _is_compiled(value):
            raise Opaque(f"the compiled code of {home}")
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._definitions)
            self._definitions.append(value)
        return "definition", self._numbers[id(value)]

    def _compiled(self, module: str, name: str) -> object:
        if not is_library(module):
            raise Opaque(f"the compiled code of {name}")
        self._library_names.add(f"{module}.{name}")
        return versioned(f"{module}.{name}")

    def _parts(self, definition: Definition) -> object:
        """Return all that a function, class or module consists of."""
        if isinstance(definition, ModuleType):
            return members(definition)
        if isinstance(definition, type):
            return definition.__name__, type(definition), definition.__bases__, members(definition)
        code, home = definition.__code__, home_of(definition)
        if is_library(home):  # It is a library's closure or lambda.
            variables = [self._compiled(home, code.co_qualname), enclosed(definition)]
        else:
            variables = list(map(self._referred, references(definition, may_import=True)))
            self._attributes.update(*(inner.co_names for inner in codes_in(code)))
        attributes = {k: v for k, v in vars(definition).items() if not k.startswith("__")}
        return code, definition.__defaults__, definition.__kwdefaults__, attributes, variables

    def _referred(self, reference: Reference) -> object:
        """Return the value of a reference, after a look at the library's name that it spells."""
        module, name, value, attributes, _ = reference
        if isinstance(value, Unimported):
            raise Opaque(f"{name}, which cannot be imported yet")
        if module is not None and is_library(module.__name__):
            spelt = self._compiled(module.__name__, ".".join([name, *attributes]))
            return spelt if callable(value) else (spelt, value)
        if isinstance(value, type) and is_library(value.__module__):
            return self._compiled(value.__module__, ".".join([value.__qualname__, *attributes]))
        return value

    def _refuse_unseen_reads(self) -> None:
        names = sorted(self._library_names)
        queries = sorted(self._attributes & _FILE_QUERIES)
        if queries and any(name.startswith("pathlib.") for name in names):
            raise Opaque(f"Path.{queries[0]}")
        if self._has_at_sign and self._attributes & {"eval", "query"}:
            raise Opaque("a query of pandas, which finds variables by their names")
        if self._has_url and (readers := list(filter(_READER.match, names))):
            raise Opaque(f"{readers[0]} with a URL")


def _is_compiled(definition: Definition) -> bool:
    """Tell whether a class or module has no Python source to follow."""
    if isinstance(definition, FunctionType):
        return False
    methods = [m for m in vars(definition).values() if isinstance(m, _COMPILED_METHODS)]
    if any(method.__objclass__ is definition for method in methods):
        return True
    path = getattr(sys.modules.get(home_of(definition)), "__file__", None) or ""
    return path.endswith(tuple(EXTENSION_SUFFIXES))


def _is_compiled_function(value: object) -> bool:
    """Tell a function of C or Cython, which pickles as its bare name, from a bound method."""
    is_compiled = isinstance(value, BuiltinFunctionType) or "cython_" in type(value).__name__
    return is_compiled and isinstance(value.__reduce__(), str)


def _module_of(ufunc: np.ufunc) -> str:
    """Name the library that has a ufunc, which may not tell by itself."""
    for name in ("numpy", "numpy.strings", "scipy.special"):
        if getattr(sys.modules.get(name), ufunc.__name__, None) is ufunc:
            return name
    return "__main__"


def _remembered(memo: Any) -> list[object]:
    """List what an ``lru_cache`` holds. It may come from a file that will not be opened again."""

    def is_content(item: object) -> bool:
        first = next(iter(item.values()), None) if type(item) is dict else None
        is_index = type(first).__name__ == "_lru_list_elem"
        return not (is_index or item is vars(memo) or isinstance(item, type))

    return list(filter(is_content, gc.get_referents(memo)))


class _Outliner(CodeHasher):
    """Hashes code, numbers and text. Every other object counts by the name of its type."""

    def __init__(self) -> None:
        self._seen: list[FunctionType] = []

    def stand_in(self, value: Any) -> object:
        if isinstance(value, FunctionType) and not is_installed(home_of(value)):
            return self._function(value)
        if isinstance(value, partial):
            return value.func, value.args, tuple(value.keywords.items())
        if isinstance(value, (*_SCALARS, CodeType, FunctionType, MethodType, frozenset, type)):
            return super().stand_in(value)
        return None if value is None or type(value) is tuple else type(value).__name__

    def _function(self, function: FunctionType) -> object:
        if function in self._seen:
            return self._seen.index(function)
        self._seen.append(function)
        names = sorted({name for code in codes_in(function.__code__) for name in code.co_names})
        scope = function.__globals__
        variables = {name: scope[name] for name in names if name in scope} | enclosed(function)
        counters = assigned(function)
        settings = tuple(item for item in variables.items() if item[0] not in counters)
        keywords = tuple((function.__kwdefaults__ or {}).items())
        return function.__code__, function.__defaults__, keywords, settings
