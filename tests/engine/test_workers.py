import importlib
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import (
    KILL,
    eventually,
    flat,
    numbered,
    posix_only,
    rows_of,
    run_python,
    start_python,
    workers_of,
)

from skds import DSS, ProcessingError

pytestmark = pytest.mark.heavy  # Nearly all of these start processes.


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
        return os.kill(os.getpid(), KILL) if row == 3 else row

    loader = numbered(9).loader(1, shuffle=False, process={"row": stall_or_die}, workers=2)
    with pytest.raises(RuntimeError, match=f"exit code -?{KILL:d}"):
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


@pytest.mark.parametrize("sent", [pytest.param(signal.SIGINT, marks=posix_only), KILL])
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


@pytest.mark.parametrize(
    "setup", ["vars(os).pop('memfd_create', 0)", "socket.setdefaulttimeout(30)"]
)
def test_workers_on_other_pythons(setup):
    code = f"""
        import os, socket, time, skds
        {setup}
        for batch in skds.DSS(x=[-1] * 3).loader(1, process={{"x": abs}}, workers=1):
            time.sleep(0.05)
            print(*batch["x"])
    """
    assert run_python(code).split() == ["1"] * 3


def test_workers_see_a_setting_that_changes_between_epochs():
    setting = {"factor": 1}
    with numbered(4).loader(4, process={"row": lambda _: setting["factor"]}, workers=1) as loader:
        for setting["factor"] in (1, 2, 3):
            assert rows_of(loader) == [[setting["factor"]] * 4]


SETTINGS = """
import os, threading
SCALE, LOCK, TABLE, MODEL, HANDLES, _handle = 1, threading.Lock(), {"shift": 0}, None, {}, None

class Config:
    power = 1

def helper(x):
    return x

def f(x, sign=1):
    global _handle
    _handle = HANDLES["a"] = _handle or threading.Lock()
    with LOCK:
        x = helper(x) ** Config.power + TABLE["shift"] + bool(MODEL)
    return sign * SCALE * x + int(os.environ.get("SKDS_TEST_SHIFT", 0))
"""


@pytest.fixture
def settings(monkeypatch):
    Path("settings.py").write_text(SETTINGS)
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("settings")
    del sys.modules["settings"]


def importing(x):
    from settings import f

    return f(x)


@pytest.mark.parametrize("is_imported_inside", [False, True])
def test_workers_see_a_modules_variables_as_they_are_now(settings, is_imported_inside, monkeypatch):
    func, seen = importing if is_imported_inside else settings.f, []
    changes = [
        lambda: setattr(settings, "SCALE", 100),
        lambda: settings.TABLE.update(shift=5),
        lambda: setattr(settings.Config, "power", 2),
        lambda: setattr(settings, "helper", lambda x: 3 * x),
        lambda: setattr(settings.f, "__defaults__", (-1,)),
        lambda: setattr(settings, "SCALE", 1),
        lambda: monkeypatch.setenv("SKDS_TEST_SHIFT", "7"),
    ]
    with numbered(4).loader(4, shuffle=False, process={"row": func}, workers=1) as loader:
        for change in changes:
            change()
            expected = [func(row) for row in range(4)]
            assert rows_of(loader) == [expected] != seen[-1:]
            seen.append(expected)


@pytest.mark.parametrize(
    "source",
    [
        "from settings import Config as C",
        "from settings import Config\nC = Config()",
        "from settings import Config\nclass C(Config): pass",
    ],
)
def test_workers_use_the_class_from_before_its_module_was_reloaded(settings, source):
    Path("user.py").write_text(f"{source}\ndef f(x): return x ** C.power")
    importlib.invalidate_caches()
    func = importlib.import_module("user").f
    Path("settings.py").write_text(SETTINGS.replace("power = 1", "power = 10"))
    assert importlib.reload(settings).Config.power == 10
    try:
        with numbered(3).loader(3, shuffle=False, process={"row": func}, workers=1) as loader:
            assert rows_of(loader) == [[0, 1, 2]]
    finally:
        del sys.modules["user"]


def test_what_workers_cannot_be_given_is_refused(settings):
    loader = numbered(4).loader(4, process={"row": settings.f}, workers=1)
    settings.MODEL = threading.Lock()
    with pytest.raises(TypeError, match="settings.MODEL has changed.*threads="):
        list(loader)
    Path("settings.py").write_text(SETTINGS.replace("return x", "return -x"))
    with pytest.raises(RuntimeError, match="settings.helper was edited.*Reload"):
        list(loader)
    importlib.reload(settings)
    with numbered(2).loader(2, shuffle=False, process={"row": settings.f}, workers=1) as loader:
        assert rows_of(loader) == [[0, -1]]


@posix_only
@pytest.mark.parametrize("options", ["", "process={'x': abs}, workers=1"])
def test_a_forked_child_is_refused_the_started_loop_but_can_start_its_own(options):
    code = f"""
        import os, numpy as np, skds
        loader = skds.DSS(x=np.zeros((400, 10_000))).loader(4, {options})
        batches = iter(loader)
        next(batches), next(batches)
        if not os.fork():
            try:
                list(batches)
            except RuntimeError as error:
                print("forked" in str(error), len(list(loader)), flush=True)
            os._exit(0)
        os.wait()
        print(len(list(batches)))
    """
    assert run_python(code).split() == ["True", "100", "98"]


def test_threads_give_the_same_batches_and_errors():
    names = set()
    options = dict(
        rng=0,
        process={"y": lambda y: names.add(threading.current_thread().name) or y + 1},
        transform=lambda batch, rng: batch | {"noise": rng.uniform(size=batch.blen)},
    )
    threaded = list(numbered(500).loader(7, threads=3, **options))
    assert "MainThread" not in names
    assert threaded == list(numbered(500).loader(7, **options))
    with pytest.raises(ProcessingError, match="row 7"):
        list(numbered(9).loader(2, process={"row": lambda row: 1 // (int(row) - 7)}, threads=2))


def test_a_worker_imports_only_what_it_needs():
    def loaded(value):
        return " ".join(sys.modules)

    with DSS(x=[0]).loader(1, process={"x": loaded}, workers=1) as loader:
        modules = set(next(iter(loader))["x"][0].split())
    assert "skds.engine" in modules
    layers = {f"skds.{name}" for name in ("io", "export", "display", "sets", "recipe", "loader")}
    assert not modules & {*layers, "skds.formats.opening", "fsspec", "pandas", "keras"}
    assert run_python("import skds, sys; print('numpy' in sys.modules)") == "False"
