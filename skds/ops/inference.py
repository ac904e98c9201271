"""Working out which tags name tables, for entries that came with no word on that.

Entries are one table unless they fall into groups that are alike, as ``sig`` and ``bkg`` are when
both have a column ``pt``. Unequal row counts show that such groups are tables of their own. Equal
ones show nothing, and so they leave the groups in doubt, unless their rows have other lineages.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from skds.keys import EVERYTHING, Key, sorted_tags
from skds.schema import Schema


class Form(NamedTuple):
    """What can be told of an entry without reading it."""

    rows: int
    row_shape: tuple[int | None, ...]
    dtype: object


Forms: TypeAlias = Mapping[Key, Form]


@dataclass
class Roles:
    """What each tag names. A tag that makes no difference yet has no role."""

    tables: set[Hashable]
    columns: set[Hashable] = field(default_factory=set)
    # Groups that differ in their row counts and are not alike, which may be a mistake.
    uneven: set[Hashable] = field(default_factory=set)
    # Groups that are alike and equally long: tables of their own, or the columns of one.
    doubtful: set[Hashable] = field(default_factory=set)


class _Family:
    """Tags that never occur together, as one way to divide some entries into groups."""

    def __init__(self, forms: Forms, tags: Mapping[Key, Hashable]) -> None:
        self.groups: dict[Hashable, dict[Key, Form]] = defaultdict(dict)
        self.loose = [form for key, form in forms.items() if key not in tags]
        by_name = defaultdict(list)
        for key, tag in tags.items():
            self.groups[tag][name := key - {tag}] = forms[key]
            by_name[name].append(forms[key])
        # The columns that several groups have.
        self.shared = {name: each for name, each in by_name.items() if len(each) > 1}
        self.changes = sum(a != b for a, b in pairwise(map(tags.get, forms)))

    @cached_property
    def is_alike(self) -> bool:
        each = self.shared.values()
        return any(len({len(form.row_shape) for form in forms}) < len(forms) for forms in each)

    @property
    def is_typed(self) -> bool:
        """Whether types go with the columns' names and not with the groups, as in true tables."""
        types = {forms[0][1:] for forms in self.shared.values()}
        return len(types) > 1 and not self.share_that_differs(slice(1, None))

    def share_that_differs(self, facts: slice) -> float:
        """Measure how many of the shared columns differ from group to group in these facts."""
        differing = (len({form[facts] for form in each}) > 1 for each in self.shared.values())
        return sum(differing) / max(1, len(self.shared))


def infer_roles(forms: Forms, schema: Schema, groups: Key, names: Key) -> Roles:
    """Find the roles of the tags that `schema` does not know.

    `groups` and `names` are the tags that the user has just given for groups and for columns.
    """
    inference = _Inference(schema, names)
    inference.add_groups(forms, groups)
    inference.add_groups(forms, inference.parts_in(forms))
    tables, known = defaultdict[Key, dict[Key, Form]](dict), frozenset(inference.roles.tables)
    for key, form in forms.items():
        tables[key & known][key - known] = form
    if EVERYTHING in tables and len(tables) > 1:  # A group beside other tables names its own.
        elsewhere = EVERYTHING.union(*(key for key in forms if key & known))
        inference.roles.uneven.update(schema.outer.intersection(*tables[EVERYTHING]) - elsewhere)
    for table in tables.values():
        inference.divide(table, is_sure=True)
    roles = inference.roles
    if roles.doubtful and _have_other_pasts(roles.doubtful, schema):
        roles.tables, roles.doubtful = roles.tables | roles.doubtful, set()
    return roles


def _have_other_pasts(groups: set[Hashable], schema: Schema) -> bool:
    """Tell whether the rows of some groups came about in different ways, as one table's cannot."""
    pasts = defaultdict(list)
    for table, lineage in schema.lineages.items():
        if not groups.isdisjoint(table) and not lineage.is_unmoved:
            pasts[frozenset(tag for tag in table if tag not in groups)].append(lineage)
    return any(
        len(each) < len(groups) or not all(map(each[0].is_like, each)) for each in pasts.values()
    )


class _Inference:
    def __init__(self, schema: Schema, names: Key) -> None:
        self._schema, self._names = schema, names
        self.roles = Roles(set(schema.tables))

    def add_groups(self, forms: Forms, groups: Key) -> None:
        """Take these groups for tables, and with them the groups that are like them."""
        if new := sorted_tags(groups - self._schema.tables):
            holders = self._holders(forms)
            if new[0] in holders and (family := _family(forms, holders, new[0])).is_alike:
                alike = (t for t, names in family.groups.items() if names.keys() & family.shared)
                self.roles.tables.update(alike)
            self.roles.tables.update(new)

    def parts_in(self, forms: Forms) -> Key:
        """Find the tags that are spelt like parts, but for those that stand for a column's name."""
        names, parts = self._schema.part_names, set()
        for tag in names & EVERYTHING.union(*forms) - self._schema.columns - self.roles.tables:
            key = next(key for key in forms if tag in key)
            rest = key - {tag}
            # What other keys have in the tag's place, and whether they are as long.
            others = [
                (other - rest, form.rows == forms[key].rows)
                for other, form in forms.items()
                if rest < other and tag not in other
            ]
            is_beside_part = any(tags <= names and not is_even for tags, is_even in others)
            is_beside_column = any(not tags & names and is_even for tags, is_even in others)
            if tag in self._schema.outer or is_beside_part or (rest and not is_beside_column):
                parts.add(tag)
        return frozenset(parts)

    def divide(self, forms: Forms, is_sure: bool) -> None:
        """Divide entries into tables. Only those that are sure to be one are noted as such."""
        families = self._families(forms)
        best = max(families, key=self._likelihood, default=None)
        if len({form.rows for form in forms.values()}) > 1:
            if best is not None:
                self._divide_uneven(best, is_sure)
        elif best is not None and self._is_doubtful(best):
            self._note(self.roles.doubtful, best.groups, is_sure=False)
        elif is_sure and not any(family.is_alike and not family.loose for family in families):
            common = frozenset.intersection(*forms) if min(map(len, forms)) > 1 else EVERYTHING
            self.roles.columns.update(EVERYTHING.union(*forms) - common)

    def _is_doubtful(self, family: _Family) -> bool:
        """Tell whether equally long groups could be tables. A column beside them says no."""
        may_be_groups = self._is_named(family) or not self._is_inner(family)
        return family.is_alike and not family.loose and may_be_groups

    def _divide_uneven(self, family: _Family, is_sure: bool) -> None:
        is_repeated = len(family.shared) > 1 and family.share_that_differs(slice(1)) == 1
        is_meant = self._is_outer(family) or self._is_named(family)
        is_plain = is_repeated and (family.is_typed or not self._is_inner(family))
        if family.is_alike and (is_meant or is_plain):
            self._note(self.roles.tables, family.groups, is_sure)
        elif is_repeated or not self._is_inner(family):
            # A group that is as long as the columns beside it belongs to their table.
            beside = {form.rows for form in family.loose}
            others = {
                tag: group
                for tag, group in family.groups.items()
                if not {form.rows for form in group.values()} <= beside
            }
            self._note(self.roles.uneven, others, is_sure=False)

    def _note(self, role: set[Hashable], groups: Mapping[Hashable, Forms], is_sure: bool) -> None:
        role.update(groups)
        for group in groups.values():
            self.divide(group, is_sure)

    def _is_outer(self, family: _Family) -> bool:
        return self._schema.outer.issuperset(family.groups)

    def _is_inner(self, family: _Family) -> bool:
        """Tell whether these tags were written inside a dict of another tag, as columns are."""
        outer = self._schema.outer
        return outer.isdisjoint(family.groups) and any(name & outer for name in family.shared)

    def _is_named(self, family: _Family) -> bool:
        """Tell whether the user has named a column that these groups share."""
        return any(name & self._names for name in family.shared)

    def _likelihood(self, family: _Family) -> tuple[float, ...]:
        """Rank a family: tables differ in rows, hold named columns, lie outside, and are alike."""
        return (
            family.share_that_differs(slice(1)),
            self._is_named(family),
            self._is_outer(family),
            -family.share_that_differs(slice(1, None)),
            -family.changes,
        )

    def _holders(self, forms: Forms) -> dict[Hashable, list[Key]]:
        """List the keys of each tag that could name a group."""
        alone = EVERYTHING.union(*(key for key in forms if len(key) == 1)) - self._schema.outer
        columns = self._schema.columns | self._names | alone
        holders = defaultdict(list)
        for key in forms:
            for tag in key - columns:
                holders[tag].append(key)
        return holders

    def _families(self, forms: Forms) -> list[_Family]:
        holders = {
            tag: keys for tag, keys in self._holders(forms).items() if len(keys) < len(forms)
        }
        first = next((key for key in forms if not key.isdisjoint(holders.keys())), EVERYTHING)
        return [_family(forms, holders, tag) for tag in sorted_tags(first) if tag in holders]


def _family(forms: Forms, holders: Mapping[Hashable, list[Key]], first: Hashable) -> _Family:
    """Add to one tag as many as possible that never occur with it, nor with each other."""
    tags = dict.fromkeys(holders[first], first)
    for key in forms:
        if key not in tags:
            free = [
                t for t in sorted_tags(key) if t in holders and tags.keys().isdisjoint(holders[t])
            ]
            if free:
                tag = max(free, key=lambda tag: len(holders[tag]))
                tags |= dict.fromkeys(holders[tag], tag)
    return _Family(forms, tags)
