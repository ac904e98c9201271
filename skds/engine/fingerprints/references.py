"""What a function's code refers to: variables, imports, and the members of modules."""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")


class Reference(NamedTuple):
    """One value that a function reads. ``np.linalg.norm`` is `norm` of ``numpy.linalg``."""

    module: ModuleType | None  # None for a global of the function, or a variable that it encloses
    name: str
    value: object
    attributes: tuple[str, ...]  # those that the code goes on to take
    is_global: bool = False


class Unimported(NamedTuple):
    """The value of a reference to a module that was not imported."""

    name: str


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object and those of the functions and classes inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def enclosed(function: FunctionType) -> dict[str, object]:
    """Return the variables that a function has from the functions around it."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not assigned yet.
            variables[name] = cell.cell_contents
    return variables


def assigned(function: FunctionType) -> set[str]:
    """Return the global and enclosed variables that a function assigns."""
    return {
        step.argval
        for step in _steps(function)
        if step.opname == "STORE_GLOBAL"
        or (step.opname == "STORE_DEREF" and step.argval in function.__code__.co_freevars)
    }


def assigns_items(function: FunctionType) -> bool:
    """Tell whether a function has a statement like ``table[key] = value``."""
    return any(step.opname == "STORE_SUBSCR" for step in _steps(function))


def references(function: FunctionType, may_import: bool) -> Iterator[Reference]:
    """Yield what a function reads from outside itself, and from the modules that it imports."""
    steps = _steps(function)
    local = [(name, Reference(None, name, value, ())) for name, value in enclosed(function).items()]
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            try:
                local += _imported(function, steps[place - 2 :], may_import)
            except (ImportError, AttributeError):
                yield Reference(None, step.argval, Unimported(step.argval), ())
    outer = getattr(function, "__builtins__") | function.__globals__  # noqa: B009
    for opname, name, attributes in _loads(steps):
        starts = [reference for alias, reference in local if alias == name]
        if opname in _GLOBAL and name in outer:
            starts.append(Reference(None, name, outer[name], (), name in function.__globals__))
        for start in starts:
            yield _through_modules(start._replace(attributes=attributes))


def _steps(function: FunctionType) -> list[dis.Instruction]:
    steps = (step for code in codes_in(function.__code__) for step in dis.get_instructions(code))
    return [step for step in steps if step.opname != "EXTENDED_ARG"]


def _loads(steps: list[dis.Instruction]) -> list[tuple[str, str, tuple[str, ...]]]:
    """List each load of a variable once, with the attributes that are taken of it at once."""
    loads: list[tuple[str, str, list[str]]] = []
    attributes: list[str] = []
    for step in steps:
        if step.opname in _ATTRIBUTE:
            attributes.append(step.argval)
            continue
        attributes = []
        is_variable = step.opname in _GLOBAL or "FAST" in step.opname or "DEREF" in step.opname
        if "LOAD" in step.opname and is_variable:
            for name in _names(step):
                attributes = []
                loads.append((step.opname, name, attributes))
    return list(dict.fromkeys((opname, name, tuple(taken)) for opname, name, taken in loads))


def _names(step: dis.Instruction) -> tuple[str, ...]:
    """Return the variables of an instruction, which from Python 3.13 on may be two."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _imported(
    function: FunctionType, steps: list[dis.Instruction], may_import: bool
) -> list[tuple[str, Reference]]:
    """Run the import statement that `steps` start with, and list each name that it binds."""
    level, members, name = (step.argval for step in steps[:3])
    full_name = resolve_name("." * level + name, function.__globals__.get("__package__"))
    if not may_import and full_name not in sys.modules:
        raise ImportError(full_name)
    module = __import__(full_name, fromlist=members or ())
    aliases = (_names(step)[0] for step in steps if step.opname.startswith("STORE"))
    if members:
        return [(next(aliases), Reference(module, m, getattr(module, m), ())) for m in members]
    if steps[3].opname == "IMPORT_FROM":  # This is ``import package.module as alias``.
        module = sys.modules[full_name]
    return [(next(aliases), Reference(None, name, module, ()))]


def _through_modules(reference: Reference) -> Reference:
    while isinstance(module := reference.value, ModuleType) and reference.attributes:
        name, *rest = reference.attributes
        reference = Reference(module, name, getattr(module, name, None), tuple(rest))
    return reference
