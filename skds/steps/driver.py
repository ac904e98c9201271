"""Fitting steps in as few passes as they allow, and applying them to a set."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from skds.columns.base import Block, Column, no_rows
from skds.columns.chunking import stored_order
from skds.columns.convert import as_column
from skds.columns.kinds import items_of
from skds.columns.lazy import Selected
from skds.keys import EVERYTHING, Key, KeyLike, keyify, listing, show
from skds.meaning import NO_MEANING, Meaning
from skds.ops.accumulators import Accumulator, PerKey, accumulate, features_in_pass
from skds.ops.drafts import Result
from skds.ops.tables import Tables, common_length, refuse_existing
from skds.progress import progress
from skds.schema import Schema
from skds.skdict import Value, is_leaf, selected_keys
from skds.steps.base import Step, Training, widest

# The groups that hold a column of some name.
GroupFinder: TypeAlias = Callable[[Tables, Key], list[Key]]


def every_place(source: Tables, name: Key) -> list[Key]:
    """All entries with those tags, as the methods of a set take them."""
    return [key - name for key in selected_keys(source.data, name)]


def _columns(source: Tables, step: Step, place: Key, names: Sequence[Key]) -> dict[Key, Column]:
    """Those of one group. Those that only guide the step may belong to a group around it."""
    first, found = place | names[0], {}
    for name in names:
        if is_leaf(source.data, place | name):
            key, column = place | name, as_column(place | name, source.data[place | name])
        elif name in step.subjects:
            raise KeyError(f"Cannot {step.verb}: {show(place | name)} is missing. Add it there.")
        else:
            key, column = source.column_beside(first, names[0], name)
        found[name] = step.checked(key, column) if name in step.subjects else column
    common_length({place | name: column for name, column in found.items()})
    return found


def groups_for(source: Tables, step: Step, places: GroupFinder) -> dict[Key, dict[Key, Column]]:
    found = dict.fromkeys(place for name in step.subjects for place in places(source, name))
    return {place: _columns(source, step, place, step.inputs) for place in found}


class WorkingCopy(Tables):
    """A set's entries and their meanings, which steps change in place."""

    def __init__(self, source: Tables) -> None:
        super().__init__(dict(source.data.items()), source.schema)
        self.meanings = dict(source.schema.meanings)

    def result(self, schema: Schema) -> Result:
        return Result(replace(schema, meanings=self.meanings), dict(self.data.items()))


def apply_step(work: WorkingCopy, step: Step, places: GroupFinder = Tables.places) -> None:
    for place, columns in groups_for(work, step, places).items():
        apply_at(work, step, place, columns)


def apply_at(work: WorkingCopy, step: Step, place: Key, columns: Mapping[Key, Column]) -> None:
    made = {f.output: step.view(f, [columns[name] for name in f.inputs]) for f in step.formulas}
    for name in set(step.consumed):
        del work.data[place | name]
    refuse_existing(work.data, (place | name for name in step.added))
    work.data.update({place | name: made[name] for name in step.outputs})
    _update_meanings(work.meanings, step, place)


def _update_meanings(meanings: dict[Key, Meaning], step: Step, place: Key) -> None:
    new = step.meanings({name: meanings.get(place | name, NO_MEANING) for name in step.inputs})
    for name in (*step.consumed, *step.outputs):
        meanings.pop(place | name, None)
    meanings |= {place | name: meaning for name, meaning in new.items() if meaning}


def meanings_after(steps: Sequence[Step]) -> dict[Key, Meaning]:
    """Return what fitted steps make of columns about which nothing is known."""
    meanings: dict[Key, Meaning] = {}
    for step in steps:
        _update_meanings(meanings, step, EVERYTHING)
    return meanings


def fit_steps(
    source: Tables, given: Sequence[Step], ref: KeyLike, executor: Executor | None = None
) -> list[Step]:
    """Fit the steps in passes. Each pass takes every step that waits for no other."""
    steps, tags = list(given), keyify(ref)
    informed, fitted = set[int](), set[int]()
    while len(fitted) < len(steps):
        work, blocked = WorkingCopy(source), set[Key]()
        due: dict[int, dict[Key, dict[Key, Column]]] = {}
        for team in _teams(steps):
            for i in team:
                if i not in informed and blocked.isdisjoint(_touched(steps[i])):
                    steps[i] = _informed(work, steps[i], tags, executor)
                    informed.add(i)
            must_wait = any(blocked & _touched(steps[i]) for i in team)
            for i in team:
                step = steps[i]
                if must_wait:
                    blocked |= {*step.outputs, *step.consumed}
                elif i not in fitted and step.fitted_on:
                    due[i] = _training(work, step, step.fitted_on, tags)
                    blocked.update(step.outputs)
                else:
                    if i not in fitted:
                        groups = _training(work, step, step.inputs, tags)
                        steps[i] = step.fitted(None, *_empties(step, groups))
                        fitted.add(i)
                    apply_step(work, steps[i])
        accumulators = _accumulated({i: steps[i] for i in due}, due, executor)
        for team in (team for team in _teams(steps) if team[0] in due):
            total = accumulators.pop(team[0])
            for i in team[1:]:
                total.merge(accumulators.pop(i))
            empties = [empty for i in team for empty in _empties(steps[i], due[i])]
            for i in team:
                steps[i] = steps[i].fitted(total, *empties)
            fitted.update(team)
    return steps


def _teams(steps: Sequence[Step]) -> Iterator[range]:
    """Yield the numbers of each step, or of each run of steps that are fitted together."""
    start = 0
    while start < len(steps):
        yield (team := range(start, start + steps[start].fitted_with))
        start = team.stop


def _touched(step: Step) -> set[Key]:
    return {*step.inputs, *step.fitted_on, *step.outputs}


def _informed(work: WorkingCopy, step: Step, ref: Key, executor: Executor | None) -> Step:
    name = step.subjects[0]
    groups = _training(work, step, [name], ref)
    meanings = [work.meanings.get(place | name, NO_MEANING) for place in groups]
    masks = {_masks(work, place, name, own) for place, own in zip(groups, meanings, strict=True)}
    columns = [named[name] for named in groups.values()]
    return step.informed(Training(columns, meanings, max(masks, key=len), executor))


def _masks(work: Tables, place: Key, name: Key, meaning: Meaning) -> tuple[Key, ...]:
    """Name the masks of a padded column within its group. Each field of a record has its own."""
    names = []
    for mask in meaning.feature_masks or filter(None, [meaning.mask]):
        keys = selected_keys(work.data, mask) if mask in work.data else []
        beside = [key for key in keys if key - mask <= place | name]
        if not beside:
            return ()
        names.append(max(beside, key=len) - place)
    return tuple(names)


def _training(
    source: Tables, step: Step, names: Sequence[Key], ref: Key
) -> dict[Key, dict[Key, Column]]:
    selected_keys(source.data, names[0])  # which names a misspelt column
    own = [place for place in source.places(names[0]) if ref <= place | names[0]]
    if not own and not (step.fitted_on and step.learns):
        own = source.places(names[0])
    if not own:
        raise KeyError(
            f"No entry has the tags {show(ref | names[0])}. Split first, or pass ref=() to fit "
            "on all rows."
        )
    exact = [place for place in own if place == ref]
    return {place: _columns(source, step, place, names) for place in exact or own}


def _empties(step: Step, groups: Mapping[Key, Mapping[Key, Column]]) -> list[Block]:
    first = step.inputs[0]
    if len({columns[first].shape[1:] for columns in groups.values()}) > 1:
        keys = listing(show(place | first) for place in groups)
        raise ValueError(f"{keys} differ in shape; name one feature entry.")
    return [no_rows(widest(own[name] for own in groups.values())) for name in step.inputs]


def _of_blocks(wanted: Mapping[int, tuple[Step, list[int]]], *blocks: Block) -> PerKey[Accumulator]:
    """For each step's number, what it gathers from the blocks at its places."""
    return PerKey(
        (i, step.accumulate(*(blocks[place] for place in places)))
        for i, (step, places) in wanted.items()
    )


def _accumulated(
    steps: Mapping[int, Step],
    due: Mapping[int, Mapping[Key, Mapping[Key, Column]]],
    executor: Executor | None,
) -> dict[int, Value]:
    """One pass, in which each group is read once for all steps."""
    tables: dict[tuple[Key, int], dict[int, list[Column]]] = {}
    features = 0
    for i, groups in due.items():
        for place, named in groups.items():
            columns = [named[name] for name in steps[i].fitted_on]
            tables.setdefault((place, len(columns[0])), {})[i] = columns
        features += steps[i].learns * max(items_of(no_rows(columns[0])).shape[1:][-1:], default=1)
    found = PerKey[Accumulator](())
    token = features_in_pass.set(max(1, features))
    try:
        with progress("Fitting", sum(rows for _, rows in tables)) as advance:
            for table in tables.values():
                distinct = {id(column): column for own in table.values() for column in own}
                places = {name: place for place, name in enumerate(distinct)}
                wanted = {i: (steps[i], [places[id(c)] for c in own]) for i, own in table.items()}
                columns = _in_any_order(list(distinct.values()))
                accumulate(partial(_of_blocks, wanted), columns, found, executor, advance)
    finally:
        features_in_pass.reset(token)
    if lacking := [steps[i] for i in due if i not in found.each]:
        raise ValueError(
            f"{show(lacking[0].name)} has no training rows to fit {lacking[0].verb} on."
        )
    return {i: found.each[i] for i in due}


def _in_any_order(columns: list[Column]) -> list[Column]:
    """A shuffled set in its stored order, which reads each chunk once."""
    order = stored_order(columns[0])
    return columns if order is None else [Selected(column, order) for column in columns]
