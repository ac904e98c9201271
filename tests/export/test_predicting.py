"""`predict`, `roc` and `profile`, against the models and libraries themselves."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARES, each_kind, numbered, run_python
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from writers import parquet, table

from skds import DSS, ByLength, DSSDisk, DSSLazy, Ragged, Recipe, SkdsWarning, budgets, profile
from skds.schema import schema_of


def first(x):
    return x[:, 0]


@each_kind
def test_each_output_stands_beside_its_row_in_every_group(kind, monkeypatch):
    monkeypatch.setattr(budgets, "PASS_BYTES", 200)
    data = DSS(a=numbered(90), b=numbered(90, 90)).split(SHARES, over=["a", "b"], rng=0)
    data = kind(data | dict(none=numbered(0), other=dict(z=[1])))
    scored = data.predict(first, "x", batch_size=7)
    assert type(scored) is type(data)
    assert scored["score"] == data["row"]
    several = data.predict(
        lambda x: {"sum": x[0][:, 0] + x[1], "n": [x[1], -x[1]]}, ["x", "row"], into="o"
    )
    assert several["o", "sum"] == data["row"].map(lambda row: 2 * row[:])
    assert several["o", "n", 0] == data["row"]


def test_a_shuffled_fused_file_and_rows_batched_by_length_come_back_in_order():
    lengths = np.random.default_rng(0).integers(1, 50, 300)
    columns = table(300) | dict(ids=Ragged.from_rows([np.ones(n) for n in lengths]))
    data = DSS.open({g: parquet(g, columns, 20) for g in "ab"}).fuse("a", "b").shuffle(0)
    widths = []

    def count(x):
        widths.append(x[0].shape[1])
        return x[1].sum(axis=1)

    options = dict(batch_size=10, sampler=ByLength("ids"), pad={"ids": True})
    scored = (
        data.predict(count, ["ids", "ids_mask"], **options).predict(first, "x", into="r").load()
    )
    assert (scored["score"] == lengths[scored["row"]]).all()
    assert (scored["r"] == scored["row"]).all()
    assert np.mean(widths) < 30


def test_one_column_gives_a_flat_entry():
    scored = numbered(5).predict(lambda x: {"one": x[:, :1], "two": x, "deep": x[:, :1, None]}, "x")
    assert [scored["score", n].shape for n in ("one", "two", "deep")] == [(5,), (5, 2), (5, 1, 1)]


@pytest.mark.parametrize("batch_size", [1, 3, 40])
def test_an_output_is_cut_by_the_input_that_it_follows(batch_size):
    rng = np.random.default_rng(batch_size)
    a, b = (Ragged.from_rows([rng.random(n) for n in rng.integers(1, 5, 40)]) for _ in "ab")
    data, options = DSS(a=a, b=b, c=2 * b), dict(batch_size=batch_size)

    def model(x):
        return {"a": -x[0], "b": x[1] + x[2], "classes": np.ones((len(x[0]), 4))}

    for width in (True, 4):
        scored = data.predict(model, ["a", "b", "c"], pad=dict.fromkeys("abc", width), **options)
        assert scored["score"] == DSS(a=-a, b=3 * b, classes=np.ones((40, 4)))
    for model in (lambda x: x[0] + x[1], np.hstack, lambda x: x[0][:, None]):
        with pytest.raises(ValueError, match=r"padding cannot be cut.*pad\(\) the set first"):
            data.predict(model, ["a", "b"], pad={"a": 4, "b": 4}, **options)
    assert data.pad("a", 4).pad("b", 4).predict(np.hstack, ["a", "b"])["score"].shape == (40, 8)


@each_kind
def test_columns_take_the_names_of_classes(kind):
    data = DSS(x=np.eye(3), y=["eel", "cat", "dog"], z=["no", "yes", "no"], n=[0, 1, 2])
    data = kind(Recipe().encode(["y", "z"]).fit(data, ref=())(data))
    scored = data.predict(np.sqrt, "x", classes="y")
    assert "score[dog]" in str(scored.describe())
    assert data.predict(first, "x", classes="z")["score"].shape == (3,)
    twice = data.predict(lambda x: {"a": x, "b": x}, "x", classes={"b": "y"})
    assert [schema_of(twice).meaning(frozenset({"score", n})).features for n in "ab"] == [
        (),
        ("cat", "dog", "eel"),
    ]
    for model, label, message in [
        (np.sqrt, "z", "a column for each of no, yes"),
        (np.sqrt, "n", "no one list of class names"),
        (lambda x: [x, x], "y", "classes={output: label}"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.predict(model, "x", classes=label)


@each_kind
def test_a_model_that_names_its_classes_is_matched_by_name(kind):
    rng, names = np.random.default_rng(0), ["sale", "fraud", "refund"]
    groups = {name: dict(x=rng.normal(np.eye(3)[i], 1, (30, 3))) for i, name in enumerate(names)}
    data = DSS(groups).fuse(*names, label="y")
    x, text = data["x"], np.repeat(names, 30)
    model = LogisticRegression().fit(x, text)  # Its columns are sorted.
    right = model.predict_proba(x)[:, [2, 0, 1]]

    def framed(x):
        return pd.DataFrame(model.predict_proba(x), columns=model.classes_)

    by_code = LogisticRegression().fit(x, data["y"])
    for func in (model.predict_proba, framed, by_code.predict_proba):
        scores = kind(data).predict(func, "x", classes="y")["score"][:]
        np.testing.assert_allclose(scores, right, atol=1e-6)
    for func in (model.predict_proba, model.decision_function):
        scored = kind(data).predict(func, "x")
        np.testing.assert_allclose(scored["score"][:], func(x))
        auc = scored.roc("score", "y", positive="sale").auc
        assert auc == pytest.approx(metrics.roc_auc_score(text == "sale", right[:, 0]))


def test_class_weight_as_scikit_learn_takes_it_is_refused():
    with pytest.raises(TypeError, match=r"got 'balanced'.*balanced\(by="):
        DSS(x=[1.0, 2.0], y=[0, 1]).kfeed("x", "y", class_weight="balanced")


def test_a_group_of_inputs_is_a_dict():
    data = DSS(features=dict(a=[1, 2], b=[3, 4]), y=[0, 1])
    assert data.predict(lambda x: x["a"] * x["b"], "features")["score"].tolist() == [3, 8]
    parts = DSS(train=dict(x=[1]), test=dict(x=[2, 3]))
    assert parts.predict(np.negative, ("test", "x"))["score"] == DSS(test=[-2, -3])


def test_out_of_fold_scores_stay_lazy():
    folds = numbered(30).lazy().folds(3, test=True, rng=0)
    scored = DSSLazy.concatenate(*(fold["test"].predict(first, "x") for fold in folds))
    assert not isinstance(scored["x"], np.ndarray)
    assert scored.sort("row")["score"][:].tolist() == list(range(30))


def test_a_failure_or_an_interrupt_leaves_nothing_behind(monkeypatch):
    monkeypatch.setattr(DSSDisk, "scratch_dir", "scratch")
    monkeypatch.setattr(budgets, "PASS_BYTES", 20)
    data = DSS(a=numbered(50), b=numbered(50, 50)).lazy()

    def interrupted(x):
        if x[0, 0] > 80:
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt) as kept:
        data.predict(interrupted, "x", batch_size=5)
    with pytest.raises(ValueError, match="gave 49 rows as {'score'} for a batch of 50"):
        data.predict(lambda x: x[1:], "x")
    for call, message in [(dict(shuffle=True), "leave shuffle= out"), (dict(into="y"), "exists")]:
        with pytest.raises((TypeError, ValueError), match=message):
            data.predict(first, "x", **call)
    assert kept.traceback
    assert not list(Path("scratch").iterdir())


@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_keras_models_on_every_back_end(backend):
    pytest.importorskip(backend)
    blocked = "" if backend == "tensorflow" else "import sys; sys.modules['tensorflow'] = None\n"
    program = Path(__file__).with_name("keras_predictions.py").read_text("utf-8")
    assert run_python(blocked + program, KERAS_BACKEND=backend) == ""


@pytest.mark.parametrize("seed", range(5))
def test_roc_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, w = rng.integers(2, size=200), rng.integers(4, size=200) / 2
    score = (y + rng.normal(size=200)).round(seed % 3)
    curve = DSS(s=score[:, None], y=y, w=w).lazy().roc("s", "y", weight="w")
    expected = metrics.roc_curve(y, score, sample_weight=w, drop_intermediate=False)
    np.testing.assert_allclose([curve.fpr, curve.tpr, curve.thresholds], expected)
    assert curve.auc == pytest.approx(metrics.roc_auc_score(y, score, sample_weight=w))

    w = w - 0.25  # With negative weights, the area is still the weighted share of ordered pairs.
    pairs = np.outer(w * y, w * (1 - y))
    wins = (np.sign(np.subtract.outer(score, score)) + 1) / 2
    assert DSS(s=score, y=y, w=w).roc("s", "y", "w").auc == pytest.approx(
        (pairs * wins).sum() / pairs.sum()
    )


def test_roc_draws_the_names_of_the_classes():
    data = DSS(qcd=dict(s=[0.1, 0.6]), top=dict(s=[0.5, 0.9])).fuse("qcd", "top", label="y")
    ax = data.roc("s", "y").plot(log=True)
    assert ("qcd" in ax.get_xlabel(), "top" in ax.get_ylabel(), ax.get_xscale()) == (
        True,
        True,
        "log",
    )
    assert data.roc("s", "y")._repr_png_().startswith(b"\x89PNG")
    text = DSS(s=[0.0, 1.0], y=["no", "yes"])
    assert "yes against no" in repr(Recipe().encode("y").fit(text, ref=())(text).roc("s", "y"))
    for columns, message in [
        ({"y": [0, 1, 2, 2]}, "two classes"),
        ({"s": [np.nan] * 4}, "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            (data | columns).roc("s", "y")


def slowly(value, *_):
    time.sleep(0.03)
    return value


@pytest.mark.parametrize(
    ("stage", "advice"), [("read", "cached"), ("process", "threads="), ("model", "keeps up")]
)
def test_profile_names_the_stage_that_was_made_slow(stage, advice):
    data = numbered(40).lazy()
    data = data.define("z", slowly, "x") if stage == "read" else data
    loader = data.loader(8, rng=0, transform=slowly if stage == "process" else None)
    next(iter(loader))
    state = loader.state_dict()
    found = profile(loader, slowly if stage == "model" else len, steps=4)
    assert (found.slowest, loader.state_dict()) == (stage, state)
    assert advice in str(found)


def test_profile_names_another_order_and_larger_chunks():
    with pytest.warns(SkdsWarning, match="single rows"):
        loader = DSS.open(parquet("a", table(2000), 10)).loader(500, shuffle=True)
    text = " ".join(str(profile(loader)).split())
    assert 'shuffle="lanes"' in text
    assert "larger chunks" in text
