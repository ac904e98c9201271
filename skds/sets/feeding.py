"""The methods that give batches."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import chain
from types import EllipsisType
from typing import TYPE_CHECKING, ClassVar, Literal, Self, Unpack

from skds.arguments import MOST_BATCH_ROWS, whole_number
from skds.columns.base import run_slices
from skds.columns.convert import as_column
from skds.engine.feed import Feed
from skds.engine.options import LoaderOptions, Options
from skds.engine.pipeline import cut
from skds.engine.plans import endless_rows, plans_of
from skds.engine.reader import BlockReader
from skds.export import checks, datasets, kfeed
from skds.export.elements import TensorTypes
from skds.export.epochs import Epochs
from skds.export.kfeed import Arguments, FitOptions
from skds.export.layout import Layout, Nest, Selector, keys_in, nested, selected
from skds.export.models import Predictor
from skds.export.predicting import predictions
from skds.keys import ByKey, KeyLike
from skds.loader import Loader
from skds.ops.batches import batch_maker
from skds.ops.tables import Tables, common_length, table_of
from skds.randomness import RngLike, as_rng
from skds.schema import schema_of
from skds.sets.base import RowSet
from skds.values import Array

if TYPE_CHECKING:
    from keras import Model
    from tensorflow import TypeSpec
    from tensorflow.data import Dataset
    from tensorflow.distribute import InputContext

    from skds.sets.kinds import DSS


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
        self, name_to_key: ByKey[Selector], batch_size: int = 1024
    ) -> Iterator[dict[Hashable, Nest]]:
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
        rows, size = range(common_length(columns)), whole_number("batch_size", batch_size)
        batches = cut(BlockReader(columns).by_rows(plans_of(columns.values(), rows, size)))
        return (nested(batch.__getitem__, structure) for batch in batches)

    def _endless_rows(self, n: int, rng: RngLike) -> Iterator[Array]:
        if not (count := self.blen):
            raise ValueError("The set has no rows to fill batches with.")
        return endless_rows(
            count, whole_number("n", n, 1, max(count, MOST_BATCH_ROWS)), as_rng(rng)
        )

    def random_indices(self, n: int, rng: RngLike = None) -> Iterator[Array]:
        """Yield runs of `n` row numbers from one ``rng.permutation`` after another, without end.

        Examples
        --------
        >>> next(DSS(x=np.zeros(4)).random_indices(6, rng=0))
        array([2, 0, 1, 3, 3, 2])
        """
        return chain.from_iterable(self._endless_rows(n, rng))

    def batch_generator(self, n: int, rng: RngLike = None) -> Iterator["DSS"]:
        """Yield the rows of `random_indices` as in-memory sets, without end.

        Examples
        --------
        >>> next(DSS(x=[10, 11, 12, 13]).batch_generator(3, rng=0))["x"]
        array([12, 10, 11])
        """
        columns = table_of(self).columns
        # A pass for each permutation, since reading ahead would draw the next one too soon.
        passes = (plans_of(columns.values(), r.ravel(), n) for r in self._endless_rows(n, rng))
        batches = cut(chain.from_iterable(map(BlockReader(columns).by_rows, passes)))
        return map(batch_maker(self._batch_class(), self), batches)

    def loader(
        self, batch_size: int, *, rng: RngLike = None, **options: "Unpack[LoaderOptions[DSS]]"
    ) -> "Loader[DSS]":
        """Return a `Loader`, each loop over which gives one epoch of in-memory batches.

        Parameters
        ----------
        batch_size : int
            With `shard`, the rows of all ranks together.
        rng : int, Generator, RandomState or None
            One seed is drawn from it now, and decides the whole run.

        Other Parameters
        ----------------
        shuffle : bool, "auto", "lanes" or "chunks"
            ``True`` is the exact shuffle. ``"lanes"`` reads each stored chunk once an epoch, and
            fills every batch from all over the set and from each fused group. ``"auto"``, the
            default, is ``"lanes"`` for chunked or remote files and ``True`` for all else.
            ``"chunks"`` mixes runs of neighbouring rows, for mapped files that do not fit in RAM.
        drop_remainder : bool
            Leave out an epoch's last batch if it is short.
        sampler : Sampler, optional
            Decides the rows in place of `shuffle`: `Buckets`, `Quotas`, `Proportional`,
            `ByLength` or your own. With ``shuffle="lanes"``, those four read chunk by chunk.
        stratify : key, list of keys or False, optional
            Spread each class of this column evenly over the epoch. Each row still comes once.
            In chunked files, a target that would come in bursts is spread unless this is False.
        process : mapping, optional
            From a key to a function that is called with each row of that entry.
        transform : callable or list of them, optional
            ``transform(batch, rng)`` returns a batch, and may add or drop entries.
        workers : int
            Processes that run `process` and `transform`. The batches are the same for any number.
        threads : int
            Threads that run them instead, for functions that release Python's lock.
        shard : (rank, world), optional
            Give only this rank's share of each batch. Needs an int as `rng`.
        index : tag, optional
            Adds each row's position in the set under this tag.
        training : bool
            ``False`` gives every row once and in order, and skips training-only transforms.
        steps_per_epoch : int, optional
            Make an epoch this many full batches; the next one goes on where it stopped.
        initial_epoch : int
            The epoch to start with.
        cast_floats : dtype, optional
            Convert every float entry to this type.
        pad : mapping, optional
            From a ragged entry to ``True``, which pads each batch to its longest row; to rising
            widths, of which it takes the first that fits or a multiple of the last; to one length,
            which cuts longer rows; or to a dict of `pad`'s ``length``, ``fill``, ``side`` and
            ``keep``. It adds ``<name>_mask``.
        cache : True or path, optional
            Run `process` once, now, and keep the results in memory, in this directory, or in
            this ``.h5`` file. Files are reused until the source or the function changes.
        cache_fraction : float
            Cache only this share of the rows, the first ones.
        cache_version : str or int, optional
            Stands for the function when skds decides whether a cache is stale. It is needed if
            the function uses what skds cannot follow, such as a Keras model or h5py.

        Examples
        --------
        >>> loader = DSS(x=np.arange(10)).loader(4, rng=0, index="row")
        >>> [batch.blen for batch in loader]
        [4, 4, 2]
        """
        feed = Feed(self.copy(), Options.of(batch_size, rng, options), self._batch_class())
        return Loader(feed, self._batch_class())

    def dataset(
        self,
        batch_size: int,
        rng: RngLike = None,
        *,
        x: Selector = None,
        y: Selector = None,
        w: Selector = None,
        repeat: bool = False,
        model: "Model | None" = None,
        specs: "ByKey[TypeSpec] | None" = None,
        **options: "Unpack[LoaderOptions[DSS]]",
    ) -> "Dataset":
        """Return a ``tf.data.Dataset`` of known length, each pass over which is a new epoch.

        Elements are ``(x, y, w)``, ``(x, y)``, ``x``, or with no `x` a dict named as in `pretty`.
        A list of inputs with no `y` gives ``(x,)``, as Keras's ``predict`` needs. Inputs with no
        `y` need `shuffle`, `training` or `rng`, since predictions from shuffled rows mislead.

        Parameters
        ----------
        batch_size : int
        rng : int, Generator, RandomState or None
        x, y, w : key, list of keys, or mapping from the model's names to keys
            An entry gives a tensor, and a group a dict. A group or list of targets or weights
            that has just one entry gives that tensor.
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
        chosen = Options.of(batch_size, rng, options)
        has_order = rng is not None or options.keys() & {"shuffle", "training"}
        if x is not None and y is None and not has_order:
            raise TypeError(
                "A dataset is shuffled by default, so predictions from it would not line up with "
                "the rows. Use data.predict(model, x), or pass shuffle=False or shuffle=True."
            )
        return self._dataset(chosen, Layout(x, y, w, model), TensorTypes(specs), repeat)

    def _dataset(
        self, options: Options, layout: Layout, typing: TensorTypes, repeat: bool
    ) -> "Dataset":
        checks.refuse_double_weighting(self, layout, options.sampler)
        feed = datasets.feed_for(self.copy(), options, layout, self._batch_class())
        elements = datasets.elements_of(feed, layout, typing)
        return datasets.dataset(feed, Epochs(options.initial_epoch), elements, repeat)

    def input_fn(
        self,
        batch_size: int,
        rng: RngLike = None,
        *,
        x: Selector = None,
        y: Selector = None,
        w: Selector = None,
        repeat: bool = False,
        model: "Model | None" = None,
        specs: "ByKey[TypeSpec] | None" = None,
        **options: "Unpack[LoaderOptions[DSS]]",
    ) -> Callable[["InputContext"], "Dataset"]:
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
        layout, typing = Layout(x, y, w, model), TensorTypes(specs)
        chosen = Options.of(batch_size, rng, options)
        return datasets.input_fn(lambda shard: self._dataset(shard, layout, typing, repeat), chosen)

    def kfeed(
        self,
        x: Selector,
        y: Selector,
        w: Selector | EllipsisType = ...,
        *,
        train: KeyLike = "train",
        valid: KeyLike = "valid",
        stream: bool | Literal["native"] | None = None,
        rng: RngLike = None,
        model: "Model | None" = None,
        **fit_kwargs: "Unpack[FitOptions[DSS]]",
    ) -> Arguments:
        """Return the keyword arguments for Keras's ``model.fit``.

        Parameters
        ----------
        x, y, w : key, list of keys, or mapping from the model's names to keys
            Inputs, targets and weights, within `train` and `valid`. If `balanced` or `reweighted`
            weighted the set, name those weights, or pass ``w=None`` to train without them.
        train, valid : key or None
            The groups to train and to validate on. A set that is not split trains on all rows,
            and without a part named ``valid``, ``validation``, ``val`` or ``dev`` there is no
            validation.
        stream : bool or "native", optional
            Give datasets rather than arrays. By default, whenever the rows are mapped, lazy,
            ragged, sparse or text, or `rng` or an option of `loader` is given. On JAX and
            PyTorch, ``"native"`` gives the same batches without TensorFlow, and is faster.
        rng : int, Generator, RandomState or None
            Decides the order of every epoch, and so gives a stream. Keras shuffles arrays itself,
            and on TensorFlow repeats one order in every epoch.
        model : keras.Model, optional
            As for `dataset`. Needed for a list of several targets, and to weight named targets
            when the outputs are a list.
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
        layout = Layout(x, y, None if w is ... else w, model, has_dense_targets=True)
        given: Arguments = dict(fit_kwargs) | ({} if rng is None else {"rng": rng})
        groups = kfeed.training_groups(self, layout, train, valid)
        sampler, weighted = (
            given.get("sampler"),
            replace(layout, class_weight=given.get("class_weight")),
        )
        if w is ...:
            checks.refuse_unused_weights(groups["train"], sampler)
        checks.refuse_double_weighting(groups["train"], weighted, sampler)
        checks.refuse_mixed_statistics(groups["train"], layout)
        if "valid" in groups:
            checks.refuse_other_meanings(groups["train"], groups["valid"], layout)
        if stream is None:
            stream = self._always_streams or kfeed.needs_stream(groups, layout, given)
        if isinstance(stream, str) and stream != "native":
            raise ValueError(f'stream must be True, False or "native", got {stream!r}.')
        if stream:
            return kfeed.with_datasets(
                groups, layout, given, self._batch_class(), stream == "native"
            )
        return kfeed.with_arrays(groups, layout, given)

    def predict(
        self,
        model: Predictor,
        x: Selector,
        *,
        into: KeyLike = "score",
        classes: KeyLike | ByKey[KeyLike] = None,
        batch_size: int | None = None,
        **loader_options: "Unpack[LoaderOptions[DSS]]",
    ) -> Self:
        """Return the set with a model's output beside each row, in every group that has `x`.

        The model runs once, now. A lazy or disk set keeps the outputs in scratch files.

        Parameters
        ----------
        model : keras.Model, torch.nn.Module or callable
            A model on any back end, a module, which runs in evaluation mode, or a function of a
            batch such as scikit-learn's ``predict``.
        x : key, list of keys, or mapping from the model's names to keys
            As for `kfeed`.
        into : key
            A dict or list of outputs gives an entry for each, under this key. An output of one
            column gives a flat entry.
        classes : key, or mapping from the names of outputs to keys, optional
            A label whose class names the output's columns take.
        batch_size : int, optional
            By default about a megabyte of inputs, from 32 to 8,192 rows.
        **loader_options
            As for `loader`, such as `pad`, `process` and `threads`. With ``sampler=ByLength(...)``,
            rows of like length share a batch, and the outputs still come in the rows' order.

        Examples
        --------
        >>> DSS(train=dict(x=[1, 2]), test=dict(x=[3])).predict(np.negative, "x")["test", "score"]
        array([-3])
        """
        outputs, meanings = predictions(
            Tables(self),
            model,
            x,
            into,
            classes,
            batch_size,
            loader_options,
            self._batch_class(),
            self._joined,
        )
        scored = self._changed(dict(self.items()) | outputs, outputs)
        return (
            scored._with(schema_of(scored).noting(meanings), scored.items()) if meanings else scored
        )
