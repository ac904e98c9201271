"""Work on threads or on an executor, in order and a bounded way ahead."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def refuse_fork(owner: int) -> None:
    if os.getpid() != owner:
        raise RuntimeError(
            "This loop began in the parent of a forked process, and its threads and workers stayed "
            "there. Start a new loop here; state_dict() and load_state_dict() carry the position."
        )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead_of_use(items: Iterable[A], count: int) -> Iterator[A]:
    """Yield items that were made up to `count` places earlier. The lead grows from none."""
    made: deque[A] = deque()
    for number, item in enumerate(items):
        made.append(item)
        if len(made) > min(count, (number + 1) // 2):
            yield made.popleft()
    while made:
        yield made.popleft()


def on_executor(
    func: Callable[[A], B], items: Iterable[A], executor: Executor, ahead: int
) -> Generator[B, None, None]:
    """As ``map``, working on `ahead` more items than were asked for."""
    pending: deque[Future[B]] = deque()
    owner = os.getpid()
    try:
        for item in items:
            pending.append(executor.submit(func, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
                refuse_fork(owner)
        while pending:
            refuse_fork(owner)
            yield pending.popleft().result()
    finally:
        if os.getpid() == owner:
            for future in pending:
                future.cancel()


def on_threads(
    func: Callable[[A], B], items: Iterable[A], count: int, ahead: int
) -> Generator[B, None, None]:
    threads, owner = ThreadPoolExecutor(count, "skds"), os.getpid()
    try:
        yield from on_executor(func, items, threads, ahead)
    finally:
        # No waiting: the garbage collector may run this on one of those very threads.
        if os.getpid() == owner:
            threads.shutdown(wait=False)


def in_background(func: Callable[[A], B], item: A) -> Future[B]:
    """Start one call on a thread that ends with it."""
    thread = ThreadPoolExecutor(1, "skds")
    try:
        return thread.submit(func, item)
    finally:
        thread.shutdown(wait=False)
