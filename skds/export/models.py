"""Running a Keras model, a torch module or a function on one batch."""

import importlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from skds.columns.base import Block, is_scipy, read, user_form
from skds.columns.convert import as_column
from skds.columns.ragged import Ragged
from skds.engine.pipeline import Batch
from skds.export.layout import Nest, keys_in, nested
from skds.export.pytorch import TensorConverter
from skds.export.serving import as_served
from skds.export.values import native_block
from skds.frameworks import keras, tensorflow
from skds.keys import Key
from skds.skdict import Value
from skds.steps.tensors import on_tensorflow

if TYPE_CHECKING:
    from keras import Model

Predictor: TypeAlias = "Model | Callable[..., object]"


def is_keras_model(model: object) -> bool:
    return hasattr(model, "predict_on_batch")


def is_torch_module(model: object) -> bool:
    """Tell whether this is a module of torch, as a Keras model on that back end is too."""
    return any(kind.__module__ == "torch.nn.modules.module" for kind in type(model).__mro__)


def keras_input(key: Key, values: Block) -> Block:
    """Convert a batch of one entry to what a Keras model takes on its back end."""
    block = native_block(key, values)
    if is_scipy(block) and on_tensorflow():
        cells = block.tocoo()
        return tensorflow().SparseTensor(
            np.column_stack([cells.row, cells.col]), cells.data, block.shape
        )
    if is_scipy(block):
        return importlib.import_module("jax.experimental.sparse").BCOO.from_scipy_sparse(block)
    if isinstance(block, Ragged):
        return tensorflow().RaggedTensor.from_row_splits(block.values, block.offsets)
    if block.dtype.hasobject:
        return tensorflow().constant(block, "string")
    return block if on_tensorflow() or block.flags.writeable else block.copy()  # for PyTorch


class Runner:
    """Calls a function with the entries of a batch, nested as `structure` is."""

    def __init__(self, model: Value, structure: Nest) -> None:
        self.model, self.structure = model, structure
        self._names: list[str] = []

    def __call__(self, batch: Batch) -> Nest:
        # It gets copies, since it may change them in place.
        return self.model(nested(lambda key: deepcopy(batch[key]), self.structure))

    def named(self, outputs: Nest) -> Nest:
        """Turn a list of outputs into a dict, if the model's author gave each a name."""
        return dict(zip(self._names, outputs, strict=True)) if self._names else outputs

    def shaped_like_outputs(self, batch: Batch) -> Nest:
        """Return the outputs for a batch, or anything with their nesting and shapes."""
        return self(batch)


class _TorchRunner(Runner):
    def __init__(self, model: Value, structure: Nest) -> None:
        super().__init__(model, structure)
        tensors = [*model.parameters(), *model.buffers()]
        floats = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), True)
        self._convert = TensorConverter(tensors[0].device if tensors else None, floats)

    def __call__(self, batch: Batch) -> Nest:
        x = nested(lambda key: self._convert(key, deepcopy(batch[key])), self.structure)
        with importlib.import_module("torch").no_grad():
            if isinstance(self.structure, tuple) and _accepts(self.model.forward, *x):
                return self.model(*x)
            if isinstance(self.structure, dict) and _accepts(self.model.forward, **x):
                return self.model(**x)
            return self.model(x)


class _KerasRunner(Runner):
    """Gives what ``predict`` does, through the cheaper ``predict_on_batch`` where that can."""

    def __init__(self, model: Value, structure: Nest) -> None:
        super().__init__(model, structure)
        self._served = as_served(model, structure)
        strategy: Value = getattr(model, "distribute_strategy", None)
        self._replicas = getattr(strategy, "num_replicas_in_sync", 1)
        is_overridden = type(model).predict is not keras().Model.predict
        is_remote = self._replicas > 1 and self._replicas != len(strategy.extended.worker_devices)
        # On JAX, predict_on_batch would take the rows for so many batches.
        is_stacked = keras().backend.backend() == "jax" and model.steps_per_execution > 1
        self._needs_predict = is_overridden or is_remote or is_stacked
        self._names = [] if is_overridden else _output_names(model)
        mesh = getattr(keras().distribution.distribution(), "device_mesh", None)
        self._multiple = self._replicas * (1 if mesh is None else int(np.prod(mesh.shape)))

    def __call__(self, batch: Batch) -> Nest:
        batch = self._served(batch)
        rows = self._count(batch) if self._multiple > 1 else 0
        if not rows % self._multiple:
            return self._predict(batch)
        # Devices need equal shares, so the last row fills them up.
        filled = np.minimum(np.arange(rows + -rows % self._multiple), rows - 1)
        outputs = self._predict(self._rows_of(batch, filled))
        return keras().tree.map_structure(lambda output: output[:rows], outputs)

    def _count(self, batch: Batch) -> int:
        key = keys_in(self.structure)[0]
        return len(as_column(key, batch[key]))

    def _rows_of(self, batch: Batch, rows: Value) -> Batch:
        keys = keys_in(self.structure)
        return {key: user_form(read(as_column(key, batch[key]), rows)) for key in keys}

    def _inputs(self, batch: Batch) -> Nest:
        return nested(lambda key: keras_input(key, batch[key]), self.structure)

    def _predict(self, batch: Batch) -> Nest:
        if self._needs_predict:
            x = self._inputs(batch)
            options = {"batch_size": max(1, self._count(batch)), "verbose": 0}
            is_usual = _accepts(self.model.predict, x, **options)
            return self.model.predict(x, **options) if is_usual else self.model.predict(x)
        x = self._inputs(batch) if self._replicas == 1 else self._shares(batch)
        return self.model.predict_on_batch(x)

    def _shares(self, batch: Batch) -> Nest:
        """Divide a batch among a strategy's replicas, each of which would otherwise get it all."""
        rows = np.arange(self._count(batch))
        shares = [self._inputs(self._rows_of(batch, r)) for r in np.split(rows, self._replicas)]
        return self.model.distribute_strategy.experimental_distribute_values_from_function(
            lambda context: keras().tree.map_structure(
                _as_tensor, shares[context.replica_id_in_sync_group]
            )
        )

    def shaped_like_outputs(self, batch: Batch) -> Nest:
        """Infer the shapes if Keras can, which compiles nothing."""
        tree, inputs = keras().tree, self._inputs(self._served(batch))
        with suppress(Exception):  # A layer may fail in any way on symbolic tensors.
            outputs = self.model.compute_output_spec(tree.map_structure(_symbolic, inputs))
            if not any(None in output.shape[1:] for output in tree.flatten(outputs)):
                return outputs
        # The layers may take other widths than the inputs declare, and `call` does not check those.
        return self.model.call(inputs) if hasattr(self.model, "inputs") else self(batch)


def _output_names(model: Value) -> list[str]:
    """Name a list of outputs, unless Keras made a name up, which would differ from run to run."""
    outputs = model.output if getattr(model, "output_names", None) else None
    if not isinstance(outputs, list | tuple) or not all(map(_is_named, outputs)):
        return []
    names = [output._keras_history.operation.name for output in outputs]
    return names if 1 < len(set(names)) == len(names) else []


def _is_named(output: Value) -> bool:
    layer = output._keras_history.operation if hasattr(output, "_keras_history") else None
    return layer is not None and re.sub(r"_\d+$|_", "", layer.name) != type(layer).__name__.lower()


def _as_tensor(values: Value) -> Value:
    return tensorflow().constant(values) if isinstance(values, np.ndarray) else values


def _symbolic(values: Value) -> Value:
    return keras().KerasTensor(values.shape, keras().backend.standardize_dtype(values.dtype))


def _accepts(func: Callable[..., object], /, *arguments: object, **keywords: object) -> bool:
    try:
        inspect.signature(func).bind(*arguments, **keywords)
    except TypeError:
        return False
    except ValueError:  # A compiled function may have no signature.
        return not keywords
    return True


@contextmanager
def running(model: Value, structure: Nest) -> Iterator[Runner]:
    """Yield a model's runner. Meanwhile, a torch module is in evaluation mode."""
    is_module = is_torch_module(model)
    modes = [(part, part.training) for part in model.modules()] if is_module else []
    kind = _KerasRunner if is_keras_model(model) else _TorchRunner if is_module else Runner
    try:
        if is_module:
            model.eval()
        yield kind(model, structure)
    finally:
        for part, mode in modes:
            part.training = mode


def fixed_batch_size(model: Value) -> int | None:
    """Return the batch size that a functional model's inputs declare, if they do."""
    return model.inputs[0].shape[0] if getattr(model, "output_names", None) else None


def input_names(model: Value) -> list[str]:
    """Name the inputs of a functional model that takes several."""
    inputs = getattr(model, "input", None) if getattr(model, "output_names", None) else None
    if isinstance(inputs, list | tuple):
        return [tensor.name for tensor in model.inputs]
    return list(inputs) if isinstance(inputs, Mapping) else []
