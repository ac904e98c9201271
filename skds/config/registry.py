"""The things that a configuration may name."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Literal, TypeVar

from skds.config.checks import check_type
from skds.keys import listing, suggestion
from skds.pickling import public
from skds.skdict import Value

F = TypeVar("F", bound=Callable[..., Value])
_Role = Literal["source", "step", "filter", "load", "transform", "sampler", "format"]

# How many arguments each kind of function gets before its options.
_LEADING = {
    "source": 0,
    "step": 1,
    "filter": 1,
    "load": 1,
    "transform": 2,
    "sampler": 0,
    "format": 1,
}
_REGISTERED: dict[str, dict[str, Callable[..., Value]]] = {kind: {} for kind in _LEADING}


def refuse_unknown(what: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise ValueError(
                f"Unknown {what} {name!r}.{suggestion([name], known)} "
                f"The choices are: {', '.join(known) or 'none'}."
            )


@public
def register(kind: _Role, name: str | None = None) -> Callable[[F], F]:
    """Make a function available to `from_config`. A later one of the same name replaces it.

    Parameters
    ----------
    kind : str
        How the function is called, where ``options`` come from the configuration:

        - ``"source"``: ``(**options)``, returning a set or a mapping of arrays
        - ``"step"``: ``(data, **options)``, returning a set
        - ``"filter"``: ``(data, **options)``, returning a mask of the rows to keep
        - ``"load"``: ``(value, **options)``, for each row of an entry
        - ``"transform"``: ``(batch, rng, **options)``, returning a batch
        - ``"sampler"``: ``(**options)``, returning a `Sampler`
        - ``"format"``: ``(loader, **options)``, returning what `from_config` does
    name : str, optional
        By default, the function's own.

    Examples
    --------
    >>> @register("source")
    ... def counting(rows):
    ...     return {"x": np.arange(rows)}
    >>> len(from_config({"source": {"name": "counting", "rows": 6}, "loader": {"batch_size": 2}}))
    3
    """
    if not isinstance(kind, str):
        raise TypeError('register needs the kind of function, as in @register("source").')
    refuse_unknown("kind", [kind], _LEADING)

    def add(func: F) -> F:
        _REGISTERED[kind][name or func.__name__] = func
        return func

    return add


def outline(entry: object) -> str:
    """Describe part of a configuration without its values, some of which may be secret."""
    if isinstance(entry, Mapping):
        return f"a table of {listing(map(str, entry)) or 'nothing'}"
    return f"a value of type {type(entry).__name__}"


class Bound:
    """A registered function with its options, checked before anything runs."""

    def __init__(self, kind: str, entry: object) -> None:
        entry = {"name": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, Mapping) or not isinstance(entry.get("name"), str):
            raise ValueError(f"A {kind} is a name, or a table with a name; got {outline(entry)}.")
        name = self.name = entry["name"]
        refuse_unknown(kind, [name], _REGISTERED[kind])
        self.func = _REGISTERED[kind][name]
        self.options = {option: value for option, value in entry.items() if option != "name"}
        self.training_only = getattr(self.func, "training_only", False)

        signature = inspect.signature(self.func)
        with suppress(
            NameError, AttributeError, TypeError
        ):  # Some annotations are for type checkers alone.
            signature = inspect.signature(self.func, eval_str=True)
        parameters = list(signature.parameters.values())[_LEADING[kind] :]
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            known = [parameter.name for parameter in parameters]
            refuse_unknown(f"option of the {kind} {name!r}:", self.options, known)
        try:
            signature.bind(*[None] * _LEADING[kind], **self.options)
        except TypeError as error:
            raise ValueError(f"The {kind} {name!r} is {error}.") from error
        for option in (parameter for parameter in parameters if parameter.name in self.options):
            annotation = option.annotation
            if annotation is option.empty and isinstance(option.default, bool):
                annotation = bool  # Any text would count as true.
            what = f"{option.name} of the {kind} {name!r}"
            check_type(what, self.options[option.name], annotation)

    def __call__(self, *arguments: object) -> Value:
        return self.func(*arguments, **self.options)
