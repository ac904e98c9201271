"""The loader: a feed of batches, and the position that its consumer has reached."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Generic, NoReturn, Self

from numpy.typing import ArrayLike

from skds.engine.cursor import Cursor
from skds.engine.feed import Feed
from skds.engine.state import restored, saved
from skds.engine.transforms import AnySet
from skds.export import datasets
from skds.export.elements import TensorTypes
from skds.export.layout import Layout, Selector
from skds.export.pytorch import TensorConverter, TorchBatches
from skds.keys import ByKey
from skds.ops.batches import batch_maker
from skds.pickling import public
from skds.skdict import SKDict, Value

if TYPE_CHECKING:
    from keras import Model
    from tensorflow import TypeSpec
    from tensorflow.data import Dataset
    from torch import device as Device
    from torch import dtype as TorchType
    from typing_extensions import TypeVar

    _Batch = TypeVar("_Batch", bound=SKDict, default=Value)  # so that a plain Loader is a type
else:
    _Batch = AnySet


@public
class Loader(Generic[_Batch]):
    """Batches of a set, an epoch to each loop. `DSS.loader` makes one.

    A loop that is left early counts as an epoch: the next loop starts the next one.

    Examples
    --------
    >>> loader = DSS(x=np.arange(5)).loader(2, shuffle=False)
    >>> [batch["x"].tolist() for batch in loader]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(self, feed: Feed, batch_class: type[_Batch]) -> None:
        self._feed, self._cursor, self._batch_class = feed, Cursor(feed), batch_class

    def __len__(self) -> int:
        return self._feed.schedule.steps

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A loader cannot be pickled or copied. Send the set, make a loader of it there, and "
            "carry the position over with state_dict() and load_state_dict()."
        )

    def __iter__(self) -> Iterator[_Batch]:
        is_changed = bool(self._feed.options.process or self._feed.options.transform)
        make = batch_maker(self._batch_class, self._feed._data, is_changed)
        return self._cursor.iterate(lambda *start: map(make, self._feed.batches(*start)), make)

    @property
    def epoch(self) -> int:
        """The number of epochs that are over.

        Examples
        --------
        >>> loader = DSS(x=np.arange(5)).loader(2)
        >>> len(list(loader)), loader.epoch
        (3, 1)
        """
        return self._cursor.position.epoch

    @property
    def step(self) -> int:
        """The batches handed out in this epoch, not counting replays.

        Examples
        --------
        >>> loader = DSS(x=np.arange(5)).loader(2)
        >>> [loader.step for batch in loader]
        [1, 2, 0]
        """
        return self._cursor.position.step

    @property
    def global_step(self) -> int:
        """The batches handed out in the whole run, counting replays.

        Examples
        --------
        >>> loader = DSS(x=np.arange(5)).loader(2)
        >>> [loader.global_step for batch in loader]
        [1, 2, 3]
        """
        return self._cursor.position.global_step

    def replay(self, rows: ArrayLike) -> None:
        """Serve these source rows again, in extra batches.

        An extra batch comes once a full one is queued, or else before the epoch's last batch
        (unless remainders are dropped). Two never come in a row, so every epoch ends. With
        `shard`, all ranks must queue the same rows.

        Parameters
        ----------
        rows : array of int
            Positions in the set, as the `index` option gives them.

        Examples
        --------
        >>> loader = DSS(x=np.arange(4)).loader(2, shuffle=False)
        >>> loader.replay([3, 3])
        >>> [batch["x"].tolist() for batch in loader]
        [[3, 3], [0, 1], [2, 3]]
        """
        self._cursor.replay(rows)

    def state_dict(self) -> dict[str, Value]:
        """Return the position as plain JSON values. Rows that were read ahead do not count.

        Examples
        --------
        >>> DSS(x=np.arange(4)).loader(2).state_dict()["step"]
        0
        """
        return saved(self._feed, self._cursor.position)

    def load_state_dict(self, state: Mapping[str, Value]) -> None:
        """Go to a saved position; the next loop finishes its epoch.

        `workers` and `shard` may differ from the saving loader's. A loader whose `rng` is not an
        int takes the saved seed.

        Raises
        ------
        ValueError
            If the state is from other data or settings.

        Examples
        --------
        >>> first, second = (DSS(x=np.arange(4)).loader(2, shuffle=False) for _ in range(2))
        >>> batch = next(iter(first))
        >>> second.load_state_dict(first.state_dict())
        >>> [batch["x"].tolist() for batch in second]
        [[2, 3]]
        """
        self._cursor.seek(restored(self._feed, state))

    def dataset(
        self,
        *,
        x: Selector = None,
        y: Selector = None,
        w: Selector = None,
        repeat: bool = False,
        model: "Model | None" = None,
        specs: "ByKey[TypeSpec] | None" = None,
    ) -> "Dataset":
        """Return a ``tf.data.Dataset`` that advances this loader batch by batch.

        That keeps the counters exact, whereas `DSS.dataset` keeps none.
        A pass has ``len(loader)`` batches, so replays push the end of an epoch into the next.

        Parameters
        ----------
        x, y, w, repeat, model, specs
            As for `DSS.dataset`.

        Examples
        --------
        >>> loader = DSS(x=np.arange(4)).loader(2, shuffle=False)
        >>> [batch.numpy().tolist() for batch in loader.dataset(x="x")], loader.epoch
        ([[0, 1], [2, 3]], 1)
        """
        return datasets.following(self._cursor, Layout(x, y, w, model), TensorTypes(specs), repeat)

    def torch(
        self,
        device: "str | Device | None" = None,
        *,
        x: Selector = None,
        y: Selector = None,
        w: Selector = None,
        cast_floats: "TorchType | bool | None" = None,
    ) -> TorchBatches:
        """Return an iterable of tensors that advances this loader. Needs PyTorch.

        Text, ragged rows and other values that are no array of numbers come as lists, and
        sparse rows as a sparse tensor. The iterable has this loader's `state_dict` and
        `load_state_dict`, so Lightning resumes it from a checkpoint.

        Parameters
        ----------
        device : str or torch.device, optional
        x, y, w
            As for `DSS.dataset`: by default, each batch is a dict named as in `pretty`.
        cast_floats : torch.dtype or bool, optional
            The type of float tensors; ``False`` keeps each entry's own. By default, the loader's
            `cast_floats`, or else PyTorch's default type.

        Examples
        --------
        >>> next(iter(DSS(x=[1.0, 2.0]).loader(2, shuffle=False).torch()))
        {'x': tensor([1., 2.])}
        """
        floats = self._feed.options.cast_floats is None if cast_floats is None else cast_floats
        return TorchBatches(self, self._cursor, Layout(x, y, w), TensorConverter(device, floats))

    def close(self) -> None:
        """End the worker processes. A later loop starts new ones.

        Examples
        --------
        >>> with DSS(x=[1, 4]).loader(2, process={"x": np.sqrt}, workers=1) as loader:
        ...     float(next(iter(loader))["x"].sum())
        3.0
        """
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Loader at epoch {self.epoch}, step {self.step} of {len(self)}>"


def feed_of(loader: Loader[Value]) -> Feed:
    return loader._feed
