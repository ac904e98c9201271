import numpy as np
import pytest
from helpers import KINDS, SHARES, assert_aligned, each_kind, flat, numbered, run_python
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection

from skds import DSS


def test_ten_rows_are_always_eight_and_two():
    assert {numbered(10).split(SHARES, rng=seed)["valid"].blen for seed in range(50)} == {2}


def test_seeds_keep_their_splits():
    data = numbered(20) | {"g": np.arange(20) // 2}
    rules = [{}, {"stratify": "y"}, {"group": "g"}, {"group": "g", "stratify": "y"}, {"ids": "row"}]
    assert [data.split(SHARES, rng=0, **rule)["valid", "row"].tolist() for rule in rules] == [
        [1, 5, 14, 15],
        [0, 2, 10, 11],
        [4, 5, 14, 15],
        [12, 13, 14, 15],
        [2, 8],
    ]


@given(
    st.integers(40, 120),
    st.lists(st.integers(2, 5), min_size=2, max_size=4),
    st.sampled_from([{}, {"stratify": "y"}, {"group": "g"}, {"group": "g", "stratify": "y"}]),
    st.integers(0, 99),
)
def test_parts_are_disjoint_complete_and_alike_for_every_kind(count, weights, rule, seed):
    shares = {f"part{i}": weight / sum(weights) for i, weight in enumerate(weights)}
    source = numbered(count) | {"g": np.random.default_rng(seed).integers(count // 3, size=count)}
    first, *others = (kind(source).split(shares, rng=seed, **rule) for kind in KINDS.values())
    assert all(other == first for other in others)
    parts = [first[name] for name in shares]
    assert sorted(flat(part["row"] for part in parts)) == list(range(count))
    for part, share in zip(parts, shares.values(), strict=True):
        assert_aligned(part)
        assert (np.diff(part["row"]) > 0).all()
        if "group" not in rule:
            assert abs(part.blen - share * count) < 1
        if rule == {"stratify": "y"}:
            quotas = np.bincount(source["y"]) * part.blen / count
            assert (abs(np.bincount(part["y"], minlength=3) - quotas) < 1).all()
    if "group" in rule:
        assert sum(len(set(part["g"])) for part in parts) == len(set(source["g"]))


def test_stratified_counts_match_scikit_learn():
    y = np.repeat([0, 1, 2], [700, 250, 50])
    _, theirs = model_selection.train_test_split(y, test_size=0.2, stratify=y, random_state=0)
    ours = DSS(y=y).split(SHARES, stratify="y", rng=0)["valid", "y"]
    assert np.bincount(ours).tolist() == np.bincount(theirs).tolist()


def test_chronological_folds_match_scikit_learn():
    theirs = [valid.tolist() for _, valid in model_selection.KFold(3).split(np.arange(11))]
    assert [f["valid", "row"].tolist() for f in numbered(11).folds(3, shuffle=False)] == theirs


def test_stratified_groups_are_as_even_as_scikit_learns():
    rng = np.random.default_rng(0)
    patient = rng.integers(150, size=3000)
    y = (rng.uniform(size=150) < 0.2)[patient]
    splitter = model_selection.StratifiedGroupKFold(5, shuffle=True, random_state=0)
    theirs = [y[valid] for _, valid in splitter.split(y, y, patient)]
    folds = DSS(y=y, patient=patient).folds(5, stratify="y", group="patient", rng=0)
    ours = [fold["valid", "y"] for fold in folds]
    assert np.ptp([y.sum() for y in ours]) <= np.ptp([y.sum() for y in theirs]) + 2
    assert np.ptp([len(y) for y in ours]) <= 10


def test_a_group_does_not_straddle_across_over():
    data = DSS(a=dict(g=np.arange(40) // 2), b=dict(g=np.arange(60) // 3))
    split = data.split(SHARES, over=["a", "b"], group="g", rng=0)
    assert split.fuse("a", "b").leaks("g") == {}


def test_ids_move_nobody():
    def valid(ids):
        return set(DSS(id=ids).split(SHARES, ids="id")["valid", "id"].tolist())

    before = valid(np.arange(1000))
    assert 160 < len(before) < 240
    assert {i for i in valid(np.arange(2000)[::-1].astype(">u4")) if i < 1000} == before


@pytest.mark.heavy
def test_text_ids_are_the_same_in_every_process():
    code = """
        import skds
        data = skds.DSS(id=[f"p{i}" for i in range(12)])
        print(*data.split({"a": 0.5, "b": 0.5}, ids="id")["b", "id"])
    """
    assert {run_python(code, PYTHONHASHSEED=seed) for seed in "12"} == {"p4 p5 p7 p10 p11"}


@each_kind
def test_the_index_of_folds_gives_each_rows_source_position(kind):
    data = kind(DSS(a=numbered(11), b=numbered(9, first=11)))
    folds = data.folds(3, over=["a", "b"], index="source", rng=0)
    valid = [fold.fuse("b", "a")["valid"].load() for fold in folds]
    rows = DSS.concatenate(*valid)
    assert rows["source"].tolist() == rows["row"].tolist()
    assert sorted(rows["source"]) == list(range(20))


def test_an_array_in_place_of_a_name_is_explained():
    with pytest.raises(TypeError, match="pass its name"):
        numbered(10).split(SHARES, stratify=np.zeros(10))


def test_shuffle_over_keeps_groups_apart():
    data = DSS(a=numbered(9), b=numbered(5, first=20), note=[1]).shuffle(0, over=["a", "b"])
    assert sorted(data["b", "row"]) == list(range(20, 25)) != data["b", "row"].tolist()
    assert_aligned(data["a"])
    assert data["note"] == [1]


@pytest.mark.parametrize(
    ("shares", "options", "message"),
    [
        ({"a": 0.8, "b": 0.1}, {}, "sum to 0.9"),
        ({"a": 0.99, "b": 0.01}, {}, "'b'.*would be empty"),
        ({"x": 0.5, "b": 0.5}, {}, "already a tag"),
        (dict.fromkeys("abcd", 0.25), {"group": "y"}, "3 groups cannot fill 4"),
        (SHARES, {"ids": "row", "stratify": "y"}, "id alone"),
    ],
)
def test_impossible_requests_say_why(shares, options, message):
    with pytest.raises(ValueError, match=message):
        numbered(10).split(shares, **options)


def test_a_second_split_by_the_same_ids_is_salted():
    rest = DSS(id=np.arange(20_000)).split({"rest": 0.85, "test": 0.15}, ids="id")["rest"]
    again = rest.split(SHARES, ids="id")
    assert again["valid"].blen / rest.blen == pytest.approx(0.2, abs=0.01)
    sizes = [fold["valid"].blen for fold in again["train"].folds(5, ids="id")]
    assert sizes == pytest.approx([again["train"].blen / 5] * 5, rel=0.06)
    with pytest.raises(ValueError, match="beyond chance.*salt="):
        DSS(id=rest["id"]).split(SHARES, ids="id")
    shares = [rest.split(SHARES, ids="id", salt=salt)["valid"] for salt in (1, "other")]
    assert [valid.blen / rest.blen for valid in shares] == pytest.approx([0.2, 0.2], abs=0.01)
    assert np.isin(shares[0]["id"], shares[1]["id"]).mean() == pytest.approx(0.2, abs=0.03)


def test_an_id_with_many_rows_is_no_cause_for_a_warning():
    parts = DSS(id=np.r_[np.arange(100), np.zeros(5000, int)]).split(SHARES, ids="id")
    assert max(parts["train"].blen, parts["valid"].blen) > 5000


def test_classes_with_few_groups_fill_every_fold_in_order():
    group = np.repeat(np.arange(10), 4)
    folds = DSS(g=group, y=group % 5).folds(5, group="g", stratify="y", shuffle=False)
    assert [fold["valid"].blen for fold in folds] == [8] * 5


def test_a_small_group_is_empty_in_some_folds_by_id():
    data = DSS(big=dict(id=np.arange(50)), small=dict(id=[0, 1, 2]), none=dict(id=[]))
    folds = list(data.folds(5, ids="id", modulo=True, over=["big", "small", "none"]))
    assert [fold["small", "valid"].blen for fold in folds] == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("option", ["ids", "group"])
def test_several_columns_are_one_id(option):
    row = np.arange(3000)
    data = DSS(run=row % 20, event=row % 31).split(SHARES, rng=0, **{option: ["run", "event"]})
    assert not data.leaks("run", "event")
    assert data.leaks("run")
    assert data.leaks("event")


def test_several_columns_are_one_class():
    row = np.arange(300)
    valid = DSS(a=row % 2, b=row % 3).split(SHARES, stratify=["a", "b"])["valid"]
    assert np.bincount(valid["a"] * 3 + valid["b"]).tolist() == [10] * 6
