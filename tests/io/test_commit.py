"""Old or new, never mixed: real kills, a real write error and real concurrency."""

import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import IS_POSIX, KILL, output_of, posix_only, run_python, start_python

from skds import DSS, DSSDisk

OLD = DSS(a=np.zeros(3), b=np.zeros(3), gone=np.zeros(3))
NEW = DSS(a=np.ones(3), b=np.ones(3), added=np.ones(3))

# Saves that each kill themselves before one more of their operations on the file system.
KILLED_SAVES = f"""
import itertools, multiprocessing, os, sys
import numpy as np
from skds import DSS

def save(step):
    DSS(a=np.zeros(3), b=np.zeros(3), gone=np.zeros(3)).to_npy(str(step))
    calls = itertools.count()

    def die(event, arguments):
        is_step = event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir")
        if is_step and next(calls) == step:
            os.kill(os.getpid(), {int(KILL)})

    sys.addaudithook(die)
    DSS(a=np.ones(3), b=np.ones(3), added=np.ones(3)).to_npy(str(step), clean=True)
    os._exit(0)

if __name__ == "__main__":
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    for step in itertools.count():
        saver = context.Process(target=save, args=[step])
        saver.start()
        saver.join()
        if not saver.exitcode:
            break
        print(abs(saver.exitcode))
"""


@pytest.mark.heavy
def test_a_save_killed_at_any_step_leaves_one_whole_set():
    Path("saves.py").write_text(KILLED_SAVES)
    killed = subprocess.check_output([sys.executable, "saves.py"]).split()
    assert set(map(int, killed)) == {KILL}
    outcomes = []
    for folder in map(str, range(len(killed))):
        before = sorted(Path(folder).rglob("*"))
        loaded = DSS.from_npy(folder, verify=True)
        assert sorted(Path(folder).rglob("*")) == before
        outcomes.append([OLD, NEW].index(loaded))
        DSS(test=dict(extra=[7])).to_npy(folder, clean=False)
        assert DSS.from_npy(folder, verify=True) == loaded | {("test", "extra"): [7]}
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [0, 1]


@posix_only
def test_a_failing_write_names_its_cause_and_leaves_the_old_set():
    OLD.to_npy("set")
    message = run_python("""
        import resource, numpy as np, skds
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            skds.DSS(a=np.ones(3), big=np.ones(100_000)).to_npy("set", clean=True)
        except OSError as error:
            print(error)
    """)
    assert "File too large, while writing {'big'}" in message
    assert DSS.from_npy("set", verify=True) == OLD
    assert not Path("set/.skds-staging").exists()


@pytest.mark.heavy
def test_two_writers_and_a_reader_never_see_a_mixture():
    code = """
        import sys, numpy as np, skds
        for save in range(int(sys.argv[1]), 80, 2):
            data = skds.DSS.fromkeys(["a", "b", f"only{save}"], np.full(2000, save))
            data.to_npy("set", clean=True)
    """
    DSS.fromkeys(["a", "b", "only0"], np.zeros(2000, int)).to_npy("set")
    writers = [start_python(code, first) for first in (0, 1)]
    seen = set()
    for cls in itertools.cycle([DSS, DSSDisk] if IS_POSIX else [DSS]):
        time.sleep(0 if IS_POSIX else 0.02)  # there, a reader makes the writers wait
        loaded = cls.from_npy("set")
        save = int(loaded["a"][0])
        assert loaded == DSS.fromkeys(["a", "b", f"only{save}"], np.full(2000, save))
        seen.add(save)
        if all(writer.poll() is not None for writer in writers):
            break
    list(map(output_of, writers))
    assert len(seen) > 2
