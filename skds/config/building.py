"""From a configuration to a loader."""

import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

import skds.config.builtins  # noqa: F401  (registers them)
from skds.arguments import PathLike
from skds.config.checks import check_type
from skds.config.registry import Bound, refuse_unknown
from skds.config.registry import register as register
from skds.engine.options import Options
from skds.io.paths import as_path, is_url
from skds.pickling import public
from skds.sets.kinds import DSS
from skds.skdict import Value

_SECTIONS = ("source", "steps", "load", "transform", "loader", "format")


@public
def from_config(config: Mapping[str, Value] | PathLike) -> Value:
    """Build a loader from a mapping or a TOML file. It names registered functions, never code.

    Parameters
    ----------
    config : mapping or path
        With the sections ``source`` and ``loader``, and optionally ``steps``, ``load``,
        ``transform`` and ``format``. In a file, the paths of the source, of a recipe and of a cache
        are relative to that file.

    Returns
    -------
    Loader
        Or what the ``format`` makes of it.

    Examples
    --------
    >>> DSS(x=[3, 1, 2]).to_npy("numbers")
    >>> loader = from_config({
    ...     "source": {"name": "npy", "path": "numbers"},
    ...     "steps": [{"name": "sort", "by": "x"}, {"name": "slice", "stop": 2}],
    ...     "loader": {"batch_size": 8, "shuffle": False},
    ... })
    >>> next(iter(loader))["x"]
    array([1, 2])
    """
    if isinstance(config, Mapping):
        return _build(config, Path())
    path = as_path(config)
    try:
        parsed = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML in UTF-8: {error}") from error
    try:
        return _build(parsed, path.parent)
    except Exception as error:
        error.add_note(f"While building the loader of {path}")
        raise


def _table(config: Mapping[str, Value], section: str) -> dict[str, Value]:
    table = config.get(section, {})
    if not isinstance(table, Mapping):
        raise ValueError(f"The section {section!r} must be a table, got {table!r}.")
    return dict(table)


def _sequence(config: Mapping[str, Value], section: str, kind: str) -> list[Bound]:
    entries = config.get(section, [])
    return [Bound(kind, e) for e in (entries if isinstance(entries, list | tuple) else [entries])]


def _build(config: Mapping[str, Value], folder: Path) -> Value:
    refuse_unknown("section", config, _SECTIONS)
    options = _table(config, "loader")
    plain = [name for name in Options.names() if name not in ("process", "transform")]
    refuse_unknown("loader option", options, plain)
    if "source" not in config or "batch_size" not in options:
        raise ValueError("A configuration needs a source, and a loader section with a batch_size.")
    for option in fields(Options):
        if option.name in options and option.name != "sampler":
            check_type(f"{option.name} of the loader", options[option.name], option.type)
    source, steps = Bound("source", config["source"]), _sequence(config, "steps", "step")
    finish = Bound("format", config["format"]) if "format" in config else None
    if "sampler" in options:
        options["sampler"] = Bound("sampler", options["sampler"])()
    options["process"] = {key: Bound("load", e) for key, e in _table(config, "load").items()}
    options["transform"] = _sequence(config, "transform", "transform") or None
    recipes = [step.options for step in steps if step.name == "recipe"]
    tables = [(source.options, "path"), (source.options, "cache"), (options, "cache")]
    for table, name in (*tables, *((own, "path") for own in recipes)):
        if name in table:
            table[name] = _within(folder, table[name])

    data = _as_set(source(), "source")
    for step in steps:
        data = _as_set(step(data), "step")
    loader = data.loader(**options)
    return loader if finish is None else finish(loader)


def _within(folder: Path, given: Value) -> Value:
    """Paths, or lists and tables of them, as seen from `folder`."""
    if isinstance(given, Mapping):
        return {name: _within(folder, own) for name, own in given.items()}
    if isinstance(given, list):
        return [_within(folder, own) for own in given]
    is_local = isinstance(given, str) and not is_url(given)
    return str(folder / Path(given).expanduser()) if is_local else given


def _as_set(result: Value, kind: str) -> DSS:
    if not isinstance(result, Mapping):
        raise TypeError(f"A {kind} must give a set of arrays, got {type(result).__name__}.")
    return (result if isinstance(result, DSS) else DSS(result)).lazy()
