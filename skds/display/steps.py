"""A recipe as a table of its steps and what they learnt."""

from dataclasses import fields

import numpy as np

from skds.display.grid import Grid, Line
from skds.keys import listing, name_of
from skds.skdict import Value
from skds.steps.base import Step
from skds.steps.plan import Plan

_LEARNT = ("value", "classes", "low", "high", "series", "center", "spread", "length")
_UNSHOWN = ("name", "names", "allows_gaps", "dtype", "widths", "is_exact", "keep")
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


def _cells(step: Step) -> list[str]:
    given = {f.name: getattr(step, f.name) for f in fields(step) if f.name not in _UNSHOWN}
    shown = {
        name: name if value is True else f"{name} {_text(value)}"
        for name, value in given.items()
        if value is not None and value is not False and np.size(value)
    }
    options = [text for name, text in shown.items() if name not in _LEARNT]
    learnt = [text for name, text in shown.items() if name in _LEARNT]
    sources = [listing(map(name_of, step.inputs), 5)] if step.verb == "stack" else []
    return [step.verb, name_of(step.name), ", ".join(sources + options), *learnt]


def steps_grid(plan: Plan) -> Grid:
    title = f"Recipe, {'not fitted' if plan.inputs is None else 'fitted'}"
    grid = Grid(title, ["step", "column", "options", "values", "", ""], [])
    for before, step in zip((None, *plan.steps), plan.steps[:_MOST_LINES], strict=False):
        grid.lines.append(Line(_cells(step), type(before) is not type(step)))
    if len(plan.steps) > _MOST_LINES:
        grid.lines.append(Line([f"{len(plan.steps) - _MOST_LINES:,} more"], True))
    return grid
