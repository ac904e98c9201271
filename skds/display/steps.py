"""A recipe as a table of its steps and what they learnt."""

from collections.abc import Sequence

import numpy as np

from skds.display.grid import Grid, Line
from skds.keys import name_of
from skds.skdict import Value
from skds.steps.base import Step
from skds.steps.chain import Chain

_MOST_LINES = 200


def _text(value: Value) -> str:
    if isinstance(value, frozenset):
        return name_of(value)
    if isinstance(value, np.ndarray | tuple):
        items = np.ravel(value)[:5].tolist()
        return ", ".join(map(_text, items)) + (
            f", ... ({np.size(value):,})" if np.size(value) > 5 else ""
        )
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _fields(step: Step, names: Sequence[str]) -> list[str]:
    values = {name: getattr(step, name) for name in names}
    return [
        name if value is True else f"{name} {_text(value)}".removeprefix("names ")
        for name, value in values.items()
        if value is not None and value is not False and np.size(value)
        if name not in step.quiet_defaults or value != getattr(type(step), name)
    ]


def _cells(step: Step) -> list[str]:
    options = ", ".join(_fields(step, step.shown_options))
    return [step.verb, name_of(step.name), options, *_fields(step, step.shown_values)]


def steps_grid(chain: Chain) -> Grid:
    title = f"Recipe, {'not fitted' if chain.inputs is None else 'fitted'}"
    grid = Grid(title, ["step", "column", "options", "values", "", ""], [])
    for before, step in zip((None, *chain.steps), chain.steps[:_MOST_LINES], strict=False):
        grid.lines.append(Line(_cells(step), type(before) is not type(step)))
    if len(chain.steps) > _MOST_LINES:
        grid.lines.append(Line([f"{len(chain.steps) - _MOST_LINES:,} more"], True))
    return grid
