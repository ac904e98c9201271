"""The loader: a feed of batches, and the position that its consumer has reached."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Self

import numpy as np

from skds.columns.base import row_numbers
from skds.export import tfdata
from skds.export.elements import Elements
from skds.export.layout import Layout
from skds.export.pytorch import TorchBatches
from skds.loading.feed import Feed
from skds.loading.gather import Batch, batches_in
from skds.loading.state import Position, restored, saved


class Loader:
    """Batches of a set, an epoch to each loop. `DSS.loader` makes one.

    A loop that is left early counts as an epoch: the next loop starts the next one.

    Examples
    --------
    >>> loader = DSS(x=np.arange(5)).loader(2, shuffle=False)
    >>> [batch["x"].tolist() for batch in loader]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(self, feed: Feed, batch_class: Any) -> None:
        self._feed = feed
        self._batch_class = batch_class
        first = feed.options.initial_epoch
        self._at = Position(epoch=first, global_step=first * len(self))
        self._is_resuming = False
        self._is_between_passes = False
        self._loop = object()

    def __len__(self) -> int:
        return self._feed.schedule.steps

    def __iter__(self) -> Iterator[Any]:
        self._start()
        yield from map(self._batch_class._adopting, self._rest_of_epoch())

    def _start(self) -> None:
        if self._at.is_within_epoch and not self._is_resuming:
            self._at.end_epoch()
        self._is_resuming = self._is_between_passes = False

    def _rest_of_epoch(self) -> Iterator[Batch]:
        at, options, steps = self._at, self._feed.options, len(self)
        size = options.batch_size
        loop = self._loop = object()
        planned = batches_in(self._feed.blocks(at.epoch, at.step))
        is_over = not steps
        while not is_over:
            if self._loop is not loop:
                raise RuntimeError("A newer loop, or a loaded state, has taken over this loader.")
            is_last = at.step == steps - 1
            fewest = 1 if is_last and not options.drop_remainder else size
            if len(at.replay) >= fewest and at.may_replay:
                batch = self._feed.replayed(np.array(at.replay[:size]), at.global_step)
                del at.replay[:size]
                at.may_replay = False
            else:
                batch = next(planned)
                at.step, at.may_replay = at.step + 1, True
                if is_over := is_last:
                    at.end_epoch()
            at.global_step += 1
            yield batch

    @property
    def epoch(self) -> int:
        """The number of epochs that are over.

        Examples
        --------
        >>> loader = DSS(x=np.arange(5)).loader(2)
        >>> len(list(loader)), loader.epoch
        (3, 1)
        """
        return self._at.epoch

    @property
    def step(self) -> int:
        """The batches handed out in this epoch, not counting replays.

        Examples
        --------
        >>> loader = DSS(x=np.arange(5)).loader(2)
        >>> [loader.step for batch in loader]
        [1, 2, 0]
        """
        return self._at.step

    @property
    def global_step(self) -> int:
        """The batches handed out in the whole run, counting replays.

        Examples
        --------
        >>> loader = DSS(x=np.arange(5)).loader(2)
        >>> [loader.global_step for batch in loader]
        [1, 2, 3]
        """
        return self._at.global_step

    def replay(self, rows: Any) -> None:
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
        self._at.replay += row_numbers(np.atleast_1d(rows), self._feed.count).tolist()

    def state_dict(self) -> dict[str, Any]:
        """Return the position as plain JSON values. Rows that were read ahead do not count.

        Examples
        --------
        >>> DSS(x=np.arange(4)).loader(2).state_dict()["step"]
        0
        """
        return saved(self._feed, self._at)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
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
        self._at = restored(self._feed, state)
        self._is_resuming, self._is_between_passes, self._loop = True, False, object()

    def dataset(
        self,
        *,
        x: Any = None,
        y: Any = None,
        w: Any = None,
        repeat: bool = False,
        model: Any = None,
        specs: Mapping[Any, Any] | None = None,
    ) -> Any:
        """Return a ``tf.data.Dataset`` that advances this loader batch by batch.

        That keeps the counters exact; `DSS.dataset` keeps none, and is faster on small batches.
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
        elements = Elements(self._feed.example(), Layout(x, y, w, model), specs, None)
        one_pass = tfdata.at_most(tfdata.from_passes(self._pass, elements), len(self))
        return tfdata.finished(one_pass, repeat, self._feed.options.shard is not None)

    def _pass(self) -> Iterator[Batch]:
        left = len(self) - (self._at.step if self._is_resuming else 0)
        if not self._is_between_passes:
            self._start()
        while left:
            for batch in islice(self._rest_of_epoch(), left):
                left -= 1
                self._is_between_passes = not left
                yield batch

    def torch(
        self,
        device: Any = None,
        *,
        x: Any = None,
        y: Any = None,
        w: Any = None,
        cast_floats: Any = None,
    ) -> TorchBatches:
        """Return an iterable of tensors that advances this loader. Needs PyTorch.

        Text, ragged rows and other values that are no array of numbers come as lists.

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
        return TorchBatches(self, Layout(x, y, w), device, floats)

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
