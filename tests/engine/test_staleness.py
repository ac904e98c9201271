"""A cache gives what the function gives now, or it asks for a version."""

import gc
import importlib
import json
import os
import random
import shutil
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import output_of, run_python, start_python

import skds
from skds import DSS, StorageError
from skds.engine import cache_store

ROWS = np.arange(12.0)


def copied(func, version=None):
    return (
        DSS(x=ROWS)
        .lazy()
        .define("z", func, "x", check=False)
        .cached("cache", version)["z"]
        .tolist()
    )


def loaded(func, version=None, cache="cache", **options):
    options |= dict(shuffle=False, cache=cache, cache_version=version)
    with DSS(x=ROWS).loader(len(ROWS), process={"x": func}, **options) as loader:
        return next(iter(loader))["x"].tolist()


def in_hdf5(func, version=None):
    return loaded(func, version, "cache.h5")


each_cache = pytest.mark.parametrize("cached", [copied, loaded, in_hdf5])
both_calls = pytest.mark.parametrize("cached", [copied, loaded])


def builds():
    """Each save of a directory has an id of its own."""
    return {json.loads(path.read_text())["save_id"] for path in Path().rglob("skds.json")}


def from_source(source):
    scope = {"__name__": "__main__"}
    exec(textwrap.dedent(source), scope)
    return scope["f"]


# Each program adds K, which lies in one file. Its names end in N, so that many share a process.
HELPER = "def add(x): return x + K"
PROGRAMS = [
    ("f = lambda x: x + K", {}),
    ("def f(x, k=K): return x + k", {}),
    ("k = {'a': [np.array(K)]}\nf = lambda x: x + k['a'][0]", {}),
    ("def make(k): return lambda x: x + k\nf = make(K)", {}),
    ("class A:\n _k = K\n def add(self, x): return x + self._k\nf = A().add", {}),
    ("class A:\n @property\n def k(self): return K\na = A()\nf = lambda x: x + a.k", {}),
    ("import dataclasses as d\n@d.dataclass\nclass A:\n k: int = K\nf = lambda x: x + A().k", {}),
    ("import enum\nclass A(enum.Enum):\n k = K\nf = lambda x: x + A.k.value", {}),
    ("@functools.wraps(np.add)\ndef f(x): return x + K", {}),
    ("f = np.vectorize(lambda x: x + K)", {}),
    (
        "a, b = (lambda x: x + 1), (lambda x: 3 * x)\nsteps = [a, b, *([a, b][i] for i in BITS)]\n"
        "def f(x):\n for step in steps: x = step(x)\n return x",
        {},
    ),
    ("import mN\nf = lambda x: mN.add(x)", {"mN.py": HELPER}),
    ("from mN import add as f", {"mN.py": "k = K\ndef add(x): return x + k"}),
    ("def f(x):\n import mN\n return mN.add(x)", {"mN.py": HELPER}),
    ("def f(x):\n from mN import add as a\n return (lambda: a(x))()", {"mN.py": HELPER}),
    ("def f(x):\n import mN.sub as s\n return s.add(x)", {"mN/sub.py": HELPER}),
    ("import mN.sub\nf = lambda x: mN.sub.add(x)", {"mN/sub.py": HELPER}),
    (
        "from mN import f",
        {"mN/__init__.py": "def f(x):\n from . import s\n return s.add(x)", "mN/s.py": HELPER},
    ),
    ("import mN\nf = functools.partial(lambda m, x: m.add(x), mN)", {"mN.py": HELPER}),
    ("import mN\ndef f(x, m=mN): return getattr(m, 'a' + 'dd')(x)", {"mN.py": HELPER}),
    ("import mN\nf = lambda x: mN.add(x)", {"site-packages/mN/__init__.py": HELPER}),
    ("f = lambda x: x + int(open('N.txt').read())", {"N.txt": "K"}),
    ("f = lambda x: x + np.loadtxt('N' + '.txt')", {"N.txt": "K"}),
    ("k = functools.cache(lambda: np.loadtxt('N.txt'))\nf = lambda x: x + k()", {"N.txt": "K"}),
    (
        "k = functools.lru_cache(lambda: np.loadtxt('N.txt'))\nf = lambda x: x + k()",
        {"N.txt": "K"},
    ),
    (
        "seen = {}\ndef f(x):\n if not seen: seen[0] = np.loadtxt('N.txt')\n return x + seen[0]",
        {"N.txt": "K"},
    ),
    ("import os\nf = lambda x: x + sum(map(int, os.listdir('dN')))", {"dN/K": ""}),
]
UNSEEN = [
    ("import os\nf = lambda x: x + os.path.getsize('N.txt')", {"N.txt": "BITS"}),
    ("f = lambda x: x + __import__('mN').add(0)", {"mN.py": HELPER}),
    ("import runpy\nf = lambda x: x + runpy.run_path('mN.py')['add'](0)", {"mN.py": HELPER}),
]
RUN = """
    import json, sys, warnings
    from pathlib import Path
    import numpy as np
    from skds import DSS

    sys.path += [".", "site-packages"]
    warnings.simplefilter("ignore", ResourceWarning)

    def function(number):
        scope = {"__name__": "__main__"}
        exec("import functools, numpy as np\\n" + Path(f"{number}.main").read_text(), scope)
        return scope["f"]

    data, results = DSS(x=np.arange(12.0)).lazy(), []
    for number in range(int(sys.argv[1])):
        f, cache = function(number), f"cache/{number}"
        try:
            if (number + int(sys.argv[2])) % 2:
                values = data.define("z", f, "x").cached(cache)["z"]
            else:
                (batch,) = data.loader(12, shuffle=False, process={"x": f}, cache=cache)
                values = batch["x"]
            results.append([values.tolist(), function(number)(np.arange(12.0)).tolist()])
        except TypeError as error:
            results.append(str(error))
    print(json.dumps(results))
"""


def write_program(number, program, k):
    def filled(text):
        bits = str([int(bit) for bit in f"{k:b}"])
        return text.replace("BITS", bits).replace("K", str(k)).replace("N", str(number))

    shutil.rmtree(f"d{number}", ignore_errors=True)
    for name, text in {"N.main": program[0], **program[1]}.items():
        path = Path(filled(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        before = path.stat() if path.exists() else None
        path.write_text(filled(text))
        if before and os.name == "posix":  # Windows has no time of change besides this one.
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(int(os.environ.get("CACHE_SEEDS", 1))))
def test_random_edits_between_processes_give_the_uncached_values_or_ask_for_a_version(seed):
    rng = random.Random(seed)
    programs = [program for program in PROGRAMS + UNSEEN for _ in range(2)]  # one for each call
    settings = [[rng.randrange(4, 8)] for _ in programs]
    for history in settings:  # One edit and one pause, in either order.
        history += [history[0]] * rng.randrange(2) + [rng.choice(list({4, 5, 6, 7} - {*history}))]
        history.append(history[-1])
    for turn in range(3):
        edited = {n for n, ks in enumerate(settings) if not turn or ks[turn] != ks[turn - 1]}
        for number in edited:
            write_program(number, programs[number], settings[number][turn])
        before = builds()
        options = dict(PYTHONHASHSEED=str(turn), PYTHONDONTWRITEBYTECODE="1")
        results = json.loads(run_python(RUN, len(programs), seed, **options))
        for program, result in zip(programs, results, strict=True):
            if program in UNSEEN:
                assert "version=" in result, program
            else:
                assert result[0] == result[1], (program, result)
        assert len(builds() - before) == sum(programs[n] in PROGRAMS for n in edited)


@both_calls
@pytest.mark.parametrize(
    "source",
    [
        "import numpy as np\nf = lambda x: np.where(x > 2, np.log1p(x), np.linalg.norm([np.pi]))",
        "from numpy import sqrt as f",
        "import numpy as np\nf = lambda x: x + np.random.default_rng(0).normal()",
        "import math, re\np = re.compile('a')\nf = lambda x: x + math.e * bool(p.match('a'))",
        "import pandas as pd\nt = pd.DataFrame(dict(a=['b'], k=[2]))\nf = lambda x: x * t.k[0]",
        "import pandas as pd\nf = lambda x: x + pd.Timestamp('2020-03-01').month",
        "import datetime as d\nf = lambda x: x + d.date(2020, 1, 2).day",
        "import awkward as ak\nf = lambda x: x + ak.sum(ak.Array([[1], []]))",
        "import scipy.special as s\nfrom scipy.special import erf\nf = lambda x: s.expit(erf(x))",
        "import collections as c\nP = c.namedtuple('P', 'a')\np = P(1)\nf = lambda x: x + p.a",
        "import logging\nlog = logging.getLogger('a')\nf = lambda x: log.debug('b') or x",
        """
        import numpy as np
        from sklearn.linear_model import Ridge
        model = Ridge().fit([[0], [1]], [0, 1])
        f = lambda x: x + model.predict([[2]])[0]
        """,
    ],
)
def test_ordinary_functions_need_no_version_and_are_built_once(cached, source):
    assert cached(from_source(source)) == from_source(source)(ROWS).tolist()
    before = builds()
    cached(from_source(source))
    assert builds() == before


@both_calls
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import h5py\nf = lambda x: x + h5py.File('k.h5')['k'][0]", "h5py.File"),
        ("import h5py\nk = h5py.File('k.h5')['k']\nf = lambda x: x + k[0]", "h5py"),
        (
            "def f(x):\n import pyarrow.parquet as pq\n return x + len(pq.read_table('k.parquet'))",
            "read_table",
        ),
        ("from pandas import read_parquet as r\nf = lambda x: x + len(r('k.parquet'))", "parquet"),
        ("import pandas\nf = lambda x, p=pandas: x + len(p.read_parquet('k.parquet'))", "pandas"),
        ("import skds\nf = lambda x: x + skds.DSS.open('k.parquet')['k'][0]", "DSS.open"),
        ("from skds import DSS\nf = lambda x: x + DSS.open('k.parquet')['k'][0]", "DSS.open"),
        (
            "import pandas as pd\nf = lambda x: x if 1 > x.ndim - 9 else pd.read_csv('a3://b')",
            "URL",
        ),
        ("import pandas as p\nk = 1\nf = lambda x: x + p.DataFrame().eval('@k')", "query"),
        ("import os\nf = lambda x: x + int(os.environ.get('K', 1))", "os.environ"),
        ("from pathlib import Path\nf = lambda x: x + Path('k.h5').exists()", "Path.exists"),
        ("import numpy as np\nf = lambda x: x + np.random.randint(1, 2)", "random.randint"),
        ("from datetime import datetime as d\nf = lambda x: x + bool(d.now())", "now"),
        ("import xxhash\nf = lambda x: x + bool(xxhash.xxh32(b''))", "compiled"),
    ],
)
def test_what_cannot_be_followed_asks_for_a_version(cached, source, cause):
    with h5py.File("k.h5", "w") as file:
        file["k"] = [1]
    pd.DataFrame(dict(k=[1])).to_parquet("k.parquet")
    func = from_source(source)
    with pytest.raises(TypeError, match=f"{cause}.*version="):
        cached(func)
    assert cached(func, 1) == func(ROWS).tolist()
    before = builds()
    cached(func, 1)
    assert builds() == before


def test_opaque_functions_with_other_code_or_settings_share_no_copy():
    def scaling(factor):
        return lambda x: x * factor + bool(os.getpid())

    class Scaling:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, x):
            return scaling(self.factor)(x)

    others = Scaling(4), Scaling(5), Scaling(6).__call__, Scaling(7).__call__
    for func in (scaling(2), scaling(3), lambda x: x - bool(os.getpid()), *others):
        assert copied(func, 1) == func(ROWS).tolist()


@pytest.mark.heavy
def test_a_version_stands_for_a_keras_model():
    import keras

    calls = []
    for _ in range(2):
        model = keras.Sequential([keras.Input(()), keras.layers.Rescaling(2)])

        def embed(x, model=model):
            calls.append(len(x))
            return np.asarray(model(x))

        with pytest.raises(TypeError, match="keras.*version="):
            copied(embed)
        assert copied(embed, "1") == (2 * ROWS).tolist()
    assert len(list(Path("cache").glob("skds-*"))) == calls.count(len(ROWS)) == 1


@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"workers": 1}])
def test_files_are_followed_wherever_the_function_runs(options):
    for k in (1, 22):
        np.save("k.npy", [k] * k)
        assert loaded(lambda x: x + np.load("k.npy")[0], **options) == (ROWS + k).tolist()


@both_calls
def test_a_file_that_appears_and_another_working_folder_are_noticed(cached, monkeypatch):
    def shifted(x):
        try:
            return x + int(Path("k.txt").read_text())
        except FileNotFoundError:
            return x

    assert cached(shifted) == ROWS.tolist()
    Path("k.txt").write_text("1")
    assert cached(shifted) == (ROWS + 1).tolist()
    shutil.copytree("cache", "other/cache")
    monkeypatch.chdir("other")
    assert cached(shifted) == ROWS.tolist()


@both_calls
def test_a_module_named_like_one_of_pythons_is_followed(cached, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for k in (1, 22):
        Path("colorsys.py").write_text(f"def add(x): return x + {k}")
        monkeypatch.delitem(sys.modules, "colorsys", raising=False)
        importlib.invalidate_caches()
        func = from_source("import colorsys\nf = lambda x: colorsys.add(x)")
        assert cached(func) == (ROWS + k).tolist()
    del sys.modules["colorsys"]


@pytest.mark.heavy
def test_a_change_in_skds_rebuilds_both_caches():
    shutil.copytree(Path(skds.__file__).parent, "skds")
    code = """
        import skds
        data = skds.DSS(x=[1.0]).lazy()
        data.define("z", abs, "x").cached("cache")
        data.loader(1, process={"x": abs}, cache="cache")
    """
    run_python(code)
    before = builds()
    with Path("skds/values.py").open("a") as file:
        file.write("# changed\n")
    output_of(start_python(code))
    assert len(builds() - before) == 2


@each_cache
def test_a_flipped_bit_never_gives_other_values(cached):
    rng, expected = random.Random(0), np.sqrt(ROWS).tolist()
    assert cached(np.sqrt) == expected
    for _ in range(20):
        files = [path for path in Path().rglob("*") if path.suffix in (".npy", ".h5", ".json")]
        path = rng.choice(sorted(files))
        status, content = path.stat(), bytearray(path.read_bytes())
        place = content.find(np.sqrt(ROWS).tobytes()) + 9 if path.suffix == ".h5" else None
        content[place or rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        path.write_bytes(content)
        if os.name == "posix":
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert cached(np.sqrt) == expected


def test_a_bit_that_flips_on_the_disk_is_an_error_when_the_copy_is_loaded(monkeypatch):
    monkeypatch.setattr(cache_store, "stamp", lambda path: "")  # Such damage changes no time.
    DSS(x=ROWS).cached("cache")
    (path,) = Path("cache").glob("*/x.npy")
    path.write_bytes(path.read_bytes()[:-1] + b"\x41")
    with pytest.raises(StorageError, match="x.npy.*checksum"):
        DSS(x=ROWS).cached("cache").load()


@pytest.mark.parametrize("cached", [loaded, in_hdf5])
def test_a_loaders_cache_is_built_again_after_a_bit_flips_on_the_disk(cached, monkeypatch):
    monkeypatch.setattr(cache_store, "stamp", lambda path: "")  # Such damage changes no time.
    expected = np.sqrt(ROWS)
    cached(np.sqrt)
    gc.collect()
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    (path,) = (path for path, content in files.items() if expected.tobytes() in content)
    path.write_bytes(files[path].replace(expected.tobytes(), (expected + 1).tobytes()))
    assert cached(np.sqrt) == expected.tolist()


@both_calls
def test_a_cache_that_was_copied_is_not_built_again(cached, monkeypatch):
    cached(np.sqrt)
    shutil.copytree("cache", "other/cache")
    before = builds()
    monkeypatch.chdir("other")
    assert cached(np.sqrt) == np.sqrt(ROWS).tolist()
    assert builds() == before


@both_calls
@pytest.mark.parametrize("is_listed", [False, True])
def test_what_a_user_put_into_a_cache_stays(cached, is_listed):
    cached(np.sqrt)
    (folder,) = Path("cache").glob("skds-*")
    if is_listed:
        DSS(mine=ROWS).to_npy(folder, clean=False)
    else:
        np.save(folder / "mine.npy", ROWS)
    with pytest.raises(FileExistsError, match="mine.npy"):
        cached(np.sqrt)
    assert np.load(folder / "mine.npy").tolist() == ROWS.tolist()
    (folder / "mine.npy").unlink()
    assert cached(np.sqrt) == np.sqrt(ROWS).tolist()


def test_a_file_in_the_place_of_a_cache_stays():
    Path("cache.h5").write_text("notes")
    with pytest.raises(FileExistsError, match="cache.h5"):
        in_hdf5(np.sqrt)
    assert Path("cache.h5").read_text() == "notes"
    Path("cache.h5").unlink()
    in_hdf5(np.sqrt)
    with h5py.File("cache.h5", "a") as file:
        file["mine"] = [1]
    with pytest.raises(FileExistsError, match="mine"):
        in_hdf5(np.sqrt)


def test_a_cache_of_an_earlier_version_is_built_anew():
    old = {frozenset({0, "values"}): ROWS, "skds-cache-fingerprints": np.array([b"0"])}
    DSS(old).to_npy("cache/skds-cache")
    DSS(old).to_hdf5("cache.h5")
    assert loaded(np.sqrt) == in_hdf5(np.sqrt) == np.sqrt(ROWS).tolist()
