"""No save destroys what the user did not name."""

import os
import pickle
from contextlib import nullcontext
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import IS_POSIX, SHARES, each_kind, numbered, posix_only, run_python

from skds import DSS, DSSDisk, Recipe

PLACES = {"npy": "set", "npz": "set.npz", "hdf5": "set.h5", "parquet": "set.parquet"}


def read_back(format):
    if format == "parquet":
        return DSS.open(PLACES[format]).load()
    return getattr(DSS, f"from_{format}")(PLACES[format])


def append(data, place, **options):
    with DSS.appender(place, **options) as out:
        out.append(data)


def model_of_save(saved, new, format, is_derived, clean, force, is_appended):
    """Return what the place must hold after a save, or None if the save must be refused."""
    result = saved | new if clean is False else new
    if force or clean:
        return result
    tables = [{key for key in saved if key[0] == part} for part, _ in saved]
    if is_appended and clean is False and any(table <= new.keys() for table in tables):
        return None
    lacks_entries = not saved.keys() <= result.keys()
    lacks_rows = any(len(new[key]) < len(saved[key]) for key in saved.keys() & new.keys())
    if (lacks_entries and format == "npy") or (is_derived and (lacks_entries or lacks_rows)):
        return None
    lengths = {(part, len(values)) for (part, _), values in result.items()}
    return result if len(lengths) == len({part for part, _ in result}) else None


@pytest.mark.parametrize("format", PLACES)
@pytest.mark.parametrize("seed", range(2))
def test_random_saves_to_one_place_keep_all_that_was_not_named(format, seed, shrink_budgets):
    rng = np.random.default_rng(seed)
    shrink_budgets(rng)
    parts = ["train"] if format == "parquet" else ["train", "valid", "test"]
    place, saved, refusals = PLACES[format], {}, 0

    def some(items):
        return [item for item in items if rng.random() < 0.7] or items[:1]

    for _ in range(40):
        if is_derived := bool(saved) and rng.random() < 0.5:
            is_lazy = format != "npz" and rng.random() < 0.6 and IS_POSIX
            data = DSS.open(place) if is_lazy else read_back(format)
            rows = slice(rng.choice([None, 3]))
            new = {key: saved[key][rows] for key in some(list(saved))}
            for part in {part for part, _ in saved}:
                data[part] = data.pop(part).take(rows)
            for key in saved.keys() - new.keys():
                del data[key]
            data = rng.choice([DSS.copy, DSS.load, DSS.to_disk, DSS])(data)
        else:
            counts = {part: rng.integers(3, 6) for part in some(parts)}
            new = {(p, n): rng.random(counts[p]).tolist() for p in counts for n in some([*"xyz"])}
            data = DSS(new)
        clean = rng.choice([None, None, True, False]) if format == "npy" else None
        force = clean is None and rng.random() < 0.15
        options = {"force": force} | ({} if clean is None else {"clean": clean})
        write = getattr(DSS, f"to_{format}")
        write = append if format == "npy" and rng.random() < 0.3 else write
        expected = model_of_save(saved, new, format, is_derived, clean, force, write is append)
        with nullcontext() if expected else pytest.raises(FileExistsError, match=place):
            write(data, place, **options)
        saved, refusals = expected or saved, refusals + (not expected)
        assert read_back(format) == DSS(saved)
    assert 3 < refusals < 30


@each_kind
def test_a_save_of_one_part_does_not_delete_the_others(kind):
    parts, test = numbered(10).split(SHARES, rng=0), kind(DSS(test=numbered(3)))
    parts.to_npy("set")
    with pytest.raises(FileExistsError, match="delete .*'train'.*clean=True.*clean=False"):
        test.to_npy("set")
    test.to_npy("set", clean=False)
    assert DSS.from_npy("set") == parts | test


@pytest.mark.heavy
def test_an_object_store_is_guarded_as_a_directory_is(s3):
    url, options = f"{s3.bucket}/set", {"storage_options": s3.options}
    numbered(9).to_npy(url, **options)
    with pytest.raises(FileExistsError, match="delete {'row'}, {'x'}.*clean=True"):
        DSS(y=[1]).to_npy(url, **options)
    for opened in (DSS.open(url, **options), DSS.from_npy(url, **options)):
        with pytest.raises(FileExistsError, match="6 of the 9 rows"):
            opened.take(slice(3)).to_npy(url, **options)
    assert DSS.from_npy(url, **options) == numbered(9)
    DSS(y=[1]).to_npy(url, clean=True, **options)
    assert DSS.from_npy(url, **options) == DSS(y=[1])


def test_a_merge_of_another_length_is_refused():
    numbered(10).to_npy("plain")
    with pytest.raises(FileExistsError, match="{'score'} has 3 rows, but {'row'} in .* has 10"):
        DSS(score=np.ones(3)).to_npy("plain", clean=False)
    DSS(score=np.ones(3)).to_npy("plain", clean=False, force=True)
    DSS(score=np.zeros(3)).to_npy("plain", clean=False)
    with pytest.raises(FileExistsError, match="{'y'} has 5 rows"):
        DSS(y=np.ones(5)).to_npy("plain", clean=False)
    assert DSS.from_npy("plain") == numbered(10) | {"score": np.zeros(3)}
    DSS(sig=numbered(10), bkg=numbered(10)).to_npy("groups")
    DSS(other=numbered(4), sig=dict(score=np.ones(10))).to_npy("groups", clean=False)
    DSS(bkg=numbered(7)).to_npy("groups", clean=False)
    with pytest.raises(FileExistsError, match="{'bkg', 'score'} has 3 rows"):
        DSS(bkg=dict(score=np.ones(3))).to_npy("groups", clean=False)


@posix_only
@pytest.mark.parametrize("opened", ["files", "files/*.parquet", "link.parquet"])
def test_a_source_is_known_under_any_name(opened):
    numbered(9).to_parquet("files/a.parquet")
    Path("link.parquet").symlink_to("files/a.parquet")
    data = DSS.open(opened, columns=["y"])
    for less in (data, DSS(y=data["y"][:]) | data, DSS().lazy() | {"y": data["y"]}):
        with pytest.raises(FileExistsError, match="a.parquet.*{'row'}, {'x'}.*force=True"):
            less.to_parquet("files/a.parquet")
    with pytest.raises(FileExistsError, match="another format"):
        data.to_npz("files/a.parquet")
    DSS.open(opened).define("twice", lambda y: 2 * y, "y").to_parquet("files/a.parquet")
    assert len(DSS.open("files")) == 4


@pytest.mark.parametrize("format", [pytest.param("npy", marks=posix_only), "hdf5", "parquet"])
def test_a_set_remembers_its_source_through_every_verb(format):
    getattr(numbered(9), f"to_{format}")(place := PLACES[format])
    data = DSS.open(place)
    for less in (
        data.predict(np.negative, "y").only("score"),
        data.map_chunks(lambda chunk: chunk.take(chunk["row"] > 6)),
        data.map(lambda column: column[:3]),
        DSS(a=data, b=data).fuse("a", "b").take([0]),
        Recipe().standardize("x").fit(data, ref=())(data.load()).drop("y"),
        pickle.loads(pickle.dumps(data.load())).take([0]),
    ):
        with pytest.raises(FileExistsError, match=f"{place}.* would delete"):
            getattr(less, f"to_{format}")(place)
    data.to_npy("copy")
    assert Path.cwd().name not in Path("copy/skds.json").read_text()
    assert read_back(format) == numbered(9)


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_the_rows_of_several_files_do_not_replace_one_of_them(format):
    places, save = [f"lake/{name}{PLACES[format]}" for name in "ab"], getattr(DSS, f"to_{format}")
    for i, place in enumerate(places):
        save(numbered(3, 3 * i), place)
    lake, listed = DSS.open("lake").load(), DSS.open(places).load()
    for data in (lake, lake.take([3, 4, 5]), listed.take([3, 4, 5])):
        with pytest.raises(FileExistsError, match="one of several files.*open it alone"):
            save(data, places[0])
    assert DSS.open("lake").load() == numbered(6)
    save(listed, places[0])
    save(DSS.concatenate(*(DSS.open(place).load() for place in places)), places[0])
    assert DSS.open(places[0]).blen == 9


def test_an_appender_adds_entries_but_does_not_pass_for_adding_rows():
    numbered(10).to_npy("set")
    for rows in (3, 10):
        with pytest.raises(FileExistsError, match="adds no rows.*append the saved set first"):
            append(numbered(rows, 10), "set", clean=False)
    with DSS.appender("set") as out:
        out.append(DSS.from_npy("set"))
        out.append(numbered(3, 10))
    for value in (0, 1):
        append(DSS(score=np.full(13, value)), "set", clean=False)
    assert DSS.from_npy("set") == numbered(13) | {"score": np.full(13, 1)}


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda file: file.create_dataset("calibration", data=[1]), "calibration"),
        (lambda file: file.create_group("runs"), "runs"),
        (lambda file: file.attrs.create("author", "A"), "attribute author"),
        (lambda file: file.require_dataset("y", 3, int).attrs.create("unit", "m"), "unit of y|y,"),
    ],
)
@pytest.mark.parametrize("is_ours", [True, False])
def test_what_others_put_in_an_hdf5_file_stays(edit, name, is_ours):
    if is_ours:
        numbered(3).to_hdf5("a.h5")
    with h5py.File("a.h5", "a") as file:
        edit(file)
    content = Path("a.h5").read_bytes()
    with pytest.raises(FileExistsError, match=f"a.h5 would delete .*({name}).*force=True"):
        numbered(5).to_hdf5("a.h5")
    assert Path("a.h5").read_bytes() == content
    numbered(5).to_hdf5("a.h5", force=True)
    assert DSS.from_hdf5("a.h5") == numbered(5)


def test_an_empty_file_may_become_hdf5_but_no_other():
    Path("empty").touch()
    Path("notes").write_text("mine")
    numbered(3).to_hdf5("empty")
    assert DSSDisk.from_hdf5("empty") == numbered(3)
    with pytest.raises(FileExistsError, match="notes"):
        numbered(3).to_hdf5("notes")


@posix_only
def test_a_file_never_takes_the_place_of_a_pipe_or_a_folder():
    os.mkfifo("pipe")
    Path("folder").mkdir()
    data = numbered(3)
    for write in (data.to_npz, data.to_hdf5, data.to_parquet, Recipe().log("x").save):
        for place in ("pipe", "folder"):
            with pytest.raises(OSError, match=f"{place} is a folder, a device or a pipe"):
                write(place)


@posix_only
@pytest.mark.heavy
def test_a_write_that_finds_no_room_names_its_file_and_keeps_the_old_one(tmp_path):
    names = {name: place for name, place in PLACES.items() if name != "npy"}
    for format, place in names.items():
        getattr(numbered(3), f"to_{format}")(place)
    messages = run_python(f"""
        import resource, numpy as np, skds
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        for format, place in {names}.items():
            try:
                getattr(skds.DSS(big=np.random.rand(100_000)), "to_" + format)(place)
            except OSError as error:
                print(error)
    """)
    for message, (format, place) in zip(messages.splitlines(), names.items(), strict=True):
        assert "File too large" in message
        assert message.endswith(f"'{tmp_path.resolve() / place}'")
        assert read_back(format) == numbered(3)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(names.values())
