"""Passing objects between two processes through memory that has no name.

Only a slot's number crosses the pipe, so sending never waits for the receiver, and the memory is
gone as soon as neither side holds it, however they end.
"""

import pickle
from multiprocessing import Pipe
from typing import IO, TYPE_CHECKING, Any

import cloudpickle

from skds.system import handle_of, inherited_file, inherited_pipe, nameless_file

if TYPE_CHECKING:
    from multiprocessing.connection import _ConnectionBase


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
