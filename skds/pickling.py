"""Pickles that name a class as ``skds.<name>``, and so outlive the module that defines it."""

import copyreg
import sys
from pickle import UnpicklingError
from typing import Any, TypeVar

T = TypeVar("T")
Reduced = tuple[Any, ...]

_NEW_OBJECT = vars(copyreg)["__newobj__"]


def public(item: T) -> T:
    """Let pickles name this function, or the class of these instances, as ``skds.<name>``."""
    if isinstance(item, type):
        # With another `__module__`, `inspect` would look for the class's source in the wrong file.
        copyreg.pickle(item, _reduce_by_name)
    else:
        item.__module__ = "skds"
    return item


def _reduce_by_name(value: Any) -> Reduced:
    make, arguments, *rest = value.__reduce_ex__(2)
    if make is _NEW_OBJECT:
        return _unpickle, (type(value).__name__, None), *rest
    if make is type(value):
        return _unpickle, (type(value).__name__, arguments), *rest
    return make, arguments, *rest


def for_this_version(reduced: Reduced) -> Reduced:
    """Make a reduced set refuse to load in another version, before any of its entries is read."""
    cls, arguments, *rest = reduced
    is_public = copyreg.dispatch_table.get(cls) is _reduce_by_name
    version = sys.modules["skds"].__version__
    return _unpickle, (cls.__name__ if is_public else cls, arguments, version), *rest


@public
def _unpickle(
    cls: str | type, arguments: tuple[object, ...] | None, version: str | None = None
) -> object:
    """Make an instance for pickle to fill. Without `arguments`, its ``__init__`` does not run."""
    skds = sys.modules["skds"]
    if version not in (None, skds.__version__):
        raise UnpicklingError(
            f"This lazy or mapped set was pickled by skds {version}, and only that version can "
            f"load it; this is {skds.__version__}. Open its files again, or load it with skds "
            f"{version} and save it with to_npy()."
        )
    kind: Any = getattr(skds, cls) if isinstance(cls, str) else cls
    return kind.__new__(kind) if arguments is None else kind(*arguments)
