"""The methods that give batches."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from skds.arguments import whole_number
from skds.columns.base import Array, read, run_slices
from skds.columns.convert import as_column
from skds.export import datasets, fitting
from skds.export.layout import Layout, keys_in, nested, selected
from skds.loader import Loader
from skds.loading.feed import Feed
from skds.loading.gather import endless_batches
from skds.loading.options import Options
from skds.loading.samplers import Sampler
from skds.ops.parts import common_length, table_of
from skds.randomness import RngLike, as_rng
from skds.sets.base import RowSet
from skds.slices import GetNextSlice


class Feeding(RowSet):
    _always_streams: ClassVar[bool] = False

    def batch_slices(self, n: int) -> Iterator[slice]:
        """Yield the slices of one pass in order, `n` rows each but for a short tail.

        Examples
        --------
        >>> list(DSS(x=np.arange(3)).batch_slices(2))
        [slice(0, 2, None), slice(2, 3, None)]
        """
        return run_slices(self.blen, whole_number("n", n))

    def gen_feed_dict(
        self, name_to_key: Mapping[Any, Any], batch_size: int = 1024
    ) -> Iterator[dict[Any, Any]]:
        """Yield one pass in order as plain dicts of arrays.

        Parameters
        ----------
        name_to_key : mapping
            From each name in the dicts to the key of its entry.
        batch_size : int

        Examples
        --------
        >>> list(DSS(x=np.arange(3)).gen_feed_dict({"input": "x"}, 2))
        [{'input': array([0, 1])}, {'input': array([2])}]
        """
        structure = {name: selected(self, key) for name, key in name_to_key.items()}
        columns = {key: as_column(key, self[key]) for key in keys_in(structure)}
        runs = run_slices(common_length(columns), whole_number("batch_size", batch_size))
        return (nested(lambda key: read(columns[key], rows), structure) for rows in runs)  # noqa: B023

    def _rows_to_draw(self) -> int:
        if not (count := self.blen):
            raise ValueError("The set has no rows to fill batches with.")
        return count

    def random_indices(self, n: int, rng: RngLike = None) -> Iterator[Array]:
        """Yield runs of `n` row numbers from one ``rng.permutation`` after another, without end.

        Examples
        --------
        >>> next(DSS(x=np.zeros(4)).random_indices(6, rng=0))
        array([2, 0, 1, 3, 3, 2])
        """
        count, generator = self._rows_to_draw(), as_rng(rng)
        return GetNextSlice(lambda: generator.permutation(count)).iter(n)

    def batch_generator(self, n: int, rng: RngLike = None) -> Iterator[Any]:
        """Yield the rows of `random_indices` as in-memory sets, without end.

        Examples
        --------
        >>> next(DSS(x=[10, 11, 12, 13]).batch_generator(3, rng=0))["x"]
        array([12, 10, 11])
        """
        columns, count = table_of(self).columns, self._rows_to_draw()
        batches = endless_batches(columns, count, whole_number("n", n), as_rng(rng))
        return (self._in_memory._adopting(batch) for batch in batches)

    def loader(
        self,
        batch_size: int,
        *,
        rng: RngLike = None,
        shuffle: bool | str = True,
        drop_remainder: bool = False,
        sampler: Sampler | None = None,
        process: Mapping[Any, Callable[[Any], Any]] | None = None,
        transform: Any = None,
        workers: int = 0,
        shard: tuple[int, int] | None = None,
        index: Any = None,
        **options: Any,
    ) -> Loader:
        """Return a `Loader`, each loop over which gives one epoch of in-memory batches.

        Parameters
        ----------
        batch_size : int
            With `shard`, the rows of all ranks together.
        rng : int, Generator, RandomState or None
            One seed is drawn from it now, and decides the whole run.
        shuffle : bool or "chunks"
            ``"chunks"`` reads runs of neighbouring rows and mixes them in a bounded window, which
            is far faster on data that do not fit in RAM.
        drop_remainder : bool
            Leave out an epoch's last batch if it is short.
        sampler : Sampler, optional
            Decides the rows in place of `shuffle`: `Buckets`, `Quotas`, `Proportional` or your own.
        process : mapping, optional
            From a key to a function that is called with each row of that entry.
        transform : callable or list of them, optional
            ``transform(batch, rng)`` returns a batch, and may add or drop entries.
        workers : int
            Processes that run `process` and `transform`. The batches are the same for any number.
        shard : (rank, world), optional
            Give only this rank's share of each batch. Needs an int as `rng`.
        index : tag, optional
            Adds each row's position in the set under this tag.

        Other Parameters
        ----------------
        training : bool
            ``False`` gives every row once and in order, and skips training-only transforms.
        steps_per_epoch : int, optional
            Make an epoch this many full batches; the next one goes on where it stopped.
        initial_epoch : int
            The epoch to start with.
        cast_floats : dtype, optional
            Convert every float entry to this type.
        cache : True or path, optional
            Run `process` once, now, and keep the results in memory, in this directory, or in
            this ``.h5`` file. Files are reused until the source or the function changes.
        cache_fraction : float
            Cache only this share of the rows, the first ones.
        cache_version : str or int, optional
            Stands for the function when skds decides whether a cache is stale.

        Examples
        --------
        >>> loader = DSS(x=np.arange(10)).loader(4, rng=0, index="row")
        >>> [batch.blen for batch in loader]
        [4, 4, 2]
        """
        chosen = Options.of(
            batch_size=batch_size,
            rng=rng,
            shuffle=shuffle,
            drop_remainder=drop_remainder,
            sampler=sampler,
            process=process,
            transform=transform,
            workers=workers,
            shard=shard,
            index=index,
            **options,
        )
        return Loader(Feed(self.copy(), chosen, self._in_memory), self._in_memory)

    def dataset(
        self,
        batch_size: int,
        rng: RngLike = None,
        *,
        x: Any = None,
        y: Any = None,
        w: Any = None,
        repeat: bool = False,
        model: Any = None,
        specs: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> Any:
        """Return a ``tf.data.Dataset`` of known length, each pass over which is a new epoch.

        Elements are ``(x, y, w)``, ``(x, y)``, ``x``, or with no `x` a dict named as in `pretty`.
        A list of inputs with no `y` gives ``(x,)``, as Keras's ``predict`` needs.

        Parameters
        ----------
        batch_size : int
        rng : int, Generator, RandomState or None
        x, y, w : key, list of keys, or mapping from the model's names to keys
            A leaf gives a tensor and a group a dict. A lone target or weight comes bare.
        repeat : bool
            Go on from epoch to epoch without end.
        model : keras.Model, optional
            Check the names now, and nest `x`, `y` and `w` as this functional model does.
        specs : mapping, optional
            From a key to its ``tf.TensorSpec`` or ``tf.RaggedTensorSpec``, for entries whose
            shape processing varies. By default, all batches must be like the first.
        **options
            As for `loader`.

        Examples
        --------
        >>> batches = DSS(x=np.ones((10, 3)), y=np.zeros(10)).dataset(4, x="x", y="y")
        >>> len(batches), batches.element_spec[0].shape
        (3, TensorShape([None, 3]))
        """
        chosen = Options.of(batch_size=batch_size, rng=rng, **options)
        return self._dataset(chosen, Layout(x, y, w, model), specs, repeat)

    def _dataset(self, options: Options, layout: Layout, specs: Any, repeat: bool) -> Any:
        feed = datasets.feed_for(self.copy(), options, layout, self._in_memory)
        return datasets.dataset(datasets.Epochs(feed), layout, specs, repeat)

    def input_fn(
        self,
        batch_size: int,
        rng: RngLike = None,
        *,
        x: Any = None,
        y: Any = None,
        w: Any = None,
        repeat: bool = False,
        model: Any = None,
        specs: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> Callable[[Any], Any]:
        """Return a function for ``strategy.distribute_datasets_from_function``.

        Each replica gets its shard of every batch, and each machine reads only its own.

        Parameters
        ----------
        batch_size : int
            The rows of all replicas together.
        rng : int
            The same on every machine.
        x, y, w, repeat, model, specs, **options
            As for `dataset`.

        Examples
        --------
        >>> import tensorflow as tf
        >>> second_of_two = tf.distribute.InputContext(2, 1, num_replicas_in_sync=2)
        >>> shard = DSS(x=np.arange(4)).input_fn(4, x="x", shuffle=False)(second_of_two)
        >>> next(iter(shard)).numpy()
        array([2, 3])
        """
        chosen, layout = (
            Options.of(batch_size=batch_size, rng=rng, **options),
            Layout(x, y, w, model),
        )
        return datasets.input_fn(lambda shard: self._dataset(shard, layout, specs, repeat), chosen)

    def kfeed(
        self,
        x: Any,
        y: Any,
        w: Any = None,
        *,
        train: Any = "train",
        valid: Any = "valid",
        stream: bool | None = None,
        rng: RngLike = None,
        model: Any = None,
        **fit_kwargs: Any,
    ) -> dict[str, Any]:
        """Return the keyword arguments for Keras's ``model.fit``.

        Parameters
        ----------
        x, y, w : key, list of keys, or mapping from the model's names to keys
            Inputs, targets and weights, within `train` and `valid`.
        train, valid : key or None
            The groups to train and to validate on. A set that is not split trains on all rows,
            and without a `valid` group there is no validation.
        stream : bool, optional
            Give datasets rather than arrays. By default, whenever the rows are mapped, lazy,
            ragged or text, or an option of `loader` is given.
        rng : int, Generator, RandomState or None
            Decides the order of a stream. It has no say over arrays: Keras shuffles those, and on
            TensorFlow repeats one order in every epoch. Pass ``stream=True`` for fresh ones.
        model : keras.Model, optional
            As for `dataset`. Needed to weight named targets when the outputs are a list.
        **fit_kwargs
            Arguments of ``fit``, options of `loader`, and `specs`. Pass `batch_size`,
            `initial_epoch`, `steps_per_epoch`, `class_weight` and `callbacks` here rather than to
            ``fit``, so that a stream can follow them.

        Examples
        --------
        >>> data = DSS(x=np.ones((10, 3)), y=np.zeros(10)).split({"train": 0.8, "valid": 0.2})
        >>> list(data.kfeed("x", "y", epochs=3))
        ['x', 'y', 'validation_data', 'epochs']
        """
        layout = Layout(x, y, w, model)
        groups = fitting.training_groups(self, train, valid, self._parts)
        if stream is None:
            stream = self._always_streams or fitting.needs_stream(groups, layout, fit_kwargs)
        if stream:
            return fitting.with_datasets(groups, layout, rng, fit_kwargs, self._in_memory)
        return fitting.with_arrays(groups, layout, fit_kwargs)
