"""The share of a loader's processor time that is spent under Python's lock. Needs `py-spy`."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import rows_in, verdict

EPOCHS = 40  # which give some hundred samples under the lock
# Samples of the start-up have neither of these frames.
WORKING_FRAMES = ("run_epochs (", "_bootstrap (threading.py")


def run_epochs(loader):
    for _ in range(EPOCHS):
        rows_in(loader)


def count_samples(pickled, *options):
    """Count py-spy's samples of running threads, in a process that runs the epochs."""
    stacks = pickled.with_suffix(".txt")
    spy = ["py-spy", "record", "--nonblocking", "-r", "250", "-f", "raw", "-o", stacks, *options]
    # py-spy may fail to reap a child that has ended, so only its output tells of success.
    stacks.unlink(missing_ok=True)
    subprocess.run([*spy, "--", sys.executable, "-m", __name__, pickled], stdout=subprocess.DEVNULL)
    return sum(
        int(line.rpartition(" ")[2])
        for line in stacks.read_text().splitlines()
        if any(frame in line for frame in WORKING_FRAMES)
    )


def share_under_the_lock(work, data, batch_size, folder, most):
    measure = "processor time under Python's lock"
    if not shutil.which("py-spy"):
        return work, measure, "not measured: `py-spy` is not on the PATH", ""
    pickled = folder / "set.pickle"
    pickled.write_bytes(pickle.dumps((data, batch_size)))
    share = count_samples(pickled, "--gil") / count_samples(pickled)
    return work, measure, f"{share:.0%}", verdict(share <= most, f"{most:.0%}") if most else ""


if __name__ == "__main__":
    data, batch_size = pickle.loads(Path(sys.argv[1]).read_bytes())
    run_epochs(data.loader(batch_size, rng=0))
