"""Applying one function to tasks, in order: inline, on threads, or in worker processes.

Workers are fresh interpreters: a fork is unsafe once TensorFlow runs, and multiprocessing's spawn
would run the user's script again.
"""

import os
import subprocess
import sys
import weakref
from collections import ChainMap, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Generic, NamedTuple

import cloudpickle

from skds.engine.module_state import ModuleState, Variable, assign, differing
from skds.engine.worker import Channel, Failure, task_cores
from skds.sending import pickled_for_worker
from skds.system import kill_detached, start_detached
from skds.threads import A, B, on_threads, refuse_fork

_TASKS_AHEAD = 2
_CHECK_SECONDS = 0.2
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; from skds.engine.worker import serve; "
    "serve(*map(int, sys.argv[1].split()))"
)


class _Worker(NamedTuple):
    process: subprocess.Popen[bytes]
    channel: Channel

    @classmethod
    def start(cls) -> "_Worker":
        ours, theirs = Channel.pair(_TASKS_AHEAD)
        numbers = " ".join(map(str, [os.getpid(), *theirs.handles]))
        command = [sys.executable, "-u", "-c", _PROGRAM, numbers, *map(str, sys.path)]
        with theirs.pipe:
            process = start_detached(
                command, theirs.handles, {"OMP_NUM_THREADS": "1", **os.environ}
            )
        return cls(process, ours)

    def death(self) -> RuntimeError:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        return RuntimeError(
            f"The worker process {self.process.pid} died with the exit code "
            f"{self.process.returncode} (-9 often means that memory ran out). Pass workers=0 to "
            "run the same code in this process."
        )


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:
        return
    for process, channel in workers:
        if process.returncode is None:
            kill_detached(process.pid)
        process.wait()
        channel.close()


class _WorkerGroup:
    """Some worker processes, and the pickled function that each was last given."""

    def __init__(self, count: int, conditions: object) -> None:
        self.conditions = conditions
        self._variables: dict[Variable, str] = {}  # the digests that the workers last matched
        self.workers: list[_Worker] = []
        self.owner = os.getpid()
        self._given: dict[_Worker, bytes] = {}
        self.stop = weakref.finalize(self, _stop, self.workers, self.owner)
        for _ in range(count):
            self.workers.append(_Worker.start())

    def give(self, worker: _Worker, slot: int, work: bytes, task: object) -> None:
        self._check()
        is_known = self._given.get(worker) is work
        self._given[worker] = work
        try:
            worker.channel.send(slot, (None if is_known else work, task))
        except ConnectionError:
            raise worker.death() from None

    def result(self, worker: _Worker) -> Any:
        self._check()
        try:
            while not worker.channel.pipe.poll(_CHECK_SECONDS):
                self._check()
            _, result = worker.channel.receive()
        except (ConnectionError, EOFError):
            raise worker.death() from None
        if isinstance(result, Failure):
            raise result.error from result.cause
        return result

    def share(self, state: ModuleState) -> None:
        """Give each worker the variables of the user's modules that differ there."""
        digests = {
            v: digest for v, digest in state.digests.items() if self._variables.get(v) != digest
        }
        if digests:
            differences = dict(ChainMap(*self._call(differing, digests)))
            self._call(assign, state.pickled(differences))
            self._variables |= digests

    def _call(self, function: Callable[[A], B], argument: A) -> list[B]:
        """Run a function once in each worker."""
        for worker in self.workers:
            self.give(worker, 0, cloudpickle.dumps(function), argument)
        return list(map(self.result, self.workers))

    def _check(self) -> None:
        refuse_fork(self.owner)
        if not self.stop.alive:
            raise RuntimeError("The loader was closed during this loop. Start a new loop.")
        for worker in self.workers:
            if worker.process.poll() is not None:
                raise worker.death()


class Pool(Generic[A, B]):
    """Maps `work` over tasks. Processes outlast a finished loop, but not an unfinished one."""

    def __init__(self, work: Callable[[A], B], workers: int, threads: int, cores: int = 1) -> None:
        """A task on one of the `threads` may spread over so many `cores`."""
        self._work, self._workers, self._threads, self._cores = work, workers, threads, cores
        self._idle: list[_WorkerGroup] = []
        self._groups: weakref.WeakSet[_WorkerGroup] = weakref.WeakSet()
        self._sent = b""

    def map(self, tasks: Iterator[A]) -> Iterator[B]:
        if self._threads:
            return on_threads(self._on_thread, tasks, self._threads, _TASKS_AHEAD * self._threads)
        if self._workers:
            return self._in_workers(tasks)
        return (self._work(task) for task in tasks)

    def _on_thread(self, task: A) -> B:
        task_cores.set(self._cores)
        return self._work(task)

    def _in_workers(self, tasks: Iterator[A]) -> Iterator[B]:
        work, state = self._pickled(), ModuleState(self._work)
        group = self._free_group(state)
        slots = [(worker, slot) for slot in range(_TASKS_AHEAD) for worker in group.workers]
        assigned = zip(tasks, cycle(slots))
        waiting: deque[_Worker] = deque()
        finished = False

        def hand_out(count: int) -> None:
            for task, (worker, slot) in islice(assigned, count):
                group.give(worker, slot, work, task)
                waiting.append(worker)

        try:
            group.share(state)
            hand_out(len(slots))
            while waiting:
                result = group.result(waiting.popleft())
                hand_out(1)
                if finished := not waiting:  # Keras never asks past the last batch
                    self._idle.append(group)
                yield result
        finally:
            if not finished:
                group.stop()

    def _pickled(self) -> bytes:
        """The function as it is now, since a setting that it reads may have changed."""
        try:
            pickled = pickled_for_worker(self._work)
        except Exception as error:
            raise TypeError(
                f"process and transform cannot be sent to workers: {error}. Open files and the "
                "like inside the function, or pass workers=0."
            ) from error
        if pickled != self._sent:
            self._sent = pickled
        return self._sent

    def _free_group(self, state: ModuleState) -> _WorkerGroup:
        """Return idle workers, unless what they took over when they started has changed."""
        code = [function.__code__ for function in state.functions]
        conditions = os.getpid(), dict(os.environ), Path.cwd(), sys.path.copy(), code
        while self._idle:
            if (group := self._idle.pop()).conditions == conditions:
                return group
            group.stop()
        state.refuse_edited_code()
        group = _WorkerGroup(self._workers, conditions)
        self._groups.add(group)
        return group

    def close(self) -> None:
        self._idle.clear()
        for group in list(self._groups):
            group.stop()
