"""The warning and the errors that skds defines."""

import inspect
import warnings

from skds.pickling import public


@public
class SkdsWarning(UserWarning):
    """A call is slower than it could be, or has changed a form while it kept every value.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", SkdsWarning)
    ...     batches = list(DSS(x=np.arange(10)).loader(4))
    """


@public
class StorageError(OSError, ValueError):
    """A saved set is damaged, incomplete, or from a newer version of skds.

    Examples
    --------
    >>> issubclass(StorageError, OSError) and issubclass(StorageError, ValueError)
    True
    """


def changed_file(name: object) -> StorageError:
    return StorageError(f"{name} was changed or removed after it was opened. Open it again.")


def misread(finding: str) -> RuntimeError:
    return RuntimeError(f"{finding}. This is a fault in skds: please report it.")


def warn(message: str) -> None:
    """Warn at the user's own line."""
    frame, level, outermost = inspect.currentframe(), 1, 1
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package == "skds":
            outermost = level
        elif package not in ("contextlib", "functools"):
            break
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SkdsWarning, stacklevel=outermost + 1)
