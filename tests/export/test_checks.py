import numpy as np
import pytest
import tensorflow as tf
from helpers import SHARES, each_kind

from skds import DSS, Buckets, ByLength, Proportional, Quotas, Recipe, Stream


def rare_positives():
    rows = np.arange(100)
    data = DSS(x=rows / 100, y=(rows % 10 == 0).astype(int), region=rows % 3)
    return data.split(SHARES, stratify="y", rng=0)


@each_kind
@pytest.mark.parametrize(
    "weigh",
    [
        lambda data: data.balanced(by="y"),
        lambda data: data.reweighted({"x": [0, 0.5, 1]}, by="y"),
        lambda data: data.balanced(by="y").shuffle(rng=0),
    ],
)
def test_weights_are_not_dropped_unasked(kind, weigh):
    data = weigh(kind(rare_positives()))
    with pytest.raises(ValueError, match="Pass w='w', or w=None"):
        data.kfeed("x", "y")
    assert "sample_weight" not in data.kfeed("x", "y", None, stream=False)
    assert "sample_weight" in data.kfeed("x", "y", "w", stream=False)


def test_a_plain_column_of_weights_may_go_unused():
    assert "sample_weight" not in DSS(x=[1.0], y=[0], w=[2.0]).kfeed("x", "y")


@pytest.mark.parametrize(
    ("w", "options"),
    [
        ("w", dict(sampler=Buckets("y"))),
        ("w", dict(sampler=Quotas(["y", "region"], {(0, 0): 16, (1, 0): 16}))),
        ("w", dict(sampler=Proportional("w"))),
        ("w", dict(sampler=Proportional("again"))),
        ("w", dict(class_weight={0: 1, 1: 9})),
        (None, dict(sampler=Proportional("w"), class_weight={0: 1, 1: 9})),
    ],
)
def test_no_imbalance_is_corrected_twice(w, options):
    data = rare_positives().balanced(by="y").balanced(by="y", weight="w", into="again")
    with pytest.raises(ValueError, match=r"twice|do so again"):
        data.kfeed("x", "y", w, **options)
    if "class_weight" not in options:
        with pytest.raises(ValueError, match=r"twice|do so again"):
            data["train"].dataset(32, x="x", y="y", w=w, **options)


def test_groups_that_were_balanced_before_a_fuse_count_as_their_label():
    data = DSS(sig=dict(x=[1.0], w=[1.0]), bkg=dict(x=[0.0, 2.0], w=[1.0, 1.0]))
    data = data.balanced("sig", "bkg", weight="w").fuse("bkg", "sig", label="y")
    with pytest.raises(ValueError, match="already even out {'y'}"):
        data.kfeed("x", "y", "w", sampler=Buckets("y"))


@pytest.mark.heavy
def test_other_corrections_go_together():
    data = rare_positives().balanced(by="y")
    ((_, y),) = data.kfeed("x", "y", sampler=Proportional("w"), batch_size=80, rng=0)["x"]
    assert 25 < y.numpy().sum() < 55
    for sampler in (Buckets("region"), ByLength("region")):
        assert len(data.kfeed("x", "y", "w", sampler=sampler)["x"].element_spec) == 3
    by_region = rare_positives().balanced(by="region")
    assert "sample_weight" in by_region.kfeed("x", "y", "w", class_weight={1: 9})


def part(order=("age", "pay"), pets=("cat", "dog"), unit="GeV"):
    data = DSS(age=[1.0, 2.0], pay=[3.0, 4.0], y=list(pets)).stack(list(order), into="x")
    data = Recipe().encode("y").fit(data, ref=())(data)
    data.attrs["unit"] = unit
    return data


@pytest.mark.parametrize(
    ("change", "fact"),
    [
        (dict(order=("pay", "age")), "features"),
        (dict(pets=("dog", "eel")), "classes"),
        (dict(unit="MeV"), "unit"),
    ],
)
def test_validation_must_mean_what_training_does(change, fact):
    data = DSS(train=part(), valid=part(**change))
    with pytest.raises(ValueError, match=f"has the {fact} .* in training, but .* in validation"):
        data.kfeed("x", "y")
    assert "validation_data" not in data.kfeed("x", "y", valid=None)
    assert "validation_data" in DSS(train=part(), valid=part()).kfeed("x", "y")


@pytest.mark.parametrize(
    "y",
    [
        np.repeat([0, 1], [900, 100]),
        np.repeat([1.0, 0.0], [100, 900])[:, None],
        np.eye(4)[np.repeat([0, 1, 2, 3], 250)],
        np.repeat([0, 1, 0, 1], [300, 50, 300, 350]),
        np.array([0, 0, 0, 1, 1]),
    ],
)
def test_validation_split_refuses_rows_in_class_order(y):
    data = DSS(x=np.ones(len(y)), y=y)
    with pytest.raises(ValueError, match="in the order of {'y'}"):
        data.kfeed("x", "y", validation_split=0.2)
    assert data.shuffle(1).kfeed("x", "y", validation_split=0.2)["validation_split"] == 0.2


@pytest.mark.parametrize(
    "y",
    [
        np.arange(1000.0),
        np.arange(1000) // 50 % 2,
        np.arange(1000) == 400,
        np.zeros(1000),
        np.column_stack([np.arange(1000.0), np.full(1000, 400)]),
        np.zeros((1000, 2, 2)),
    ],
)
def test_validation_split_takes_trends_spells_and_rare_classes(y):
    assert "validation_split" in DSS(x=np.ones(1000), y=y).kfeed("x", "y", validation_split=0.2)


def test_validation_split_shares_no_source_row():
    patches = DSS(x=np.ones((10, 4, 4)), y=np.arange(10) % 2).patches("x", 2).load()
    assert "validation_split" in patches.kfeed("x", "y", validation_split=0.2)
    windows = DSS(x=np.arange(50.0), y=np.arange(50.0)).windows(4, horizon={"y": 1}).load()
    for data in (patches.shuffle(0), windows):
        with pytest.raises(ValueError, match="same source rows"):
            data.kfeed("x", "y", validation_split=0.2)


def test_a_sampler_cannot_keep_the_order():
    with pytest.raises(ValueError, match="Leave out shuffle=False"):
        DSS(y=[0, 1]).loader(2, sampler=Buckets("y"), shuffle=False)


def test_inputs_alone_need_an_order():
    with pytest.raises(TypeError, match="would not line up"):
        DSS(x=[0, 1]).dataset(2, x="x")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        (dict(sample_weight="region"), "w='region'"),
        (dict(sample_weight={"a": "region"}), "w={'a': 'region'}"),
        (dict(weights=["region"]), r"w=\['region'\]"),
        (dict(w="region", sample_weight=np.ones(100)), "name that as w="),
        (dict(seed=0), "rng=0"),
        (dict(validation_data="test"), "valid='test'"),
    ],
)
def test_other_names_for_arguments_are_refused(given, remedy, stream):
    with pytest.raises(TypeError, match=remedy):
        rare_positives().kfeed("x", "y", stream=stream, **given)


def test_an_array_of_weights_goes_with_arrays_alone():
    data, weights = DSS(x=[1.0], y=[0], w=[2.0]), np.ones(1)
    assert data.kfeed("x", "y", sample_weight=weights)["sample_weight"] is weights
    assert data.kfeed("x", "y", "w", sample_weight=None)["sample_weight"] == [2]
    with pytest.raises(TypeError, match="name that as w="):
        data.kfeed("x", "y", sample_weight=weights, rng=0)
    with pytest.raises(TypeError, match="w='w'"):
        Stream([dict(x=1.0, y=0, w=2.0)], 1, passes=1).kfeed("x", "y", sample_weight="w")


def test_kfeed_refuses_a_batch_that_a_transform_left_empty():
    data = DSS(x=np.arange(40.0)[:, None], y=np.zeros(40))
    options = dict(batch_size=8, shuffle=False)
    kept = data.kfeed("x", "y", **options, transform=lambda b, rng: b.take(b["x"][:, 0] % 8 < 1))
    assert [len(y) for _, y in kept["x"]] == [1] * 5
    emptied = data.kfeed("x", "y", **options, transform=lambda b, rng: b.take(b["x"][:, 0] < 20))
    with pytest.raises(Exception, match="transform left a batch with no rows"):
        list(emptied["x"])


def test_kfeed_rounds_floats_to_the_type_of_their_spec():
    data, spec = DSS(x=np.full((8, 3), 0.1), y=np.zeros(8)), tf.TensorSpec([None, None])
    ((x, _),) = data.kfeed("x", "y", process={"x": lambda row: row[:2]}, specs={"x": spec})["x"]
    np.testing.assert_array_equal(x.numpy(), np.full((8, 2), 0.1, "f4"), strict=True)
