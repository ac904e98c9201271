import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import SHARES, each_kind, numbered

from skds import DSS, Ragged, budgets
from skds.columns.lazy import Computed


def analysis():
    rng = np.random.default_rng(0)
    sizes = {"sig": 50, "bkg": 100}
    data = DSS((k, {"pt": rng.normal(size=n), "w": rng.normal(1, 1, n)}) for k, n in sizes.items())
    return data.split(SHARES, over=["sig", "bkg"], rng=0)


def words(text):
    return [line.split() for line in text.splitlines()]


def test_entries_are_grouped_and_say_where_they_are():
    data = analysis().lazy()
    data["sig", "train", "pt"] = analysis().to_disk()["sig", "train", "pt"]
    data["sig", "valid"] = data["sig", "valid"].shuffle()
    assert words(repr(data))[:5] == [
        ["DSSLazy:", "8", "entries,", "2.4", "kB"],
        ["group", "entry", "shape", "dtype", "size", "where"],
        ["sig/train", "pt", "40", "float64", "320", "B", "mapped"],
        ["w", "40", "float64", "320", "B", "RAM"],
        ["sig/valid", "pt", "10", "float64", "80", "B", "lazy"],
    ]


def test_a_mismatch_shows_even_among_thousands_of_keys():
    data = DSS(
        ((f"process{p}", f"feature{f}"), np.zeros(p + 1)) for p in range(50) for f in range(80)
    )
    data["process40", "feature70"] = np.zeros(3)
    assert ["feature70", "3"] in [line[:2] for line in words(repr(data))]
    assert "rows differ from 41" in repr(data)
    assert len(repr(data).splitlines()) < 70
    assert len(data._repr_html_()) < 60_000


def test_showing_reads_no_rows():
    def only_empty(rows):
        assert not len(rows)
        return rows

    data = DSS(note="text", items=[1, 2], jets=Ragged([1], [0, 1])).lazy()
    data["x"] = Computed(only_empty, np.zeros((9, 2)))
    assert "9 x 2" in repr(data)
    assert "ragged" in data._repr_html_()
    assert repr(DSS()) == "DSS: 0 entries"


def test_tags_stay_text():
    data = DSS({("<script>a</script>", "$x_1$ $\\bad"): np.zeros((4, 3))})
    for html in (data._repr_html_(), data.describe()._repr_html_()):
        assert "<script" not in html
        assert "&lt;script&gt;" in html
    labelled = DSS({("$\\bad$", "$\\worse$"): [1.0, 2.0], ("_b", "$\\worse$"): [1.0]})
    histogram = labelled.plot_hist("$\\worse$")
    samples = DSS(x=np.zeros((1, 5)), y=["$\\bad$"]).plot_samples("x", label="y")
    for ax in (histogram, labelled.plot_counts("$\\worse$"), samples.flat[0]):
        ax.figure.canvas.draw()  # fails on a bad formula
    assert len(histogram.get_legend().get_texts()) == 3


def test_tags_complete():
    assert set(analysis()._ipython_key_completions_()) == {"sig", "bkg", "pt", "w", *SHARES}


@each_kind
def test_describe_agrees_with_numpy_across_chunks(kind, monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 200)
    rng = np.random.default_rng(0)
    x, w = 1e9 + rng.normal(size=100), rng.normal(1, 1, 102)
    data = kind(DSS(x=np.append(x, [np.nan, -np.inf]), w=w, name=["a"] * 102))
    frame = data.describe("w").to_pandas()
    expected = dict(rows=102, min=x.min(), max=x.max(), mean=x.mean(), std=x.std(), nan=1, inf=1)
    assert frame.loc["x"].dropna().to_dict() == pytest.approx(expected)
    weights = [w.sum(), w.sum() ** 2 / (w @ w), (w < 0).mean()]
    assert frame.loc["w", ["sum", "effective", "negative"]].tolist() == pytest.approx(weights)
    assert frame.loc["name", "rows"] == 102


@each_kind
def test_histograms_and_their_ratio(kind):
    data, edges = analysis(), np.linspace(-2, 2, 4)
    _, given = plt.subplots()
    ax = kind(data).plot_hist("pt", weight="w", bins=edges, density=False, ax=given)
    train, valid = (
        np.histogram(data["sig", part, "pt"], edges, weights=data["sig", part, "w"])[0]
        for part in SHARES
    )
    squares = np.histogram(
        data["sig", "train", "pt"], edges, weights=data["sig", "train", "w"] ** 2
    )
    assert ax is given
    np.testing.assert_allclose(ax.patches[0].get_data().values, train)
    np.testing.assert_allclose(ax.patches[1].get_data().values, train + squares[0] ** 0.5)
    ratio = ax.figure.axes[1].lines[0].get_ydata().astype(float)
    np.testing.assert_allclose(ratio, train / valid)


def test_histograms_by_class_of_a_matrix_column():
    ax = numbered(30).plot_hist("x", column=1, by="y")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "y = 0",
        "y = 1",
        "y = 2",
        "statistical error",
    ]
    with pytest.raises(ValueError, match="column="):
        numbered(30).plot_hist("x")


@pytest.mark.parametrize("weight", [None, "w"])
def test_counts(weight):
    assert [bar.get_width() for bar in analysis().plot_counts(weight).patches] == [40, 80, 10, 20]


def test_samples_carry_their_own_labels():
    data = DSS(
        image=np.arange(9, dtype="uint8")[:, None, None] * np.ones((8, 8), "uint8"), y=range(9)
    )
    for ax in data.plot_samples("image", 4, label="y").flat:
        assert ax.get_title() == str(ax.images[0].get_array()[0, 0])


@each_kind
def test_leaks(kind):
    data = DSS(train=numbered(6), valid=numbered(4, first=5), test=numbered(2, first=20))
    assert {pair: rows.tolist() for pair, rows in kind(data).leaks().items()} == {
        ("train", "valid"): [0]
    }
    assert len(kind(data).leaks("y")) == 3


def test_the_ratio_of_two_groups_or_classes():
    data = DSS(sig=dict(pt=[0.5, 1.5, 1.5, 1.5]), bkg=dict(pt=[0.5, 1.5]))
    for ax in (
        data.plot_hist("pt", bins=[0, 1, 2], ratio=("sig", "bkg")),
        data.fuse("bkg", "sig", label="y").plot_hist("pt", by="y", bins=[0, 1, 2], ratio=(1, 0)),
    ):
        assert ax.figure.axes[1].lines[0].get_ydata().tolist() == [0.5, 1.5]
    with pytest.raises(KeyError, match="ratio=None"):
        data.plot_hist("pt", ratio=("sig", "top"))


def test_whole_numbers_get_whole_bins():
    stairs = DSS(n=np.arange(300) % 5).plot_hist("n", density=False).patches[0].get_data()
    assert (stairs.edges.tolist(), set(stairs.values)) == ([-0.5, 0.5, 1.5, 2.5, 3.5, 4.5], {60})


def test_outliers_go_into_the_end_bins_and_are_counted():
    values = np.r_[np.random.default_rng(0).normal(size=1000), 1e9, 1e9, -999]
    ax = DSS(x=values).plot_hist("x", density=False)
    heights = ax.patches[0].get_data().values
    assert (heights.sum(), (heights > 0).sum() > 20) == (1003, True)
    assert ("1 lower" in ax.get_title("left"), "2 higher" in ax.get_title("right")) == (True, True)


def test_features_are_known_by_name_once_stacked():
    data = DSS(pt=[1.0, 3.0, 5.0, 7.0], eta=[0.0, 0.5, 1.0, np.nan], y=[0, 0, 1, 1]).stack(
        ["pt", "eta"]
    )
    assert (data.describe()["x", "pt"]["mean"], data.describe()["eta"]["nan"]) == (4, 1)
    assert "x[eta]" in data.describe().to_pandas().index
    for ax in (
        data.plot_hist("eta"),
        data.plot_hist("x", column="eta"),
        data.plot_hist("x", column=1),
    ):
        assert (ax.get_xlabel(), ax.patches[0].get_data().edges[-1]) == ("eta", 1)
    assert [ax.get_xlabel() for ax in data.plot_features(by="y").flat] == ["pt", "eta"]


def test_an_assigned_matrix_does_not_keep_the_old_names():
    data = DSS(pt=[1.0, 3.0], eta=[0.0, 0.5]).stack(["pt", "eta"])
    swapped = data.copy()
    swapped["x"] = data["x"][:, ::-1]
    assert list(swapped.describe().to_pandas().index) == ["x"]
    assert list(data.describe().to_pandas().index) == ["x", "x[pt]", "x[eta]"]


def test_backgrounds_are_stacked_and_the_chosen_group_is_divided_by_them():
    data = DSS(
        a=dict(v=[0, 1], w=[1.0, 2.0]), b=dict(v=[0, 1], w=[3.0, 2.0]), real=dict(v=[0, 0, 1])
    )
    ax = data.plot_hist("v", weight="w", stacked=["a", "b"], ratio="real")
    assert [patch.get_data().values.tolist() for patch in ax.patches[:2]] == [[1, 2], [4, 4]]
    assert ax.figure.axes[1].lines[0].get_ydata().tolist() == [0.5, 0.25]
