"""Background processes that apply one function to tasks, in order.

Workers are fresh interpreters: a fork is unsafe once TensorFlow runs, and multiprocessing's spawn
would run the user's script again.
"""

import os
import selectors
import signal
import socket
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle, islice
from typing import Any, NamedTuple

import cloudpickle

from skds.loading.channel import receive, send
from skds.loading.worker import Failure

_TASKS_AHEAD = 2
_CHECK_SECONDS = 0.2
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; from skds.loading.worker import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]))"
)


class _Worker(NamedTuple):
    process: subprocess.Popen[bytes]
    channel: socket.socket

    @classmethod
    def start(cls) -> "_Worker":
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = map(str, [theirs.fileno(), os.getpid(), *sys.path])
            process = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={"OMP_NUM_THREADS": "1", **os.environ},
                start_new_session=True,  # Ctrl-C is the parent's to handle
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
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        channel.close()


class _Crew:
    def __init__(self, count: int, pickled: bytes) -> None:
        self.workers: list[_Worker] = []
        self.stop = weakref.finalize(self, _stop, self.workers, os.getpid())
        for _ in range(count):
            self.workers.append(_Worker.start())
            self.give(self.workers[-1], pickled)

    def give(self, worker: _Worker, task: Any) -> None:
        self._check()
        try:
            send(worker.channel, task)
        except ConnectionError:
            raise worker.death() from None

    def result(self, worker: _Worker) -> Any:
        self._check()
        with selectors.PollSelector() as waiting:
            waiting.register(worker.channel, selectors.EVENT_READ)
            while not waiting.select(_CHECK_SECONDS):
                self._check()
        try:
            result = receive(worker.channel)
        except ConnectionError:
            raise worker.death() from None
        if isinstance(result, Failure):
            raise result.error from result.cause
        return result

    def _check(self) -> None:
        if not self.stop.alive:
            raise RuntimeError("The loader was closed during this loop. Start a new loop.")
        for worker in self.workers:
            if worker.process.poll() is not None:
                raise worker.death()


class Pool:
    """Maps `work` over tasks. Processes outlast a finished loop, but not an unfinished one."""

    def __init__(self, count: int, work: Callable[[Any], Any]) -> None:
        self._count, self._work = count, work
        self._idle: list[_Crew] = []
        self._crews: weakref.WeakSet[_Crew] = weakref.WeakSet()

    def map(self, tasks: Iterator[Any]) -> Iterator[Any]:
        return self._in_workers(tasks) if self._count else (self._work(task) for task in tasks)

    def _in_workers(self, tasks: Iterator[Any]) -> Iterator[Any]:
        crew = self._idle.pop() if self._idle else self._new_crew()
        assigned = zip(tasks, cycle(crew.workers))
        waiting: deque[_Worker] = deque()
        finished = False

        def hand_out(count: int) -> None:
            for task, worker in islice(assigned, count):
                crew.give(worker, task)
                waiting.append(worker)

        try:
            hand_out(_TASKS_AHEAD * self._count)
            while waiting:
                result = crew.result(waiting.popleft())
                hand_out(1)
                if finished := not waiting:  # Keras never asks past the last batch
                    self._idle.append(crew)
                yield result
        finally:
            if not finished:
                crew.stop()

    def _new_crew(self) -> _Crew:
        try:
            pickled = cloudpickle.dumps(self._work)
        except Exception as error:
            raise TypeError(
                f"process and transform cannot be sent to workers: {error}. Open files and the "
                "like inside the function, or pass workers=0."
            ) from error
        crew = _Crew(self._count, pickled)
        self._crews.add(crew)
        return crew

    def close(self) -> None:
        self._idle.clear()
        for crew in list(self._crews):
            crew.stop()
