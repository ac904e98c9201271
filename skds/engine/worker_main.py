"""The program that a worker process runs."""

import os
import pickle
import threading
import traceback
from contextlib import suppress
from typing import NamedTuple

import cloudpickle

from skds.engine.channel import Channel
from skds.system import kill_apart, wait_for_end_of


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
    kill_apart(os.getpid())


def serve(parent: int, *handles: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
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
