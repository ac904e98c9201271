"""Progress bars that appear only once work turns out to be long."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

T = TypeVar("T")

QUIET_SECONDS = 2.0

Advance = Callable[[int], None]
BarOption = bool | str | dict[str, object] | Callable[[Iterable[Any]], Iterable[Any]]


def _tqdm(*args: object, **options: object) -> "tqdm":
    # Importing tqdm.auto warns in a notebook without widgets, which short work must not do.
    from tqdm.auto import tqdm

    return tqdm(*args, **options)


@contextmanager
def progress(description: str, total: int, unit: str = "rows") -> Iterator[Advance]:
    """Give a function to call with each amount of finished work."""
    show_at = time.monotonic() + QUIET_SECONDS
    done = 0
    bar = None

    def advance(amount: int) -> None:
        nonlocal done, bar
        done += amount
        if bar is not None:
            bar.update(amount)
        elif time.monotonic() >= show_at:
            bar = _tqdm(desc=description, total=total, initial=done, unit=unit, unit_scale=True)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def with_bar(items: list[T], option: BarOption) -> Iterable[T]:
    if callable(option):
        return option(items)
    if isinstance(option, str):
        return _tqdm(items, desc=option)
    if isinstance(option, dict):
        return _tqdm(items, **option)
    return _tqdm(items) if option else items
