import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import eventually, flat, numbered, rows_of, run_python, start_python, workers_of

from skds import ProcessingError


@pytest.fixture(autouse=True)
def nothing_is_left():
    yield
    assert not workers_of()
    if Path("/proc/self/fd").exists():
        assert not [
            fd for fd in Path("/proc/self/fd").iterdir() if "memfd:skds" in str(fd.resolve())
        ]


def test_workers_outlast_epochs_and_return_large_writable_batches():
    process = {"row": lambda row: os.getpid(), "y": lambda y: np.full(300_000, y)}
    with numbered(8).loader(2, shuffle=False, process=process, workers=2) as loader:
        batches = flat([loader] * 2)
        assert set(flat(rows_of(batches))) == {worker.pid for worker in workers_of()}
    batches[1]["y"] += 1
    assert batches[1]["y"][:, -1].tolist() == [3, 1]


def test_reading_ahead_is_bounded():
    process = {"row": lambda row: Path(f"{row}.seen").touch()}
    batches = iter(numbered(100).loader(1, process=process, workers=2))
    next(batches)
    time.sleep(0.5)
    assert len(list(Path().glob("*.seen"))) <= 5


def test_an_error_comes_in_its_place_with_row_and_cause():
    class Particular(Exception):
        def __init__(self, only_by_keyword=None):
            super().__init__("particular")

    def fail(row):
        if row == 7:
            raise Particular
        return row

    batches = iter(numbered(20).loader(2, shuffle=False, process={"row": fail}, workers=2))
    assert rows_of(next(batches) for _ in range(3)) == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(ProcessingError, match="row 7") as caught:
        next(batches)
    assert isinstance(caught.value.__cause__, Particular)


def test_a_killed_worker_is_noticed_while_another_is_busy():
    def stall_or_die(row):
        if row == 2:
            time.sleep(600)
        return os.kill(os.getpid(), signal.SIGKILL) if row == 3 else row

    loader = numbered(9).loader(1, shuffle=False, process={"row": stall_or_die}, workers=2)
    with pytest.raises(RuntimeError, match="exit code -9"):
        list(loader)


def test_an_abandoned_loop_ends_its_workers_and_the_next_one_works():
    with numbered(50).loader(2, process={"y": abs}, workers=2) as loader:
        next(iter(loader))
        assert not workers_of()
        assert sorted(flat(rows_of(loader))) == list(range(50))


def test_a_forgotten_loader_ends_its_workers():
    assert len(list(numbered(4).loader(2, process={"y": abs}, workers=1))) == 2


def test_a_function_that_cannot_be_sent_says_so():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="workers=0"):
        list(numbered(4).loader(2, process={"y": lambda y: lock.locked()}, workers=1))


def test_a_script_needs_no_main_guard_and_exits_mid_loop():
    code = """
        import skds
        batches = iter(skds.DSS(x=[1] * 99).loader(1, process={"x": lambda x: x + 1}, workers=2))
        print(next(batches)["x"])
    """
    assert run_python(code) == "[2]"


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_parent(sent):
    code = """
        import signal, time, skds
        signal.signal(signal.SIGINT, signal.default_int_handler)
        data = skds.DSS(x=[0, 600, 600, 600])
        process = {"x": lambda x: time.sleep(int(x))}
        for batch in data.loader(1, shuffle=False, process=process, workers=2):
            print(flush=True)
    """

    def has_ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with start_python(code) as parent:
        parent.stdout.readline()
        workers = workers_of(parent.pid)
        parent.send_signal(sent)
        parent.wait(10)
    assert len(workers) == 2
    eventually(lambda: all(map(has_ended, workers)))
