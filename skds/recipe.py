"""Preparation that is fitted once and replayed anywhere."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from skds.arguments import PathLike, library_of
from skds.columns.convert import as_column
from skds.display.steps import steps_grid
from skds.errors import StorageError
from skds.export import serving
from skds.io.paths import as_path, replacing
from skds.keys import ByKey, Key, KeyLike, Keys, key_list, keyify, listing, name_of, show
from skds.ops.tables import Tables
from skds.pickling import public
from skds.schema import Schema, with_schema
from skds.sets.kinds import DSS
from skds.skdict import SKDict, Value
from skds.steps import stored
from skds.steps.base import Step
from skds.steps.calendar import Calendar
from skds.steps.chain import (
    Chain,
    Input,
    as_in_training,
    raw_names,
    training_keys,
    training_meanings,
)
from skds.steps.clip import Clip
from skds.steps.driver import fit_steps, meanings_after
from skds.steps.encode import Encode
from skds.steps.impute import Impute
from skds.steps.log import Log
from skds.steps.pad import Keep, Pad, Side, mask_for
from skds.steps.stack import Stack
from skds.steps.standardize import Standardize
from skds.steps.survey import Survey, surveys_for
from skds.values import Array

if TYPE_CHECKING:
    import pandas
    from keras import Model

_Set = TypeVar("_Set", bound=DSS)


@public
class Recipe:
    """A list of steps that learns from the training rows, and then prepares any others alike.

    Each method that adds steps returns a new recipe, and takes a name or a list of names. A
    tuple is the key of one entry if the data have that, and otherwise several names. The features
    of a column with several values a row lie along its last axis.

    Examples
    --------
    >>> data = DSS(train=dict(age=[20.0, np.nan, 40.0], city=["Oslo", "Rome", "Oslo"]))
    >>> recipe = Recipe().impute("age").encode("city").stack(["age", "city"], "x").fit(data)
    >>> recipe({"age": None, "city": "Rome"})
    {'x': array([[30.,  1.]])}
    """

    def __init__(self) -> None:
        self._chain = Chain()

    @classmethod
    def _of(cls, chain: Chain) -> "Recipe":
        recipe = cls()
        recipe._chain = chain
        return recipe

    def _each(self, names: Keys, make: Callable[[Key], Step]) -> "Recipe":
        return self._then(list(map(make, _distinct_keys(names))), names)

    def _then(self, added: list[Step], names: Keys) -> "Recipe":
        steps, tuples = self._chain.steps, self._chain.tuples
        if isinstance(names, tuple) and len(names) > 1 and all(len(keyify(n)) == 1 for n in names):
            tuples += ((len(steps), len(steps) + len(added)),)
        return self._of(Chain((*steps, *added), None, tuples))

    def impute(self, names: Keys, fill: object = "median", flag: bool = False) -> "Recipe":
        """Fill missing values.

        Parameters
        ----------
        names : key or list of keys
        fill : {"median", "mean", "mode"} or a value
        flag : bool
            Add ``<name>_missing``, which is true where a value was missing.

        Examples
        --------
        >>> Recipe().impute("v", "mean").fit(DSS(v=[1.0, 2.0]), ref=())({"v": None})
        {'v': array([1.5])}
        """
        return self._each(names, lambda name: Impute.of(name, fill, bool(flag)))

    def encode(
        self,
        names: Keys,
        unknown: Literal["error", "extra"] = "error",
        min_count: int = 1,
        *,
        reserve: int = 0,
        shared: bool = False,
        classes: Iterable[object] | None = None,
    ) -> "Recipe":
        """Replace labels by codes from 0, in the sorted order of the training values.

        Parameters
        ----------
        names : key or list of keys
        unknown : {"error", "extra"}
            With ``"extra"``, unseen, rare and missing values share the next code.
        min_count : int
            A value that occurs less often in training is rare.
        reserve : int
            The first code. With 1, the code 0 is free to mean padding.
        shared : bool
            Give all these columns one list of classes, so that they can share an embedding.
        classes : list, optional
            The classes in the order of their codes, in place of the training values.

        Examples
        --------
        >>> Recipe().encode("v", "extra").fit(DSS(v=["b", "a"]), ref=())({"v": "new"})["v"].item()
        2
        """
        keys = tuple(_distinct_keys(names))
        step = Encode(
            keys[0], unknown, min_count, None, reserve, keys if shared and keys[1:] else ()
        )
        step = step if classes is None else step.with_classes(classes)
        return self._each(names, lambda name: replace(step, name=name))

    def clip(self, names: Keys, quantiles: tuple[float, float] = (0.001, 0.999)) -> "Recipe":
        """Limit values to those at two quantiles of the training rows.

        Examples
        --------
        >>> Recipe().clip("v", (0, 0.5)).fit(DSS(v=[1.0, 2.0, 3.0]), ref=())({"v": 9.0})
        {'v': array([2.])}
        """
        return self._each(names, lambda name: Clip(name, quantiles))

    def log(self, names: Keys, offset: float = 0) -> "Recipe":
        """Take the natural logarithm of each value plus `offset`, a sum that must be positive.

        Examples
        --------
        >>> Recipe().log("v", 1).fit(DSS(v=[5.0]), ref=())({"v": 0.0})
        {'v': array([0.])}
        """
        return self._each(names, lambda name: Log(name, float(offset)))

    def standardize(
        self,
        names: Keys,
        weight: KeyLike = None,
        mask: KeyLike = None,
        robust: bool = False,
        by: KeyLike = None,
        *,
        unknown: Literal["error", "overall"] = "error",
        axis: int | Sequence[int] | None = -1,
    ) -> "Recipe":
        """Bring each feature to mean 0 and standard deviation 1. NaN stays NaN, and does not count.

        Parameters
        ----------
        names : key or list of keys
        weight : key, optional
            The column that weights the statistics. Only fitting needs it.
        mask : key or False, optional
            A column that is true where there is a value. By default it is the one that `pad`
            made, if any. Other places neither count nor change, but a NaN there becomes 0.
        robust : bool
            Use the median and the interquartile range.
        by : key, optional
            A column, each value of which is a series with statistics of its own.
        unknown : {"error", "overall"}
            With ``"overall"``, a series that `fit` did not see gets the statistics of all rows.
        axis : int, tuple of int or None
            The axes that the features lie along, where the rows are axis 0. So 1 suits pictures
            whose channels come first. ``None`` gives one set of statistics for all values.

        Examples
        --------
        >>> Recipe().standardize("v").fit(DSS(v=[1.0, 3.0]), ref=())({"v": 5.0})
        {'v': array([3.])}
        """
        weights, series = (None if key is None else keyify(key) for key in (weight, by))
        marks: Value = mask if mask is None or mask is False else keyify(mask)
        options: dict[str, Value] = {"unknown": unknown, "axis": axis}
        return self._each(
            names, lambda name: Standardize(name, weights, marks, bool(robust), series, **options)
        )

    def datetime(self, name: Keys, fields: Sequence[str], tz: str | None = None) -> "Recipe":
        """Add ``<name>_<field>`` for some fields of a time, as floats. A missing time gives NaN.

        Parameters
        ----------
        name : key
            A column of times or dates. A record may give a ``datetime`` or ISO 8601 text, which
            is in UTC unless it states a zone.
        fields : list of str
            Of ``"year"``, ``"month"``, ``"day"``, ``"weekday"`` (Monday is 0), ``"dayofyear"``,
            ``"hour"`` and ``"minute"``.
        tz : str, optional
            The zone to read them in, for the years 1900 to 2100. By default it is the column's
            own, or else UTC. A plain date is never shifted.

        Examples
        --------
        >>> data = DSS(t=np.array(["2024-01-01"], "datetime64[s]"))
        >>> recipe = Recipe().datetime("t", ["hour"], tz="Europe/Paris").fit(data)
        >>> recipe({"t": "2024-07-01T10:00Z"})["t_hour"].item()
        12.0
        """
        return self._each(name, lambda key: Calendar.of(key, fields, tz))

    def stack(
        self,
        names: Keys,
        into: KeyLike = "x",
        axis: int | None = None,
        *,
        dtype: DTypeLike | None = None,
        keep: bool = False,
    ) -> "Recipe":
        """Make one matrix of some columns, as `DSS.stack` does.

        Examples
        --------
        >>> Recipe().stack(["a", "b"], "x").fit(DSS(a=[1], b=[2]), ref=())({"b": 4, "a": 3})
        {'x': array([[3, 4]])}
        """
        stated = None if dtype is None else np.dtype(dtype).name
        step = Stack(keyify(into), Stack.names_in(names), axis, bool(keep), stated, (), not stated)
        return self._then([step], names)

    def pad(
        self,
        name: Keys,
        length: int | None = None,
        fill: object = 0,
        side: Side = "right",
        *,
        keep: Keep = "first",
        mask: KeyLike = True,
    ) -> "Recipe":
        """Pad ragged rows and add their mask, as `DSS.pad` does.

        With no `length`, it pads to the longest row in training, and refuses a longer one.

        Examples
        --------
        >>> Recipe().pad("v", side="left").fit(DSS(v=[[1, 2], [3]]), ref=())({"v": [7]})["v"]
        array([[0, 7]])
        """
        return self._each(name, lambda key: Pad(key, length, fill, side, mask_for(key, mask), keep))

    def fit(
        self,
        data: "ByKey[Value] | pandas.DataFrame",
        ref: KeyLike = "train",
        *,
        executor: Executor | None = None,
        extend: "Recipe | None" = None,
    ) -> "Recipe":
        """Return a fitted recipe. It reads the columns in chunks, and leaves this one as it is.

        Parameters
        ----------
        data : set or DataFrame
        ref : key
            The only part that is learnt from; ``()`` for all rows.
        executor : concurrent.futures.Executor, optional
            Does the reading and computing, with the same result.
        extend : Recipe, optional
            A fitted recipe whose classes keep their codes, as does its unknown one. New classes
            get the codes after those, so the rows of an embedding keep their meaning.

        Examples
        --------
        >>> parts = DSS(train=dict(v=[1.0, 3.0]), valid=dict(v=[100.0]))
        >>> Recipe().standardize("v").fit(parts)(parts)["valid", "v"]
        array([98.])
        """
        source = Tables(_as_set(data))
        steps, ref = _starting_from(self._chain.resolved(source), extend), source.part(ref)
        meanings = training_meanings(source, raw_names(steps), keyify(ref))
        source = as_in_training(source, meanings)
        surveys = surveys_for(steps, raw_names(steps))
        fitted = fit_steps(source, [*surveys, *steps], ref, executor)
        extents = {s.name: s.extent for s in fitted if isinstance(s, Survey) and s.extent}
        steps = fitted[len(surveys) :]
        inputs = {}
        for name in raw_names(steps):
            own = training_keys(source, name, keyify(ref))
            columns = [as_column(key, source.data[key]) for key in own]
            first = next(step for step in steps if name in step.inputs)
            inputs[name] = Input.of(columns)
            if isinstance(first, Calendar):  # Serving may give finer times than training had.
                inputs[name] = inputs[name]._replace(dtype=np.dtype("M8[us]"))
        return self._of(stored.as_loaded(Chain(tuple(steps), inputs, (), extents, meanings)))

    @property
    def _fitted(self) -> Chain:
        if self._chain.inputs is None:
            raise ValueError(
                "This recipe is not fitted. Use the one that recipe.fit(data) returns."
            )
        return self._chain

    @overload
    def __call__(self, data: _Set) -> _Set: ...

    @overload
    def __call__(self, data: "ByKey[Value] | pandas.DataFrame") -> dict[Value, Value]: ...

    @overload
    def __call__(self, data: Sequence[ByKey[Value]]) -> DSS: ...
    def __call__(self, data: Value) -> Value:
        """Prepare a set, a frame or one record. Columns are found by name, and others are kept.

        A set gives a set of its kind, and a frame, a dict of columns or a list of records a `DSS`.
        A dict of single values gives a dict of arrays that have one row. A label may be absent.
        """
        chain = self._fitted
        if isinstance(data, Mapping) and not isinstance(data, SKDict):
            values = dict(SKDict(data).items())
            if chain.is_record(values):
                return {_plain(key): block for key, block in chain.on_records([values]).items()}
        if isinstance(data, list | tuple):
            if not data or not all(isinstance(record, Mapping) for record in data):
                raise TypeError(f"A list must hold one or more records as dicts, got {data!r:.60}.")
            rows = chain.on_records([dict(SKDict(record).items()) for record in data])
            schema = Schema(meanings=meanings_after(chain.steps), recipe=stored.to_json(chain))
            return with_schema(DSS(), schema, rows)
        data = _as_set(data)
        source = Tables(data)
        work, earlier = chain.on_set(source), data.recipe
        whole = chain if earlier is None else earlier._fitted.then(chain)
        return with_schema(data, *work.result(replace(source.schema, recipe=stored.to_json(whole))))

    def __skds_transform__(self) -> Callable[[DSS, np.random.Generator], DSS]:
        """Return the function that a loader calls for ``transform=recipe``."""
        return partial(_prepared_batch, self._of(self._fitted))

    def classes(self, name: KeyLike) -> Array:
        """Return the values of an encoded column, in the order of their codes.

        Where `fit` has added classes behind the code of unknown values, ``None`` holds its place.

        Examples
        --------
        >>> Recipe().encode("y").fit(DSS(y=["dog", "cat"]), ref=()).classes("y").tolist()
        ['cat', 'dog']
        """
        found = {s.name: s.labels for s in self._fitted.steps if isinstance(s, Encode)}
        return np.array(_among(found, name, "encoded"))

    def features(self, name: KeyLike) -> list[str]:
        """Return the names of the columns of a stacked matrix.

        Examples
        --------
        >>> Recipe().stack(["a", "b"]).fit(DSS(a=[1], b=[[2, 3]]), ref=()).features("x")
        ['a', 'b[0]', 'b[1]']
        """
        meanings = meanings_after(self._fitted.steps).items()
        return list(_among({key: m.features for key, m in meanings if m.features}, name, "stacked"))

    def inverse(self, name: KeyLike, values: ArrayLike, *, by: ArrayLike | None = None) -> Array:
        """Return predictions of a column in its original labels or units.

        Parameters
        ----------
        name : key
        values : array
            For an encoded column: codes, a score for each class, or the probability of the second
            of two classes. The extra code and reserved ones give ``None``.
        by : array, optional
            The series of each row as the recipe gives them, if the column was standardised by
            series.

        Examples
        --------
        >>> recipe = Recipe().encode("y").fit(DSS(y=["cat", "dog", "eel"]), ref=())
        >>> recipe.inverse("y", [[0.1, 0.7, 0.2]]).tolist()
        ['dog']
        """
        _among({step.name: step for step in self._fitted.steps}, name, "prepared")
        series = None if by is None else np.asarray(by)
        return self._fitted.inverse(keyify(name), np.asarray(values), series)

    def keras_model(
        self, outputs: Keys, names: ByKey[str] | None = None, *, exact: bool = True
    ) -> "Model":
        """Return a Keras model from a dict of raw columns to a dict of these entries.

        It is built of Keras's own layers, so it loads where skds is not installed. It is tried on
        values like those of the fit, and refused unless it gives the recipe's codes, and its
        numbers to a ten-thousandth of their spread. `DSS.predict` feeds it from raw columns.

        Parameters
        ----------
        outputs : list of keys
        names : mapping, optional
            From a key to the name of that input or output.
        exact : bool
            With ``False``, return the model even if it would not agree with the recipe.

        Examples
        --------
        >>> model = Recipe().standardize("v").fit(DSS(v=[1.0, 3.0]), ref=()).keras_model(["v"])
        >>> float(model({"v": np.array([5.0])})["v"][0])
        3.0
        """
        titles = {keyify(key): title for key, title in (names or {}).items()}
        keys = list(map(keyify, key_list(outputs)))
        return serving.keras_model(self._fitted, keys, titles, exact)

    def save(self, path: PathLike) -> None:
        """Write the recipe as a JSON file.

        Examples
        --------
        >>> Recipe().log("v").save("recipe.json")
        """
        text = json.dumps(stored.to_json(self._chain), indent=1)
        with replacing(as_path(path)) as temporary:
            temporary.write_text(text + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Recipe":
        """Read a file that `save` wrote. No code in it is run.

        Examples
        --------
        >>> Recipe().log("v").save("recipe.json")
        >>> Recipe.load("recipe.json") == Recipe().log("v")
        True
        """
        content = as_path(path).read_bytes()
        try:
            return cls._of(stored.from_json(json.loads(content)))
        except (ValueError, RecursionError) as error:
            raise StorageError(f"Cannot load the recipe {path}: {error}.") from error

    def __getstate__(self) -> dict[str, object]:
        return {"json": stored.to_json(self._chain)}

    def __setstate__(self, state: dict[str, Value]) -> None:
        self._chain = stored.from_json(state["json"])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Recipe):
            return NotImplemented
        first, second = (replace(own._chain, extents=None) for own in (self, other))
        return stored.to_json(first) == stored.to_json(second)

    def __repr__(self) -> str:
        return steps_grid(self._chain).text()

    def _repr_html_(self) -> str:
        return steps_grid(self._chain).html()


def recipe_in(schema: Schema) -> Recipe | None:
    try:
        return Recipe._of(stored.from_json(schema.recipe)) if schema.recipe else None
    except ValueError as error:
        raise StorageError(f"Cannot load the recipe of this set: {error}.") from error


def _prepared_batch(recipe: Recipe, batch: DSS, rng: np.random.Generator) -> DSS:
    return recipe(batch)


def _distinct_keys(names: Keys) -> list[Key]:
    keys = list(map(keyify, key_list(names)))
    if not keys or len(set(keys)) < len(keys):
        raise ValueError(f"Name at least one column, and each once; got {names!r}.")
    return sorted(keys, key=name_of) if isinstance(names, set | frozenset) else keys


def _starting_from(steps: Sequence[Step], old: Recipe | None) -> list[Step]:
    """Let the steps that encode start from the classes of `old`, or else from none."""
    if not isinstance(old, Recipe | None):
        raise TypeError(f"extend must be a fitted Recipe, got a {type(old).__name__}.")
    earlier = () if old is None else old._fitted.steps
    now, before = ({s.name for s in own if isinstance(s, Encode)} for own in (steps, earlier))
    if old is not None and now.isdisjoint(before):
        raise ValueError("The recipe to extend encodes none of the columns that this one encodes.")
    return [step.starting_from(earlier) if isinstance(step, Encode) else step for step in steps]


def _as_set(data: Value) -> DSS:
    if isinstance(data, DSS):
        return data
    if library_of(data) == "pandas":
        return DSS.from_pandas(data.to_frame().T.infer_objects() if data.ndim == 1 else data)
    if isinstance(data, np.ndarray):
        raise TypeError("A recipe finds its columns by name, so give it a dict, a frame or a set.")
    return DSS(data) if isinstance(data, Mapping) else DSS.from_arrow(data)


def _plain(key: Key) -> Hashable:
    return next(iter(key)) if len(key) == 1 else name_of(key)


def _among(found: Mapping[Key, Value], name: KeyLike, done: str) -> Value:
    if keyify(name) not in found:
        raise KeyError(
            f"The recipe has not {done} {show(keyify(name))}, only "
            f"{listing(map(show, found)) or 'nothing'}."
        )
    return found[keyify(name)]
