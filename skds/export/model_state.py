"""Putting a Keras model back as it was, after a trial."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from skds.frameworks import keras
from skds.skdict import Value


@contextmanager
def preserving(model: Value) -> Iterator[None]:
    """Undo what training or predicting does to a built model, its metrics and its optimizers."""
    attributes: dict[str, Value] = model.__dict__  # Keras would track what is assigned.
    optimizers = {k: v for k, v in attributes.items() if isinstance(v, keras().Optimizer)}
    names = ("history", "train_function", "_initial_epoch", *optimizers)
    before = {name: attributes.get(name) for name in names}
    with ExitStack() as undo:
        undo.callback(attributes.update, before)
        attributes["_initial_epoch"] = None  # BackupAndRestore leaves it for every later fit.
        variables = [*model.variables, *model.metrics_variables]
        for name, optimizer in optimizers.items():
            if not optimizer.built:
                attributes[name], attributes["train_function"] = _spare(optimizer, model), None
            variables += attributes[name].variables
        for variable in variables:
            undo.callback(variable.assign, np.array(variable.numpy()))
        undo.callback(model.reset_metrics)  # Some are only built now.
        if keras().backend.backend() == "torch":
            undo.enter_context(_preserving_torch(model))
        yield


def _spare(optimizer: Value, model: Value) -> Value:
    """Return an optimizer to train with, since building one ties it to the trainable weights."""
    with ExitStack() as scope:
        if strategy := getattr(model, "distribute_strategy", None):
            scope.enter_context(strategy.scope())
        with suppress(NotImplementedError, TypeError, ValueError):  # as for a custom schedule
            return type(optimizer).from_config(optimizer.get_config())
        optimizer.build(model.trainable_variables)
    return optimizer


@contextmanager
def _preserving_torch(model: Value) -> Iterator[None]:
    """Keep what torch holds beside Keras's variables, such as the averages of a batch norm."""
    import torch

    # Torch does not see the layers that Keras keeps in lists.
    modules = {id(m): m for layer in model._flatten_layers() for m in layer.modules()}
    with ExitStack() as undo:
        for module in modules.values():
            undo.callback(setattr, module, "training", module.training)
            for name, buffer in module._buffers.items():
                undo.callback(setattr, module, name, buffer)
                if buffer is not None:
                    undo.callback(buffer.detach().copy_, buffer.detach().clone())
            for parameter in filter(torch.is_tensor, module._parameters.values()):
                undo.callback(setattr, parameter, "grad", parameter.grad)
        undo.enter_context(torch.random.fork_rng())
        yield
