"""Which files a source stands for, and the columns that folders and defaults add."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import posix_only
from writers import each_writer, hdf5, npy, parquet, table, zarr_group

from skds import DSS, Ragged


def write(**files):
    for path, rows in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"id": rows}).to_parquet(path)


def ids(source, **options):
    return DSS.open(source, **options)["id"][:].tolist()


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.heavy)])
def opened(request):
    """Opens paths of the working directory, where they lie or from a copy in an object store."""
    if request.param == "local":
        return DSS.open
    s3 = request.getfixturevalue("s3")

    def open_copy(source, **options):
        for path in filter(Path.is_file, Path().rglob("*")):
            with s3.fs.open(f"{s3.bucket}/{path.as_posix()}", "wb") as file:
                file.write(path.read_bytes())
        return DSS.open(f"{s3.bucket}/{source}", storage_options=s3.options, **options)

    return open_copy


def test_each_file_comes_once(opened):
    write(
        **{
            "lake/t.parquet/p-0.parquet": [0],
            "lake/t.parquet/p-1.parquet": [1],
            "lake/u.parquet": [2],
        }
    )
    write(**{"lake/t.parquet/_temporary/p-0.parquet": [7], "lake/.trash/a.parquet": [8]})
    for marker in ("lake/t.parquet/_SUCCESS", "lake/t.parquet_$folder$"):
        Path(marker).touch()
    for source in ("lake", "lake/*", "lake/**", "lake/**/*.parquet", "l*/**/*", "*/*.parquet"):
        assert opened(source)["id"][:].tolist() == [0, 1, 2], source


@pytest.mark.parametrize(
    "stems",
    [
        ["part-2", "part-10", "part-010a", "part2", "partA"],
        ["month=1/a", "month=2/a", "month=10/a", "month=12/a"],
        ["k=-10/a", "k=-1.5/a", "k=-1.25/a", "k=-1/a", "k=0.25/a", "k=0.5/a", "k=9/a", "k=10/a"],
        ["v1.2.9", "v1.2.10", "v1.10.0"],
        ["2024-9-30", "2024-10-2", "2024-10-10"],
        ["10f3a9c2d4e5b6a7-0", "9e0b1c2d3e4f5a6b-2", "9e0b1c2d3e4f5a6b-10"],
    ],
)
def test_numbers_in_names_are_sorted_as_numbers(stems):
    write(**{f"d/{stem}.parquet": [place] for place, stem in enumerate(stems)})
    assert ids("d") == ids("d/**/*.parquet") == list(range(len(stems)))


@pytest.mark.parametrize("write", [parquet, hdf5, zarr_group, npy])
def test_an_earlier_state_of_files_sorted_as_text_does_not_resume_on_other_rows(write):
    Path("d").mkdir()
    # Files of one size, whose first rows, last rows and extremes agree.
    rows = {number: np.r_[np.zeros(99), number, np.full(299, 20)] for number in (1, 2, 10)}
    paths = [write(f"d/{number}", {"x": x}, 400) for number, x in rows.items()]
    state = DSS.open(sorted(paths)).loader(8, rng=0).state_dict() | {"version": 1}
    DSS.open(sorted(paths)).loader(8, rng=0).load_state_dict(state)
    with pytest.raises(ValueError, match="from other data|sorted these files as text"):
        DSS.open("d/*").loader(8, rng=0).load_state_dict(state)
    DSS.open("d/*").loader(8).load_state_dict(DSS.open("d/*").loader(8, rng=0).state_dict())


def test_a_list_repeats_only_the_files_that_it_names():
    write(**{"ab.parquet": [0], "b.parquet": [1]})
    assert ids(["a*.parquet", "*b.parquet"]) == [0, 1]
    assert ids(["b.parquet", "b.parquet"]) == [1, 1]


def test_a_name_with_brackets_is_a_name(opened):
    write(**{"r[1].parquet": [0], "r1.parquet": [1], "d[1]/a.parquet": [2], "d1/a.parquet": [3]})
    expected = {"r[1].parquet": 0, "r[12].parquet": 1, "d[1]": 2, "d[1]/*.parquet": 2, "d[1]/**": 2}
    assert {source: opened(source)["id"][:].item() for source in expected} == expected


@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_table_formats_are_refused(opened, marker, kind):
    write(**{"w/t/data/y=1/a.parquet": [0], "w/t/metadata/notes.txt": [1]})
    assert opened("w").blen == 1
    Path("w/t", marker).parent.mkdir(exist_ok=True)
    Path("w/t", marker).write_text("{}")
    for source in ("w", "w/t/data", "w/*/*/*/*.parquet", "w/t/data/y=1/*.parquet"):
        with pytest.raises(ValueError, match=f"t is an? {kind} table.*DSS"):
            opened(source)
    assert opened("w/t/data/y=1/a.parquet").blen == 1


@posix_only
def test_links_are_followed_and_their_loops_end():
    write(**{"d/y=2/a.parquet": [0], "elsewhere/b.parquet": [1], "outside.parquet": [9]})
    for link, target in [
        ("d/y=3", "elsewhere"),
        ("d/latest", "d/y=2"),
        ("d/y=2/up", "."),
        ("elsewhere/back", "d"),
    ]:
        Path(link).symlink_to(Path(target).absolute())
    for source in ("d", "d/**/*.parquet", "d/*/*.parquet"):
        assert DSS.open(source) == DSS(id=[0, 1], y=[2, 3]), source
    Path("pets/cat").mkdir(parents=True)
    Path("pets/cat/more").symlink_to(Path("elsewhere").absolute())
    Path("elsewhere/back").unlink()
    assert DSS.from_folder("pets").blen == 1


def test_a_folder_that_cannot_be_read_is_an_error(monkeypatch):
    write(**{"d/open/a.parquet": [0], "d/shut/b.parquet": [1]})

    def scandir(path, real=os.scandir):  # The tests may run as root, whom no mode stops.
        if Path(path).name == "shut":
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    for read in (lambda: ids("d"), lambda: ids("d/*/*.parquet"), lambda: DSS.from_folder("d")):
        with pytest.raises(PermissionError, match="shut cannot be read"):
            read()
    assert ids("d/o*/*.parquet") == [0]


def test_only_folders_at_or_below_the_source_count():
    write(**{"a=1/b=02/c=x/0.parquet": [0], "a=1/b=3/c=x/0.parquet": [1]})
    files = ["a=1/b=02/c=x/0.parquet", "a=1/b=3/c=x/0.parquet"]
    for source, names in [
        ("a=1", "abc"),
        ("a=1/*/*/*", "bc"),
        ("a=1/b=3/*/*", "c"),
        (files, "bc"),
        (files[0], ""),
    ]:
        assert set(DSS.open(source).pretty) == {"id", *names}
    assert DSS.open(files)["b"][:].tolist() == ["02", "3"]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1", "x"], ["1", "x"]),
        (["2024-13-01", "2024-01-01"], ["2024-13-01", "2024-01-01"]),
        (["1", "9" * 20], ["1", "9" * 20]),
        (["a", "__HIVE_DEFAULT_PARTITION__"], ["a", None]),
    ],
)
def test_other_folder_values_are_text(texts, values):
    files = {f"_k={text}/a.parquet": [0] for text in texts}
    write(**files)
    assert DSS.open(list(files))["_k"][:].tolist() == values


def test_a_column_that_a_file_holds_is_read_from_it():
    write(**{"d/id=5/a.parquet": [0]})
    Path("d/id=6").mkdir()
    pd.DataFrame({"x": [1]}).to_parquet("d/id=6/a.parquet")
    assert ids("d", defaults={"x": 0}) == [0, 6]


def test_programs_may_still_make_the_columns_of_folders_themselves():
    write(**{"h/y=7/a.parquet": [0], "h/y=8/a.parquet": [1], "plain.parquet": [2]})
    data = DSS.open({"a": "h/y=7", "b": "h/y=8"})
    assert data.fuse("a", "b", label="y").load() == DSS(id=[0, 1], y=[0, 1])
    assert data.define("y", np.negative, "id")["b", "y"][0] == -1
    mixed = DSS.open({"a": "h", "b": "plain.parquet"})
    with pytest.raises(ValueError, match="{'y'} is in other groups but missing from .*drop"):
        mixed.fuse("a", "b")
    assert mixed.drop("y").fuse("a", "b").blen == 3


@each_writer
def test_folders_and_defaults_work_in_every_format(write):
    paths = []
    for year, more in [(1, {}), (2, {"new": np.arange(4, dtype="f4")})]:
        Path(f"d/year={year}").mkdir(parents=True)
        paths.append(write(f"d/year={year}/a", table(4) | more, 3))
    with pytest.raises(ValueError, match="lacks {'new'}, .*defaults={'new': "):
        DSS.open({"sig": paths})
    data = pickle.loads(
        pickle.dumps(DSS.open({"sig": paths, "bkg": paths[0]}, defaults={"new": -1}))
    )
    assert data["sig", "year"][:].tolist() == [1] * 4 + [2] * 4
    assert data["sig", "new"][:].tolist() == [-1] * 4 + [0, 1, 2, 3]
    assert data["bkg", "new"].dtype == data["sig", "new"].dtype == np.float32


@pytest.mark.parametrize(
    ("held", "default", "expected"),
    [
        (np.array([True]), False, np.array([False, True])),
        (np.array([3], "u1"), -1, np.array([-1, 3])),
        (np.array([3]), None, np.array([np.nan, 3])),
        (np.array(["a"]), "longer", np.array(["longer", "a"], object)),
        (np.array(["a"]), None, np.array([None, "a"])),
        (np.array(["2024"], "M8[us]"), "2020-01-01", np.array(["2020", "2024"], "M8[us]")),
        (np.ones((1, 2), "f4"), 0.5, np.array([[0.5, 0.5], [1, 1]], "f4")),
        (Ragged.from_rows([[1.5]]), [], Ragged.from_rows([[], [1.5]])),
    ],
)
def test_a_default_takes_the_form_of_its_column(held, default, expected):
    DSS(id=[0]).to_parquet("0.parquet")
    DSS(id=[1], v=held).to_parquet("1.parquet")
    data = DSS.open("*.parquet", columns=["v"], defaults={"v": default}).load()
    assert data == DSS(v=expected)
    assert data["v"].dtype == expected.dtype


def test_unfit_and_misspelt_defaults_are_named():
    DSS(HLT_Mu=[True], jets=Ragged.from_rows([[1.0]])).to_parquet("a.parquet")
    for name, value in [("HLT_Mu", "no"), ("jets", 0)]:
        with pytest.raises(ValueError, match=f"no default for {{'{name}'}}"):
            DSS.open("a.parquet", defaults={name: value})
    for name, columns in [("HLT_mu", None), ("HTL_Mu", None), ("HLT_mu", ["HLT_Mu"])]:
        with pytest.raises(KeyError, match="Did you mean 'HLT_Mu'"):
            DSS.open("a.parquet", columns=columns, defaults={name: False})
    data = DSS.open("a.parquet", columns=["*", "HLT_Mu2"], defaults={"HLT_Mu2": False, "w": 1})
    assert data.drop("jets").load() == DSS(HLT_Mu=[True], HLT_Mu2=[False], w=[1])


def test_a_file_of_several_tables_has_no_place_for_the_columns_of_its_folders():
    Path("d/year=1").mkdir(parents=True)
    hdf5("d/year=1/a", {"x": np.arange(3), "edges": np.arange(4)}, 2)
    with pytest.raises(ValueError, match="a.h5 is no single table.*columns="):
        DSS.open("d")
    assert DSS.open("d", columns=["x", "year"]).load() == DSS(x=[0, 1, 2], year=[1] * 3)
    assert len(DSS.open("d", columns=["x", "edges"])) == 2


def test_a_split_with_no_shuffle_validates_on_the_last_months():
    write(**{f"d/month={month}/a.parquet": [0] for month in range(1, 13)})
    parts = DSS.open("d").split({"train": 0.75, "valid": 0.25}, shuffle=False)
    assert parts["valid", "month"][:].tolist() == [10, 11, 12]


@pytest.mark.heavy
def test_a_filter_on_folders_fetches_no_row_of_other_files(s3):
    for year in range(4):
        frame = pd.DataFrame({"x": np.random.default_rng(year).random(50_000)})
        s3.fs.pipe(f"{s3.bucket}/t/year={year}/a.parquet", content := frame.to_parquet())
    data = DSS.open(f"{s3.bucket}/t", storage_options=s3.options)
    s3.sent = 0
    kept = data.filter(lambda year: year == 3, "year")
    assert s3.sent == 0
    np.testing.assert_array_equal(kept.load()["x"], frame["x"])
    assert s3.sent < len(content)


@pytest.mark.heavy
def test_a_version_of_a_file_in_s3(s3):
    s3.fs.make_bucket_versioned(bucket := s3.bucket.removeprefix("s3://"))
    versions = []
    for value in (1, 2):
        np.save("x.npy", [value])
        content = Path("x.npy").read_bytes()
        versions.append(s3.fs.call_s3("put_object", Bucket=bucket, Key="x.npy", Body=content))
    url = f"{s3.bucket}/x.npy?versionId={versions[0]['VersionId']}"
    assert DSS.open(url, storage_options=s3.options).load() == DSS(x=[1])


def zarr_with_a_group(version=3):
    group = zarr.open_group("g.zarr", mode="w", zarr_format=version)
    group.create_array("a/x", data=np.array([0, 0, 5, 6]), chunks=(2,))  # One chunk is left out.
    return DSS(x=[0, 0, 5, 6])


@pytest.mark.parametrize("base", [".", "g.zarr"])
def test_zipped_zarr(opened, base):
    expected = zarr_with_a_group()
    shutil.make_archive("z.zarr", "zip", "g.zarr" if base == "." else ".", base)
    assert pickle.loads(pickle.dumps(opened("z.zarr.zip:a"))) == expected


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("absent", [404, 403])
@pytest.mark.parametrize("version", [2, 3])
def test_a_group_of_zarr_on_the_web(web, version, absent):
    expected, web.absent = zarr_with_a_group(version), absent
    zarr.consolidate_metadata("g.zarr")
    data = DSS.open(f"{web.url}/g.zarr:a")
    assert data == expected
    shutil.rmtree("g.zarr")
    with pytest.raises(OSError, match="g.zarr"):
        data.load()


def test_a_csv_is_refused_with_a_line_that_converts_it():
    import polars  # noqa: F401  (for the line)

    Path("a.csv").write_text("id\n3\n")
    with pytest.raises(ValueError, match="table of text") as refusal:
        DSS.open("a.csv")
    eval(str(refusal.value).partition("that is ")[2].rstrip("."))
    assert ids("table.parquet") == [3]
