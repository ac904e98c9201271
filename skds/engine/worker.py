"""The program that a worker process runs, and the channel by which it gets its tasks.

Only a slot's number crosses the pipe. The objects lie in memory that has no name, so sending never
waits for the receiver, and the memory is gone once neither side holds it, however they end.
"""

import os
import pickle
import threading
import traceback
from contextlib import suppress
from contextvars import ContextVar
from multiprocessing import Pipe
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import cloudpickle

from skds.system import (
    handle_of,
    inherited_file,
    inherited_pipe,
    kill_detached,
    nameless_file,
    wait_for_end_of,
)

if TYPE_CHECKING:
    from multiprocessing.connection import _ConnectionBase


# How many cores a task may spread over. Outside a pool it is not set, and that means all.
task_cores = ContextVar[int]("task_cores")


class Failure(NamedTuple):
    """An exception and its cause, which pickling alone would drop."""

    error: BaseException
    cause: BaseException | None


def _portable(error: BaseException) -> BaseException:
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if error.__cause__ is None:
        copy.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    return copy


def _end_with(parent: int) -> None:
    wait_for_end_of(parent)
    kill_detached(os.getpid())


def serve(parent: int, *handles: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    task_cores.set(1)
    channel = Channel.inherited(list(handles))
    pickled = b""
    work = None
    with suppress(ConnectionError, EOFError):
        while True:
            slot, (newer, task) = channel.receive()
            if newer is not None:
                pickled, work = newer, None
            try:
                work = work or pickle.loads(pickled)
                channel.send(slot, work(task))
            except Exception as error:
                cause = error.__cause__
                channel.send(slot, Failure(_portable(error), cause and _portable(cause)))


class Channel:
    """One end. A slot belongs to the side that was last told its number."""

    def __init__(self, pipe: "_ConnectionBase", slots: list[IO[bytes]]) -> None:
        self.pipe, self._slots = pipe, slots

    @classmethod
    def pair(cls, slots: int) -> tuple["Channel", "Channel"]:
        files = [nameless_file() for _ in range(slots)]
        ours, theirs = Pipe()
        return cls(ours, files), cls(theirs, files)

    @property
    def handles(self) -> list[int]:
        return [self.pipe.fileno(), *map(handle_of, self._slots)]

    @classmethod
    def inherited(cls, handles: list[int]) -> "Channel":
        return cls(inherited_pipe(handles[0]), list(map(inherited_file, handles[1:])))

    def _opened(self, slot: int, mode: str) -> IO[bytes]:
        # Both sides share the file's position, so a buffer must not outlast its turn.
        self._slots[slot].seek(0)
        return open(self._slots[slot].fileno(), mode, closefd=False)

    def send(self, slot: int, message: object) -> None:
        with self._opened(slot, "wb") as file:
            cloudpickle.dump(message, file, protocol=5)
        self.pipe.send_bytes(bytes([slot]))

    def receive(self) -> tuple[int, Any]:
        (slot,) = self.pipe.recv_bytes()
        with self._opened(slot, "rb") as file:
            return slot, pickle.load(file)

    def close(self) -> None:
        self.pipe.close()
        for slot in self._slots:
            slot.close()
