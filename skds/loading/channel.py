"""Passing objects between processes through shared memory that has no name.

Only a descriptor crosses the socket, so sending never waits for the receiver, and the memory is
gone as soon as neither side holds it, however they end.
"""

import os
import pickle
import socket
import sys
import tempfile
from typing import IO, Any

import cloudpickle


def _anonymous_file() -> IO[bytes]:
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("skds"), "w+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def send(channel: socket.socket, message: Any) -> None:
    with _anonymous_file() as shared:
        # Closed before the hand-over: from then on, the file's position is the receiver's.
        with os.fdopen(shared.fileno(), "wb", closefd=False) as file:
            cloudpickle.dump(message, file, protocol=5)
        shared.seek(0)
        socket.send_fds(channel, [b"."], [shared.fileno()])


def receive(channel: socket.socket) -> Any:
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    if not descriptors:
        raise ConnectionResetError("The other process has gone.")
    with os.fdopen(descriptors[0], "rb") as file:
        return pickle.load(file)
