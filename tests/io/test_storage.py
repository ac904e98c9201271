import errno
import json
import os
import shutil
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    FORMATS,
    IS_POSIX,
    assert_aligned,
    each_kind,
    numbered,
    posix_only,
    round_trip,
    run_python,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from skds import DSS, DSSDisk, Ragged, StorageError

AWKWARD_ARRAYS = {
    "big-endian": np.arange(6, dtype=">f8").reshape(3, 2),
    "fortran": np.asfortranarray(np.arange(6).reshape(3, 2)),
    "strided": np.arange(12)[::-4],
    "broadcast": np.broadcast_to(np.arange(2), (3, 2)),
    "bool": np.array([True, False, True]),
    "float16": np.arange(3, dtype="float16"),
    "text": np.array(["a", "é€", ""]),
    "bytes": np.array([b"a", b"bc", b""]),
    "datetime": np.array(["2020-01-01", "NaT", "1999-12-31"], "M8[D]"),
    "structured": np.array([(1, 2.5)] * 3, [("a", "i2"), ("b", "f4")]),
    "no rows": np.zeros((0, 4), "int8"),
    "no columns": np.zeros((3, 0)),
    "ragged": Ragged.from_rows([[1, 2], [], [3]]),
}
TAGS = ["Jet_pt", "a/b", "../x", "", 2017, "2017", "A", "a", "é", "x" * 300, ".", "nul", "\0"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("cls", [DSS, DSSDisk])
def test_unusual_arrays_come_back(format, cls):
    loaded = round_trip(cls(AWKWARD_ARRAYS), format, cls)
    assert loaded == DSS(AWKWARD_ARRAYS)
    assert [v.dtype for v in loaded.values()] == [v.dtype for v in AWKWARD_ARRAYS.values()]


@pytest.mark.parametrize("format", FORMATS)
def test_any_tag_comes_back_from_inside_the_directory(format, tmp_path):
    data = DSS((key, [i]) for i, key in enumerate([*TAGS, ("a_b", "c"), ("a", "b_c")]))
    loaded = round_trip(data, format)
    assert list(loaded) == list(data)
    assert loaded == data
    assert [path.name for path in tmp_path.iterdir()] == [FORMATS[format]]
    names = [path.name.casefold() for path in tmp_path.rglob("*")]
    assert len(set(names)) == len(names)


@given(
    st.dictionaries(
        st.frozensets(st.text(max_size=4) | st.integers(), min_size=1, max_size=3),
        arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
        max_size=4,
    )
)
def test_save_and_load(entries):
    for cls in (DSS, DSSDisk):
        DSS(entries).to_npy("set", clean=True)
        loaded = cls.from_npy("set")
        assert list(loaded) == list(entries)
        for key, array in entries.items():
            assert (loaded[key].dtype, loaded[key].shape) == (array.dtype, array.shape)
            assert loaded[key].tobytes() == array.tobytes()


def test_clean_replaces_and_otherwise_merges():
    DSS(a=[1], d=[2]).to_npy("set")
    DSS(a=[3]).to_npy("set", clean=True)
    assert DSS.from_npy("set") == DSS(a=[3])
    DSS(b=[4]).to_npy("set", clean=False)
    assert DSS.from_npy("set", verify=True) == DSS(a=[3], b=[4])


def test_files_of_others_load_and_are_not_deleted_unasked():
    Path("set").mkdir()
    np.save("set/x_train.npy", [1])
    Path("set/._x.npy").write_text("junk")
    Path("set/notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="x_train.npy.*force=True"):
        DSS(a=[2]).to_npy("set")
    DSS(a=[2]).to_npy("set", clean=False)
    assert DSS.from_npy("set") == DSS(a=[2], train=dict(x=[1]))
    DSS(b=[3]).to_npy("set", force=True)
    assert DSS.from_npy("set") == DSS(b=[3])
    assert Path("set/notes.txt").exists()


def test_nothing_is_unpickled_unasked():
    Path("set").mkdir()
    np.save("set/x.npy", np.array([{}]))
    with pytest.raises(StorageError, match="x.npy"):
        DSS.from_npy("set")
    assert DSS.from_npy("set", allow_pickle=True)["x"][0] == {}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"bad": np.array([{}])}, "{'bad'} holds Python objects"),
        ({"bad": np.ma.array([1], mask=[1])}, "{'bad'} is a masked array"),
        ({1.5: [1]}, "tag 1.5"),
    ],
)
def test_a_refused_save_leaves_the_old_set(entry, message):
    numbered(3).to_npy("set")
    with pytest.raises(TypeError, match=message):
        (numbered(9) | entry).to_npy("set")
    assert DSS.from_npy("set", verify=True) == numbered(3)


@pytest.mark.parametrize("cls", [DSS, DSSDisk])
@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x01"),
    ],
    ids=["missing", "truncated", "flipped"],
)
def test_damage_names_the_file(cls, damage):
    numbered(3).to_npy("set")
    damage(Path("set/row.npy"))
    with pytest.raises(OSError, match="row.npy"):
        cls.from_npy("set", verify=True)


def test_a_newer_or_escaping_manifest_is_refused():
    numbered(3).to_npy("set")
    path = Path("set/skds.json")
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text) | {"format": 99}))
    with pytest.raises(StorageError, match="skds.json has format version 99"):
        DSS.from_npy("set")
    shutil.copy("set/row.npy", "outside.npy")
    path.write_text(text.replace('"row.npy"', '"../outside.npy"'))
    with pytest.raises(StorageError, match="inside the directory"):
        DSS.from_npy("set")


@each_kind
def test_saving_over_the_source_works(kind):
    numbered(50).to_npy("set")
    mapped = DSSDisk.from_npy("set")
    if not IS_POSIX:
        with pytest.raises(PermissionError, match="is mapped.*load"):
            kind(mapped).shuffle(0).to_npy("set")
        assert DSS.from_npy("set", verify=True) == numbered(50)
        mapped = mapped.load()
    kind(mapped).shuffle(0).to_npy("set")
    assert DSS.from_npy("set") == numbered(50).shuffle(0)
    assert mapped == numbered(50)


def test_part_names_are_saved():
    DSS(t=np.arange(8)).split({"past": 0.5, "future": 0.5}, shuffle=False).to_npy("set")
    assert DSSDisk.from_npy("set").leaks() == {}


def test_appending_widens_text_and_commits_once():
    DSS(old=[0]).to_npy("set")
    with DSS.appender("set", clean=True) as out:
        out.append(name=["a"], jets=Ragged([1.0], [0, 1]))
        out.append(name=["much longer", "b"], jets=[[], [2.0, 3.0]])
        assert DSS.from_npy("set") == DSS(old=[0])
    loaded = DSS.from_npy("set", verify=True)
    assert loaded["name"].tolist() == ["a", "much longer", "b"]
    assert loaded["jets"].tolist() == [[1], [], [2, 3]]


@pytest.mark.parametrize("second", [dict(x=[1]), dict(x=[1], y=[1, 2]), dict(x=[[1, 2]], y=[1])])
def test_a_bad_batch_commits_nothing(second):
    def build():
        with DSS.appender("set", clean=True) as out:
            out.append(x=[1], y=[1])
            out.append(second)

    DSS(old=[0]).to_npy("set")
    with pytest.raises(ValueError, match="'[xy]'"):
        build()
    assert DSS.from_npy("set") == DSS(old=[0])


def test_only_long_work_shows_progress(capsys, monkeypatch):
    numbered(3).to_npy("set")
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("skds.progress.QUIET_SECONDS", 0)
    numbered(3).to_npy("set")
    assert "Saving" in capsys.readouterr().err


@pytest.mark.parametrize("merges_first", [False, True])
def test_a_changed_file_is_not_deleted_whatever_its_time(merges_first):
    DSS(x=[1]).to_npy("set")
    np.save("set/x.npy", [2])
    os.utime("set/x.npy", (0, 0))
    if merges_first:
        DSS(more=[1]).to_npy("set", clean=False)
    with pytest.raises(FileExistsError, match="x.npy"):
        DSS(x=[3]).to_npy("set", clean=True)


@pytest.mark.parametrize("url", ["s3://bucket/set", Path("s3://bucket/set")])
def test_a_url_never_becomes_a_local_folder(url, tmp_path):
    for write in (numbered(1).to_npz, numbered(1).to_hdf5, numbered(1).to_disk, DSS.appender):
        with pytest.raises(ValueError, match="local path"):
            write(url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cls", [DSS, DSSDisk])
@pytest.mark.parametrize("rows", [10**15, 5, -1])
def test_a_header_that_does_not_fit_its_file(cls, rows):
    Path("set").mkdir()
    with Path("set/x.npy").open("wb") as file:
        fields = {"descr": "<i8", "fortran_order": False, "shape": (rows,)}
        np.lib.format.write_array_header_1_0(file, fields)
        file.write(bytes(80))
    with zipfile.ZipFile("set.npz", "w") as archive:
        archive.write("set/x.npy", "x.npy")
    with pytest.raises(StorageError, match="x.npy"):
        cls.from_npy("set")
    with pytest.raises(StorageError, match="{'x'}"):
        cls.from_npz("set.npz")


def test_any_damaged_field_of_a_manifest_is_a_storage_error():
    data = DSS(jets=[["a"], []], x=[1, 2]).split({"p": 0.5, "q": 0.5})
    (data | {"name": [None]}).to_npy("set")
    path = Path("set/skds.json")
    content = json.loads(path.read_text())
    del content["checksum"]  # which would catch them all
    text = json.dumps(content)
    fields = "bytes", "checksum", "name", "files", "tags", "kind", "parts", "schema", "entries"
    for field in fields:
        for wrong in ({"a": 5}, 2.5):
            swap = lambda item: item | {field: wrong} if field in item else item  # noqa: B023, E731
            if (field, wrong) != ("schema", {"a": 5}):  # a newer field, which is no damage
                path.write_text(json.dumps(json.loads(text, object_hook=swap)))
                with pytest.raises(StorageError):
                    DSS.from_npy("set")


def test_a_file_system_that_cannot_sync_a_directory(monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    assert round_trip(numbered(3), "npy") == round_trip(numbered(3), "npz") == numbered(3)


def test_threads_may_append():
    with DSS.appender("set") as out, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda i: out.append(numbered(100, 100 * i)), range(40)))
    assert sorted(DSS.from_npy("set")["row"]) == list(range(4000))
    assert_aligned(DSS.from_npy("set"))


@posix_only
def test_other_processes_may_not_append():
    code = """
        import multiprocessing, skds
        def add(i):
            out.append(x=[i])
        forks = multiprocessing.get_context("fork")
        try:
            with skds.DSS.appender("set") as out, forks.Pool(2) as pool:
                out.append(x=[0])
                pool.map(add, range(4))
        except RuntimeError as error:
            print(error)
    """
    assert "Only the process that opened" in run_python(code)
    assert not Path("set/skds.json").exists()


def test_a_file_keeps_a_last_byte_that_ends_text_on_windows():
    data = DSS(v=np.array([1, 0x1A], np.uint8))
    data.to_npy("set")
    assert DSS.from_npy("set") == data
