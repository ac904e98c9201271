"""The program that a worker process runs."""

import os
import pickle
import signal
import socket
import threading
import time
import traceback
from contextlib import suppress
from typing import NamedTuple

import cloudpickle

from skds.loading.channel import receive, send

_WATCH_SECONDS = 0.2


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
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os.killpg(0, signal.SIGKILL)  # this worker's own group


def serve(descriptor: int, parent: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    os.set_inheritable(descriptor, False)
    with socket.socket(fileno=descriptor) as channel, suppress(ConnectionError):
        pickled, work = receive(channel), None
        while True:
            task = receive(channel)
            try:
                work = work or pickle.loads(pickled)
                send(channel, work(task))
            except Exception as error:
                cause = error.__cause__
                send(channel, Failure(_portable(error), cause and _portable(cause)))
