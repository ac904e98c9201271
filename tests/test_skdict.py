import copy
import pickle

import numpy as np
import pytest
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st

from skds import DSS, GetNextSlice, SKDict

keys = st.frozensets(st.sampled_from(["a", "b", "c", 1, "1"]), min_size=1, max_size=3)


@pytest.fixture
def d():
    return SKDict(sig=dict(x=1, w=2), bkg=dict(x=3, w=4))


@given(st.lists(st.tuples(st.sampled_from(["set", "pop", "del", "default"]), keys), max_size=25))
def test_agrees_with_a_plain_model(steps):
    d, model = SKDict(), {}
    for value, (action, key) in enumerate(steps):
        matches = [key] if key in model else [k for k in model if key <= k]
        assert (key in d) == bool(matches)
        if matches:
            expected = model[key] if key in model else {k - key: model[k] for k in matches}
            assert d[key] == d.get(key) == expected
        if action == "set" or (action == "default" and not matches):
            model[key] = value
        if action == "set":
            d[tuple(key)] = value
        elif action == "default":
            assert d.setdefault(key, value) == (expected if matches else value)
        elif not matches:
            assert d.pop(key, "none") == "none"
            with pytest.raises(KeyError):
                del d[key]
        else:
            if action == "pop":
                assert d.pop(key) == expected
            else:
                del d[key]
            model = {k: v for k, v in model.items() if k not in matches}
        assert list(d.items()) == list(model.items())
        assert len(d.pretty) == len(d)


def test_a_miss_names_the_tags_and_close_spellings(d):
    with pytest.raises(KeyError, match="Did you mean 'sig'.*'bkg'"):
        d["sgi"]


def test_a_group_shares_values_but_not_membership():
    d = SKDict(a=dict(x=[1]))
    group = d["a"]
    group["y"] = 2
    assert group["x"] is d["a", "x"]
    assert "y" not in d
    assert d[()] == d


def test_assigning_a_dict_merges(d):
    d["sig"] = {"y": 5, "x": 0}
    assert d["sig"] == {"x": 0, "w": 2, "y": 5}


@pytest.mark.parametrize("cls", [SKDict, DSS])
def test_dict_operations_keep_the_class(cls):
    d = cls(a=dict(x=np.arange(3)))
    results = [d.copy(), d | {}, {} | d, copy.deepcopy(d), pickle.loads(pickle.dumps(d)), d[()]]
    assert all(type(result) is cls and result == d for result in results)
    assert copy.deepcopy(d)["a", "x"] is not d["a", "x"]
    assert cls.fromkeys([("a", "b")], 0) == {("b", "a"): 0}
    assert type(cls.fromkeys("a")) is cls


@pytest.mark.parametrize("cls", [SKDict, DSS])
def test_equality_is_a_bool_for_arrays(cls):
    d = cls(x=np.array([1.0, np.nan]))
    assert (d == cls(x=np.array([1.0, np.nan]))) is True
    assert (d == cls(x=np.array([1.0, 2.0]))) is False
    assert (d != cls(x=np.zeros(3))) is True


def test_items_and_dekey_look_up_in_the_whole_dictionary(d):
    assert d.dekey("sig") == [{"sig": 1, "bkg": 3}, {"sig": 2, "bkg": 4}]
    assert [key for key, _ in d.items("sig")] == [{"x"}, {"w"}]


def test_map_flattens_and_reports_progress(d, capsys):
    assert d.map(lambda v: {"twice": 2 * v})["twice", "bkg", "w"] == 8
    assert d.map(len, ["sig"], prog=reversed) == {"sig": 2}
    d.map(str, prog="Working")
    assert "Working" in capsys.readouterr().err


def test_gaps_and_differing_groups_are_named(d):
    with pytest.raises(ValueError, match="'b'.*missing from argument 0"):
        SKDict.concatenate(dict(a=[1]), dict(a=[1], b=[2]))
    assert d.mkeys([("sig", "x"), ("bkg", "x")]) == ((),)
    d["sig", "extra"] = 0
    with pytest.raises(ValueError, match="'extra'"):
        d.mkeys(["sig", "bkg"])


def test_rename_refuses_to_merge_entries(d):
    with pytest.raises(ValueError, match="both become"):
        d.rename({"sig": "bkg"})


@pytest.mark.heavy
def test_order_does_not_depend_on_the_hash_seed():
    code = """
        import skds, sys
        d = skds.DSS(sig=dict(x=[1, 2], w=[1, 2]), bkg=dict(x=[3, 4], w=[5, 6]))
        d = d.split({"p": 0.5, "q": 0.5}, over=["sig", "bkg"], rng=0).fuse("bkg", "sig", label="y")
        print(d.pretty, d, "tensorflow" in sys.modules)
    """
    (output,) = {run_python(code, PYTHONHASHSEED=seed) for seed in "123"}
    assert output.endswith("False")


def test_get_next_slice():
    def batches(**options):
        return [b.tolist() for b in GetNextSlice(lambda: np.arange(4)).iter(3, times=2, **options)]

    assert batches() == [[0, 1, 2], [3, 0, 1], [2, 3]]
    assert batches(fill=False) == [[0, 1, 2], [3], [0, 1, 2], [3]]
    assert len(list(GetNextSlice(lambda: np.arange(4)).iter(2, times=2))) == 4
    with pytest.raises(ValueError, match="empty"):
        next(GetNextSlice(lambda: np.arange(0)).iter(2))
