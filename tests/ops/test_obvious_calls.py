"""Ordinary calls that need what a set knows, on each kind of set and after each kind of save."""

import copy

import numpy as np
import pytest
from helpers import KINDS, SAVES, SHARES, each_kind

from skds import DSS, Recipe

h5py = pytest.importorskip("h5py")
pytest.importorskip("pyarrow")


def through(forms):
    return pytest.mark.parametrize("form", forms.values(), ids=forms)


each_form = through(KINDS | SAVES)
# A Parquet file holds one table.
each_form_of_groups = through({n: form for n, form in (KINDS | SAVES).items() if n != "parquet"})


def values(data, *key):
    return np.asarray(data[key][:])


def listed(data, *key):
    return values(data, *key).tolist()


def series(count, first=0):
    return DSS(t=np.arange(first, first + count), y=np.arange(count) % 2)


def totals(data, weight="w"):
    return np.bincount(values(data, "y"), values(data, weight))


def is_even(numbers):
    return numbers % 2 == 0


@each_form_of_groups
@pytest.mark.parametrize("count", [1000, 1001])
def test_a_filter_on_one_group_never_cuts_another(form, count):
    data = form(DSS(sig=dict(pt=np.arange(1000)), bkg=dict(pt=np.arange(count) + 1)))
    with pytest.raises(KeyError, match=r"bkg.*lacks.*over="):
        data.filter(is_even, ("sig", "pt"))
    kept = data.filter(is_even, "pt", over=["sig"])
    assert (kept["sig"].blen, kept["bkg"].blen) == (500, count)


@each_form_of_groups
def test_a_filter_refuses_a_group_that_lacks_its_column(form):
    data = form(DSS(sig=dict(x=np.arange(8), lead=np.arange(8)), bkg=dict(x=np.arange(9))))
    with pytest.raises(KeyError, match=r"bkg.*lacks.*lead"):
        data.filter(is_even, "lead")
    assert data.filter(is_even, "lead", over=["sig"])["bkg"].blen == 9


@each_form_of_groups
def test_equally_long_parts_get_permutations_of_their_own(form):
    mixed = form(series(20).split({"a": 0.5, "b": 0.5}, shuffle=False)).shuffle(0)
    rng = np.random.default_rng(0)
    assert listed(mixed, "a", "t") == rng.permutation(10).tolist()
    assert listed(mixed, "b", "t") == (10 + rng.permutation(10)).tolist()


@each_form_of_groups
@pytest.mark.parametrize("count", [50, 51])
def test_groups_are_split_with_no_word_on_them(form, count):
    data = DSS(sig=series(50), bkg=series(count, 100))
    expected = data.split(SHARES, over=["sig", "bkg"], stratify="y", rng=0)
    assert form(data).split(SHARES, stratify="y", rng=0) == expected
    assert form(data).split(SHARES, rng=0)["sig", "valid"].blen == 10


def test_groups_may_be_written_inside_their_columns():
    data = DSS(
        x=dict(sig=np.ones((10, 3)), bkg=np.ones((30, 3))), y=dict(sig=[1] * 10, bkg=[0] * 30)
    )
    data = data.map(np.asarray)
    assert data.split(SHARES, rng=0) == data.split(SHARES, over=["sig", "bkg"], rng=0)
    short = dict(x=np.ones((10, 3)), y=np.ones(9))
    with pytest.raises(ValueError, match="Row counts differ"):
        DSS(sig=short, bkg=short).split(SHARES, rng=0)


def test_parts_that_share_a_draw_keep_their_order_of_entries():
    parts = DSS(train=dict(x=np.arange(7)), test=dict(x=np.arange(7))).split({"p": 0.5, "q": 0.5})
    assert list(parts.pretty) == ["p/train/x", "p/test/x", "q/train/x", "q/test/x"]


@each_form_of_groups
@pytest.mark.parametrize("count", [6, 7])
def test_balanced_does_not_take_features_for_weights(form, count):
    sig, bkg = (dict(x=np.ones(n), w=np.full(n, w)) for n, w in ((6, 1.0), (count, 3.0)))
    data = form(DSS(sig=sig, bkg=bkg))
    with pytest.raises(ValueError, match="weight="):
        data.balanced("sig", "bkg")
    even = data.balanced("sig", "bkg", weight="w")
    assert even["x"] == data["x"]
    assert values(even, "sig", "w").sum() == pytest.approx(values(even, "bkg", "w").sum())


@each_form_of_groups
def test_balanced_takes_its_totals_from_train(form):
    y = np.concatenate([np.arange(80) % 10 == 0, np.ones(20)]).astype(int)
    even = form(DSS(t=np.arange(100), y=y).split(SHARES, time="t")).balanced(by="y")
    assert totals(even["train"]) == pytest.approx([80, 80])


@each_form
def test_a_misspelt_weight_is_refused(form):
    data = form(DSS(y=np.arange(8) % 2, pt=np.arange(8.0), weight=np.ones(8)))
    with pytest.raises(KeyError, match="weight"):
        data.balanced(by="y", weight="wieght")
    with pytest.raises(KeyError, match="weight"):
        data.reweighted({"pt": [0, 4, 8]}, by="y", weight="wieght", ref=())
    with pytest.raises(KeyError, match="weight"):
        data.cuts({"even": (is_even, "y")}, weight="wieght")


@each_form_of_groups
def test_cuts_do_not_count_ones_where_a_group_names_its_weights_otherwise(form):
    x, w = np.arange(8), np.full(8, 0.5)
    cuts = {"even": (is_even, "x")}
    with pytest.raises(KeyError, match=r"st.*weight"):
        form(DSS(tt=dict(x=x, w=w), st=dict(x=x[1:], weight=w[1:]))).cuts(cuts, weight="w")
    _, flow = form(DSS(tt=dict(x=x, w=w), data=dict(x=x[1:]))).cuts(cuts, weight="w")
    assert flow.to_pandas().values[:, 3].tolist() == [4, 2, 7, 3]


def test_a_misspelt_default_is_refused():
    DSS(weight=np.ones(3), x=np.ones(3)).to_parquet("a.parquet")
    with pytest.raises(KeyError, match="Did you mean 'weight'"):
        DSS.open("a.parquet", defaults={"wieght": 1.0})


@each_kind
def test_rows_outside_the_edges_are_reweighted_too(kind):
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 2
    pt = rng.normal(y, 1)
    flat = kind(DSS(pt=pt, y=y)).reweighted({"pt": [-1, 0, 1, 2]}, by="y", like=0, ref=())
    edges, w = [-np.inf, -1, 0, 1, 2, np.inf], values(flat, "w")
    first, second = (np.histogram(pt[y == c], edges, weights=w[y == c])[0] for c in (0, 1))
    assert second == pytest.approx(first)


@each_form
def test_the_patches_of_a_picture_stay_in_one_part(form):
    data = DSS(img=np.ones((20, 16, 16), "float32"), picture=np.arange(20))
    parts = form(data.patches("img", 8)).split(SHARES, rng=0)
    assert not {*listed(parts, "train", "picture")} & {*listed(parts, "valid", "picture")}
    assert (parts["train"].blen, parts["valid"].blen) == (64, 16)
    assert repr(parts).splitlines()[0].endswith("rows may share a source row")


@each_form_of_groups
def test_the_patches_of_a_picture_stay_in_one_part_across_groups(form):
    cut = DSS(img=np.arange(80.0).reshape(20, 4), picture=np.arange(20)).patches("img", (1,))
    groups = DSS(dark=cut.take(np.s_[::4]), light=cut.take(np.arange(80) % 4 > 0))
    parts = form(groups).split(SHARES, rng=0).fuse("dark", "light")
    assert (parts.leaks("picture"), parts["valid"].blen) == ({}, 16)


@each_kind
def test_patches_lose_no_pixel(kind):
    picture = np.arange(375 * 500).reshape(1, 375, 500)
    assert len(np.unique(values(kind(DSS(i=picture)).patches("i", 128), "i"))) == picture.size


@each_form
def test_windows_that_overlap_are_split_by_series_or_in_time(form):
    t = np.arange(600)
    data = DSS(t=t, x=t, y=t, shop=t // 120)
    cut = form(data.windows(24, series="shop", horizon={"y": 3}, static="shop"))
    with pytest.raises(ValueError, match="would share rows"):
        cut.split(SHARES, rng=0)
    for options in ({"group": "shop", "rng": 0}, {"time": "t"}, {"shuffle": False}):
        parts = cut.split({"train": 0.7, "valid": 0.3}, **options)
        train, valid = ({*values(parts, p, "x").flat, *listed(parts, p, "y")} for p in SHARES)
        assert not train & valid
        assert not parts.leaks()
    with pytest.raises(ValueError, match="would share rows"):
        cut.shuffle(0).split({"train": 0.99, "valid": 0.01}, shuffle=False)


@each_form
def test_leaks_sees_windows_that_share_rows(form):
    cut = form(series(30).windows(5))
    by_hand = DSS(train=cut.take(slice(20)), valid=cut.take(slice(20, None)))
    assert by_hand.leaks()["train", "valid"].tolist() == [0, 1, 2, 3]


@each_form
@pytest.mark.parametrize(
    "verb",
    [
        lambda data: data.split(SHARES, rng=0)["train"],
        lambda data: data.filter(lambda t: t % 7 != 0, "t"),
        lambda data: DSS(a=data, b=series(50, 200)).fuse("a", "b"),
        lambda data: DSS(a=data, b=series(50, 200)).fuse("b", "a").sort("t"),
    ],
)
def test_windows_end_at_seams(form, verb):
    data = verb(series(100))
    t = listed(data, "t")
    expected = [[n, n + 1, n + 2] for n in t if n + 1 in t and n + 2 in t]
    assert listed(form(data).windows(3), "t") == expected


@each_form_of_groups
def test_equally_long_groups_keep_their_own_seams(form):
    gapped = {n: series(7).filter(lambda t, n=n: t != n, "t") for n in (2, 4)}
    cut = form(DSS(a=gapped[2], b=gapped[4])).windows(3)
    assert values(cut, "a", "t")[:, 0].tolist() == [3, 4]
    assert values(cut, "b", "t")[:, 0].tolist() == [0, 1]


@each_form
def test_shuffled_rows_need_their_times_for_windows(form):
    mixed = form(series(50).shuffle(0))
    with pytest.raises(ValueError, match="time="):
        mixed.windows(3)
    assert mixed.windows(3, time="t") == series(50).windows(3)
    assert form(series(50)).shuffle(0).sort("t").windows(3) == series(50).windows(3)
    with pytest.raises(ValueError, match="time="):
        mixed.take(slice(40)).sort("t").windows(3)


def test_a_sort_shows_whether_the_first_rows_of_a_table_were_a_period():
    t, shop = np.divmod(np.arange(60), 2)
    cut = DSS(t=t, shop=shop).take(slice(20)).sort(["shop", "t"]).windows(9, series="shop")
    assert values(cut, "t")[:, 0].tolist() == [0, 1, 0, 1]
    assert DSS(t=-np.arange(9)).take(slice(4)).sort("t").windows(4)["t"][0][0] == -3
    with pytest.raises(ValueError, match="time="):
        DSS(t=np.random.default_rng(0).permutation(60)).take(slice(40)).sort("t").windows(3)


@each_form_of_groups
def test_the_end_of_a_series_is_no_context_for_its_start(form):
    first, second, _ = series(30).folds(3, shuffle=False)
    assert values(form(first).windows(4, context=True), "valid", "t")[0].tolist() == [0, 1, 2, 3]
    assert values(form(second).windows(4, context=True), "valid", "t")[0].tolist() == [7, 8, 9, 10]
    halved = form(first.take(slice(None, None, 2))).windows(4, context=True)
    assert listed(halved, "valid", "t") == [[0, 2, 4, 6], [2, 4, 6, 8]]


def test_context_blames_the_horizon_of_a_column_that_is_static():
    t = np.arange(40)
    parts = DSS(x=t, y=t, shop=t * 0).split({"train": 0.9, "valid": 0.1}, shuffle=False)
    with pytest.raises(ValueError, match=r"horizons.*static="):
        parts.windows(8, horizon={"y": 6, "shop": 0}, context=True)
    cut = parts.windows(8, horizon={"y": 6}, static="shop", context=True)
    assert listed(cut, "valid", "y") == [36, 37, 38, 39]


@each_form
def test_a_bare_gap_is_refused_on_the_dates_of_pandas(form):
    pandas = pytest.importorskip("pandas")
    data = form(DSS.from_pandas(pandas.DataFrame({"t": pandas.date_range("2024", periods=100)})))
    with pytest.raises(TypeError, match="with its unit"):
        data.split(SHARES, time="t", gap=7)
    assert data.split(SHARES, time="t", gap=pandas.Timedelta(days=7))["train"].blen == 73


@each_form
def test_folds_by_ids_that_were_split_by_come_out_equal(form):
    rest = form(DSS(id=np.arange(5000)).split({"rest": 0.85, "test": 0.15}, ids="id")["rest"])
    sizes = [fold["valid"].blen for fold in rest.folds(5, ids="id")]
    assert min(sizes) > 0.85 * max(sizes)


@each_kind
def test_a_seed_in_the_place_of_right_and_strata_of_measurements_are_refused(kind):
    data = kind(DSS(pt=np.random.default_rng(0).normal(size=200)))
    with pytest.raises(TypeError, match="rng="):
        data.split(SHARES, 42)
    with pytest.raises(ValueError, match="digitize"):
        data.split(SHARES, stratify="pt")


@each_form_of_groups
def test_leaks_looks_past_the_origins_of_rows(form):
    x = np.arange(200) % 160
    DSS(x=x).to_parquet("a.parquet")
    parts = form(DSS.open("a.parquet", origin=True).split(SHARES, shuffle=False))
    assert len(parts.leaks()["train", "valid"]) == 40


JOINS = {"fuse": lambda a, b: DSS(a=a, b=b).fuse("a", "b"), "concatenate": DSS.concatenate}
each_join = pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)


@each_form
@each_join
def test_features_are_joined_by_name(form, join):
    people = DSS(age=np.arange(6), pay=np.arange(6) + 100, rent=np.arange(6))
    first = form(people.drop("rent").stack(["age", "pay"]))
    both = join(first, form(people.drop("rent").stack(["pay", "age"])))
    assert listed(both, "x") == 2 * listed(first, "x")
    with pytest.raises(ValueError, match=r"stacked of.*rent"):
        join(first, form(people.drop("pay").stack(["age", "rent"])))


def test_a_side_with_no_names_is_refused_where_the_others_disagree():
    people = DSS(age=np.arange(3), pay=np.arange(3) + 100)
    first, second = people.stack(["age", "pay"]), people.stack(["pay", "age"])
    with pytest.raises(ValueError, match="no names in argument 1"):
        DSS.concatenate(first, dict(first), second)
    assert DSS.concatenate(first, dict(first), first).blen == 9
    with pytest.raises(ValueError, match=r"classes.*no names"):
        DSS.concatenate(fused_pets("cat", "dog"), fused_pets("dog"), dict(fused_pets("cat")))


@each_kind
@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_knows_what_the_set_knew(kind, copied):
    data = kind(DSS(a=series(9), b=series(8)).fuse("a", "b", label="z").split(SHARES, rng=0))
    assert repr(copied(data)).count("classes: a, b") == 2
    assert copied(data).windows(1) == data.windows(1)
    with pytest.raises(ValueError, match="time="):
        copied(data.shuffle(0)).windows(2)


def fused_pets(*names):
    return DSS({name: {"pet": np.array([name] * 3)} for name in names}).fuse(*names, label="y")


def encoded_pets(*names):
    data = DSS(train=dict(pet=np.repeat(names, 3), y=np.repeat(names, 3)))
    return Recipe().encode("y").fit(data)(data)["train"]


@each_form
@each_join
@pytest.mark.parametrize("pets", [fused_pets, encoded_pets])
def test_classes_are_joined_by_name(form, join, pets):
    both = join(form(pets("cat", "dog")), form(pets("dog", "eel")))
    assert listed(both, "y") == [0] * 3 + [1] * 6 + [2] * 3
    assert both.attrs.get("y", ["cat", "dog", "eel"]) == ["cat", "dog", "eel"]


@each_form
@each_join
def test_sets_in_other_units_are_not_joined(form, join):
    first, second = DSS(pt=np.ones(6)), DSS(pt=np.ones(7))
    first.attrs["unit"], second.attrs["unit"] = "GeV", "MeV"
    with pytest.raises(ValueError, match=r"GeV.*MeV"):
        join(form(first), form(second))
    assert join(form(first), form(first)).attrs == {"unit": "GeV"}


@pytest.mark.parametrize("holder", ["/", "pt"])
def test_files_in_other_units_are_not_joined(holder):
    for unit in ("GeV", "MeV"):
        with h5py.File(f"{unit}.h5", "w") as file:
            file["pt"] = np.ones(6)
            file[holder].attrs["units"] = unit
    for join in (
        lambda: DSS.open("*.h5"),
        lambda: DSS.open({"a": "GeV.h5", "b": "MeV.h5"}).fuse("a", "b"),
        lambda: DSS.concatenate(DSS.from_hdf5("GeV.h5"), DSS.from_hdf5("MeV.h5")),
        lambda: DSS.concatenate(*(SAVES["npz"](DSS.open(f"{u}.h5")) for u in ("GeV", "MeV"))),
    ):
        with pytest.raises(ValueError, match=r"GeV.*MeV"):
            join()


def test_the_appender_matches_features_and_refuses_other_units():
    people = DSS(age=np.arange(3), pay=np.arange(3) + 100)
    people.attrs["unit"] = "euro"
    other = people.stack(["age", "pay"])
    other.attrs["unit"] = "yen"
    with DSS.appender("set") as out:
        out.append(people.stack(["age", "pay"]))
        out.append(people.stack(["pay", "age"]))
        with pytest.raises(ValueError, match=r"euro.*yen"):
            out.append(other)
    assert listed(DSS.open("set"), "x") == [[0, 100], [1, 101], [2, 102]] * 2


def test_fuse_does_not_drop_a_column_that_only_some_folders_give(tmp_path):
    (tmp_path / "sig" / "mass=500").mkdir(parents=True)
    DSS(x=np.ones(4)).to_parquet("sig/mass=500/a.parquet")
    DSS(x=np.ones(5)).to_parquet("bkg.parquet")
    data = DSS.open({"sig": "sig", "bkg": "bkg.parquet"})
    with pytest.raises(ValueError, match=r"mass.*bkg.*drop"):
        data.fuse("sig", "bkg")
    assert data.drop("mass").fuse("sig", "bkg").blen == 9


@each_form
def test_classes_are_named_in_balanced_and_reweighted(form):
    pt = np.arange(12.0)
    data = DSS(qcd=dict(pt=pt, era=pt > 3), top=dict(pt=pt[::2], era=pt[::2] > 3))
    data = form(data.fuse("qcd", "top", label="y"))
    assert totals(data.balanced(by="y", target={"top": 0.5}, kref="qcd")) == pytest.approx([12, 6])
    named, coded = (data.reweighted({"pt": [0, 3, 12]}, by="y", like=c, ref=()) for c in ("top", 1))
    assert named == coded
    even = data.balanced(by=["y", "era"])
    cells = 2 * values(even, "y") + values(even, "era")
    assert np.bincount(cells, values(even, "w")) == pytest.approx([18] * 4)


@each_kind
def test_totals_that_leave_a_group_out_are_refused(kind):
    data = kind(DSS(tt=dict(w=np.ones(4)), st=dict(w=np.ones(5)), data=dict(w=np.ones(6))))
    options = {"weight": "w", "target": {"tt": 80.0, "st": 20.0}, "kref": lambda totals: 1}
    with pytest.raises(ValueError, match="Give each a target"):
        data.balanced("tt", "st", "data", **options)
    assert listed(data.balanced("tt", "st", **options), "data", "w") == [1] * 6


@pytest.fixture
def tagging_file():
    """Jets and their tracks as compound arrays, both with a field `pt`."""
    jets = np.zeros(200, [("pt", "f4"), ("eventNumber", "i8"), ("flavour", "i4")])
    jets["pt"], jets["eventNumber"], jets["flavour"] = range(200), np.arange(200) // 2, [0, 5] * 100
    tracks = np.zeros((200, 4), [("pt", "f4"), ("d0", "f4"), ("valid", "?")])
    tracks["d0"] = jets["pt"][:, None]
    with h5py.File("jets.h5", "w") as file:
        file["jets"], file["tracks"] = jets, tracks
    return "jets.h5"


@each_form
def test_the_fields_of_compound_arrays_are_one_table(form, tagging_file):
    data = form(DSS.open(tagging_file))
    for parts in (
        data.split({"train": 0.8, "test": 0.2}, ids="eventNumber"),
        data.filter(is_even, ("jets", "pt")).shuffle(0).split({"train": 0.5, "test": 0.5}, rng=0),
        data.sort("flavour").split({"train": 0.8, "test": 0.2}, stratify="flavour", rng=0),
    ):
        train = parts.balanced(by="flavour")["train"]
        assert listed(train, "jets", "pt") == values(train, "tracks", "d0")[:, 0].tolist()
        assert train["tracks", "valid"].shape == (train.blen, 4)
    with pytest.raises(ValueError, match=r"jets.*tracks.*in full"):
        data.sort("pt")
    header, *lines = repr(data).splitlines()[1:]
    assert header.split()[0] == "entry"
    assert [line.partition("/")[0] for line in lines] == ["jets"] * 3 + ["tracks"] * 3


def test_a_field_named_valid_leaves_the_name_of_the_part_unusable_but_says_so(tagging_file):
    data = DSS.open(tagging_file)
    with pytest.raises(ValueError, match="rename"):
        data.split(SHARES, ids="eventNumber")
    parts = data.rename({"valid": "is_track"}).split(SHARES, ids="eventNumber")
    assert parts["train"].blen + parts["valid"].blen == 200


def test_compound_files_of_two_samples_are_two_tables(tagging_file):
    data = DSS.open({"ttbar": tagging_file, "zprime": tagging_file})
    kept = data.filter(is_even, ("jets", "pt"), over=["ttbar"])
    assert (kept["ttbar"].blen, kept["zprime"].blen) == (100, 200)
    parts = kept.split({"train": 0.8, "test": 0.2}, ids="eventNumber")
    assert not parts.fuse("ttbar", "zprime", label="y").leaks("eventNumber")


def test_a_copy_of_patches_is_made_once(tmp_path):
    data = DSS(img=np.ones((10, 4, 4)), picture=np.arange(10))
    copies = [data.patches("img", 2).cached("copies") for _ in range(2)]
    assert len([path for path in (tmp_path / "copies").iterdir() if path.is_dir()]) == 1
    assert not copies[1].split(SHARES, rng=0).leaks("picture")
