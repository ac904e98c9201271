"""The parts that files and folders are named for, as ``train-0`` and ``split=valid`` are."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from skds.keys import shared_start

# In the order in which the parts come in a set.
_PARTS = "train", "valid", "validation", "val", "dev", "eval", "holdout", "test"
_HUMP = r"(?-i:(?<=[a-z])(?=[A-Z]))"  # between the words of a name such as trainImages
_WORD = re.compile(
    rf"(?:(?<![^\W_])|{_HUMP})({'|'.join(_PARTS)})(?:ing)?(?:data)?(?:set)?(?:(?![^\W\d_])|{_HUMP})",
    re.IGNORECASE,
)
_GLUED = re.compile(rf"([a-z]*?)({'|'.join(sorted(_PARTS, key=len)[::-1])})([a-z]*)", re.IGNORECASE)
_SPLIT = "split="


class Naming(NamedTuple):
    """What some paths say of their parts."""

    parts: list[str | None]  # None for a path that is named for none, or for several
    unnamed: int  # how many are named for none
    steps: list[int]  # of each path, the one that names its part

    @property
    def names(self) -> list[str]:
        return in_usual_order(set(filter(None, self.parts)))

    @property
    def is_complete(self) -> bool:
        return None not in self.parts

    @property
    def covers_most(self) -> bool:
        return 2 * self.unnamed < len(self.parts)

    def cause_of_doubt(self, paths: Sequence[object]) -> str:
        return (
            "Some files are named for parts, such as train and test, but the name of "
            f"{paths[self.parts.index(None)]} tells no single part."
        )


def in_usual_order(parts: Iterable[str]) -> list[str]:
    return sorted(parts, key=lambda part: ((*_PARTS, part).index(part), part))


def without_part(name: str, part: str) -> str:
    """Return what else a name says, as ``cat`` of ``train_cat``."""
    rest = _WORD.sub(lambda word: "" if word[1].lower() == part else word[0], name)
    rest = re.sub(part, "", name, count=1, flags=re.IGNORECASE) if rest == name else rest
    return rest.strip("-_. ")


def naming_of(paths: Sequence[Sequence[str]]) -> Naming | None:
    """Find the step of the paths that tells two or more parts apart, if there is one.

    A word that all paths have there, or that stands beside no other part, is no part.
    """
    first = shared_start(paths)
    glued = _glued_words({step for path in paths for step in path[first:]})
    words = [[_words(s, glued) if i >= first else [] for i, s in enumerate(path)] for path in paths]
    levels = [[level] * len(paths) for level in range(first, max(map(len, paths), default=0))]
    # Where the files lie at different depths, each one's outermost such name decides.
    outermost = [next((i for i in range(first, len(w)) if w[i]), len(w)) for w in words]
    namings = (_naming_at(paths, words, steps) for steps in [*levels, outermost])
    return max(
        filter(None, namings),
        key=lambda naming: ("train" in naming.parts, naming.is_complete),
        default=None,
    )


def _glued_words(steps: Iterable[str]) -> dict[str, list[str]]:
    """Find the parts in names such as ``xtrain`` and ``xtest``, which ``contest`` only resembles.

    Such a word counts if the same letters stand around ``train`` and around another part.
    """
    parts, found = defaultdict(set), []
    for step in steps:
        for before, part, after in _GLUED.findall(step.lower()) if "=" not in step else ():
            parts[before, after].add(part)
            found.append((step, part, parts[before, after]))
    glued = defaultdict(list)
    for step, part, others in found:
        if len(others) > 1 and "train" in others:
            glued[step].append(part)
    return glued


def _words(step: str, glued: dict[str, list[str]]) -> list[str]:
    _, equals, value = step.rpartition("=")
    words = [_WORD.fullmatch(value)] if equals else _WORD.finditer(step)
    return [word[1].lower() for word in words if word] or (
        [value] if step.startswith(_SPLIT) and "." not in value else glued.get(step, [])
    )


def _naming_at(
    paths: Sequence[Sequence[str]], words: list[list[list[str]]], steps: list[int]
) -> Naming | None:
    at_step = [tuple(w[i]) if i < len(w) else () for w, i in zip(words, steps, strict=True)]
    counts = {each: Counter(each) for each in set(at_step)}
    shared = reduce(and_, counts.values())
    telling = {each: list(count - shared) for each, count in counts.items()}
    names = {name for each in telling.values() for name in each}
    if len(names) < 2 or names.isdisjoint(_PARTS) or len(counts) < 2:
        return None
    parts = [telling[each][0] if len(telling[each]) == 1 else None for each in at_step]
    naming = Naming(parts, at_step.count(()), steps)
    named = (path[i] for path, i, each in zip(paths, steps, at_step, strict=True) if each)
    # A column such as env=dev, env=test holds parts only if all its values are, and one trains.
    is_column = any("=" in step and not step.startswith(_SPLIT) for step in named)
    return None if is_column and not (naming.is_complete and "train" in names) else naming
