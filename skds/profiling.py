"""Timing each stage of a feed, and the model, to see which one the others wait for."""

import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice, repeat, takewhile

from skds.arguments import whole_number
from skds.columns.lazy import Computed
from skds.columns.mapped import is_mapped
from skds.columns.planning import views_in
from skds.columns.sizes import stored_bytes
from skds.columns.stored import Stored
from skds.display.grid import Grid, Line
from skds.engine.feed import Feed
from skds.engine.options import Options
from skds.engine.orders.samplers import Sampled
from skds.engine.pipeline import Batch
from skds.export.layout import Layout, Nest, nested
from skds.export.model_state import preserving
from skds.export.models import Predictor, is_keras_model, is_torch_module, keras_input, running
from skds.export.pytorch import TorchBatches
from skds.frameworks import keras, tensorflow
from skds.keys import T, keyify
from skds.loader import Loader, feed_of
from skds.pickling import public
from skds.sets.kinds import DSS
from skds.skdict import SKDict, Value
from skds.steps.tensors import on_tensorflow

_LONGEST_SECONDS = 5.0  # for one stage
_FEWEST_BLOCKS = 12  # Reading runs ahead and in bursts, so a few blocks say little.
_SMALL_CHUNK_BYTES = 64 << 10


@dataclass(frozen=True, repr=False)
class Profile:
    """The seconds that each stage takes for a batch, and what would help."""

    stages: dict[str, float]
    advice: str

    @property
    def slowest(self) -> str:
        return max(self.stages, key=self.stages.__getitem__)

    def __repr__(self) -> str:
        lines = [Line([name, f"{1000 * seconds:,.3f}"]) for name, seconds in self.stages.items()]
        grid = Grid(
            f"The slowest stage is {self.slowest}.", ["stage", "ms a batch"], ["ms a batch"], lines
        )
        return f"{grid.text()}\n{textwrap.fill(self.advice, 90)}"


class _Clock:
    """The time that was spent waiting for the items of an iterator."""

    seconds = 0.0

    def timing(self, items: Iterable[T]) -> Iterator[T]:
        start = time.perf_counter()
        for item in items:
            self.seconds += time.perf_counter() - start
            yield item
            start = time.perf_counter()


def _reading(feed: Feed, steps: int) -> dict[str, float]:
    planning, reading, batches = _Clock(), _Clock(), 0
    blocks = reading.timing(feed.pipeline.read(planning.timing(feed.schedule.plans(0))))
    for count, block in enumerate(blocks, 1):
        batches += block.plan.batches
        if (batches >= steps and count >= _FEWEST_BLOCKS) or reading.seconds > _LONGEST_SECONDS:
            break
    return {
        "plan": planning.seconds / batches,
        "read": (reading.seconds - planning.seconds) / batches,
    }


def _processing(feed: Feed, steps: int) -> tuple[dict[str, float], Batch]:
    reading, processing, collating = _Clock(), _Clock(), _Clock()
    pipeline = feed.pipeline
    blocks = reading.timing(pipeline.read(feed.schedule.plans(0)))
    processed = processing.timing(pipeline.process(blocks))
    batches = collating.timing(map(pipeline.collate or dict, processed))
    first, count = next(batches), 0
    if min(steps, feed.schedule.steps) > 1:  # The first batch has waited for workers to start.
        reading.seconds = processing.seconds = collating.seconds = 0
    for _ in islice(batches, steps - 1):
        count += 1
        if collating.seconds > _LONGEST_SECONDS:
            break
    own = {
        "process": processing.seconds - reading.seconds,
        "collate": collating.seconds - processing.seconds,
    }
    return {name: max(0, seconds) / max(1, count) for name, seconds in own.items()}, first


def _seconds_of(call: Callable[[], object], steps: int) -> float:
    call()  # which may compile
    start, count = time.perf_counter(), 0
    while count < steps and time.perf_counter() - start < _LONGEST_SECONDS:
        call()
        count += 1
    return (time.perf_counter() - start) / count


def _model_seconds(model: Value, layout: Layout, batch: Batch, steps: int) -> float:
    """Time a Keras model or a torch module on one batch, and leave it as it was."""
    if layout.x is None:
        raise ValueError("The batches have no entry x for the model. Pass what kfeed returns.")
    nesting = layout.nesting(batch)
    inputs = nesting.structure if layout.y is None else nesting.structure[0]
    with running(model, inputs) as run:
        predict = partial(run, batch)
        if not is_keras_model(model):
            return _seconds_of(predict, steps)
        if not model.built:
            predict()
        with preserving(model):
            if layout.y is None or getattr(model, "optimizer", None) is None:
                return _seconds_of(predict, steps)
            whole = nesting.completed(batch)
            element = nested(lambda key: keras_input(key, whole[key]), nesting.structure)
            return _training(model, element, _seconds_of(predict, 1), steps)


def _training(model: Value, element: Nest, forward: float, steps: int) -> float:
    """Time a step of fitting on one batch again and again, given the time to predict it."""
    marks = []
    each = model.steps_per_execution
    count = each * max(1, min(steps, int(_LONGEST_SECONDS / forward / 6)) // each)
    if on_tensorflow():
        batches = tensorflow().data.Dataset.from_tensors(element).repeat()
    else:
        batches = (own for own in repeat(element))
    clock = keras().callbacks.LambdaCallback(
        on_epoch_end=lambda *_, **__: marks.append(time.perf_counter())
    )
    model.fit(batches, epochs=2, steps_per_epoch=count, shuffle=False, verbose=0, callbacks=[clock])
    return (marks[1] - marks[0]) / count


def _advice(stages: Mapping[str, float], feed: Feed) -> str:
    slowest, options = max(stages, key=stages.__getitem__), feed.options
    if slowest == "model":
        return "The input keeps up. Try a larger batch_size, or steps_per_execution in compile()."
    if slowest == "collate":
        return "Pad less with sampler=ByLength(...), or pad() once and keep that with cached(dir)."
    if slowest == "process" and (options.process or options.transform):
        more = "more " * bool(options.threads or options.workers)
        keep = " cache= would run process just once." * bool(options.process)
        return (
            f"Pass {more}threads= for numpy and decoders, or {more}workers= for plain Python.{keep}"
        )
    return (
        " ".join(_for_reading(feed))
        or "The input is as quick as it gets. A larger batch_size costs less a row."
    )


def _for_reading(feed: Feed) -> Iterator[str]:
    schedule, columns = feed.schedule, feed.sources.values()
    chunking, views = schedule.ordering.table.chunking, [v for c in columns for v in views_in(c)]
    is_exact = schedule.shuffle in (True, "chunks") or isinstance(schedule.ordering, Sampled)
    if chunking is not None and is_exact:
        yield 'This order decodes the same chunks again and again: pass shuffle="lanes".'
    if chunking is None and schedule.shuffle is True and any(map(is_mapped, views)):
        yield 'If the files do not fit in memory, pass shuffle="chunks".'
    if chunking is not None:
        size = chunking.stored_rows * stored_bytes(columns) // chunking.chunks
        if size < _SMALL_CHUNK_BYTES and chunking.chunks > 1:
            yield f"A chunk has only {size:,} bytes: write larger chunks, as to_parquet() does."
    if any(isinstance(view, Stored) and view.source.is_remote for view in views):
        yield "Keep what is fetched, with cache= of DSS.open."
    if chunking is not None or any(isinstance(view, Computed) for view in views):
        yield "cached(dir) would decode and compute the rows once, for all epochs and trials."


def _feed_in(given: Value) -> tuple[Feed, Layout]:
    """Find the feed in a loader or in the arguments of ``fit``, and what a model takes of it."""
    if isinstance(given, Loader | TorchBatches):
        feed, layout = (feed_of(given), Layout()) if isinstance(given, Loader) else given.skds_feed
        names: list[Value] = list(takewhile(lambda name: keyify(name) in feed.example(), "xyw"))
        return feed, Layout(*names) if layout.x is None else layout
    if isinstance(given, Mapping) and hasattr(given.get("x"), "skds_feed"):
        return given["x"].skds_feed
    if not isinstance(given, Mapping) or "x" not in given or hasattr(given["x"], "element_spec"):
        raise TypeError(
            f"profile takes a loader, or what kfeed returns; got a {type(given).__name__}."
        )
    arrays, tree = [given[n] for n in ("x", "y", "sample_weight") if n in given], keras().tree
    columns = SKDict(enumerate(tree.flatten(arrays)))
    keys = tree.pack_sequence_as(arrays, list(range(len(columns))))
    feed = Feed(columns, Options(given.get("batch_size") or 32, 0), SKDict)
    return feed, Layout(*_listed(keys))


def _listed(nest: Nest) -> Nest:
    """Turn the tuples of a nest into lists, which is how a selector writes them."""
    if isinstance(nest, Mapping):
        return {name: _listed(item) for name, item in nest.items()}
    return list(map(_listed, nest)) if isinstance(nest, tuple | list) else nest


@public
def profile(
    feed: "Loader | TorchBatches | Mapping[str, object]",
    model: "Predictor | None" = None,
    steps: int = 200,
) -> Profile:
    """Time each stage of a feed on its own, to tell whether the input or the model is slower.

    The feed's position and the model, with its optimizer and metrics, stay as they were.

    Parameters
    ----------
    feed : Loader, or what `Loader.torch` or `DSS.kfeed` returns
    model : keras.Model, torch.nn.Module or callable, optional
        A compiled Keras model is timed in training, and any other model in predicting. From a
        loader it takes the entries ``x``, ``y`` and ``w``. A function gets the whole batch.
    steps : int
        How many batches to time, unless a stage has taken five seconds.

    Returns
    -------
    result
        ``stages`` has the seconds a batch of ``"plan"``, ``"read"``, ``"process"``, ``"collate"``
        and ``"model"``, and ``slowest`` names one. Printed, it says what would help.

    Examples
    --------
    >>> import time
    >>> profile(DSS(x=np.zeros(8)).loader(2, process={"x": lambda x: time.sleep(0.01)})).slowest
    'process'
    """
    timed, layout = _feed_in(feed)
    steps = whole_number("steps", steps)
    if not timed.schedule.steps:
        raise ValueError("The feed has no batches to time.")
    stages = _reading(timed, steps)
    processing, batch = _processing(timed, steps)
    stages |= processing
    if is_keras_model(model) or is_torch_module(model):
        stages["model"] = _model_seconds(model, layout, batch, steps)
    elif model is not None:
        stages["model"] = _seconds_of(partial(model, DSS(batch)), steps)
    return Profile(stages, _advice(stages, timed))
