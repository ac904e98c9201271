from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import each_kind, numbered, run_python

from skds import DSS, Ragged, profile

torch = pytest.importorskip("torch")


@each_kind
def test_tensors_are_the_callers_and_follow_the_loader(kind):
    loader = kind(numbered(10)).loader(4, rng=0)
    kept = list(loader.torch("cpu", x="x", y="y"))
    for x, _ in loader.torch(x="x", y="y"):
        x.zero_()
    expected = numbered(10).loader(4, rng=0)
    assert [DSS(x=x.numpy(), y=y.numpy()) for x, y in kept] == [b.drop("row") for b in expected]
    assert (loader.epoch, len(loader.torch())) == (2, 3)


def test_floats_are_cast_and_other_values_stay_lists():
    data = DSS(x=np.ones(2, ">f8"), n=[1, 2], name=["a", "b"], jets=Ragged([1.0], [0, 1, 1]))
    (batch,) = data.loader(2, shuffle=False).torch("meta")
    assert (batch["x"].dtype, batch["n"].dtype) == (torch.float32, torch.int64)
    assert batch["x"].is_meta
    assert batch["name"] == ["a", "b"]
    assert [len(row) for row in batch["jets"]] == [1, 0]
    (batch,) = data.loader(2).torch(cast_floats=False)
    assert batch["x"].tolist() == [1, 1]
    assert batch["x"].dtype == torch.float64


class Difference(torch.nn.Module):
    def forward(self, a, b):
        return {"d": (a - b).bfloat16()}


def test_predict_and_profile_run_a_module_in_evaluation_mode():
    x = np.random.default_rng(0).random((50, 3))
    layers = [torch.nn.BatchNorm1d(3), torch.nn.Dropout(0.5), torch.nn.Linear(3, 1).eval()]
    module = torch.nn.Sequential(*layers)
    scores = DSS(x=x).lazy().predict(module, "x", batch_size=7)["score"][:]
    assert profile(DSS(x=x, y=x).loader(8), module, steps=2).stages["model"] > 0
    assert [layer.training for layer in layers] == [True, True, False]
    assert not layers[0].running_mean.any()
    expected = module.eval()(torch.tensor(x).float()).detach()[:, 0]
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    assert DSS(x=x).predict(module.double(), "x")["score"].dtype == np.float64


@pytest.mark.parametrize("x", [["p", "q"], {"b": "q", "a": "p"}])
def test_several_inputs_are_a_modules_arguments(x):
    assert DSS(p=[5.0, 7], q=[1.0, 2]).predict(Difference(), x)["score", "d"].tolist() == [4, 5]


def test_a_modules_output_for_each_place_is_ragged():
    table, ids = torch.nn.Embedding(4, 2), Ragged.from_rows([[1, 2, 3], [2], [3, 1]])
    tags = DSS(ids=ids).predict(table, "ids", pad={"ids": True}, batch_size=2)["score"]
    assert tags.lengths.tolist() == [3, 1, 2]
    np.testing.assert_array_equal(tags.values, table.weight.detach()[ids.values])


@pytest.mark.heavy
def test_lightning_resumes_with_the_batches_of_an_unbroken_run():
    if not find_spec("lightning"):
        pytest.skip("needs lightning")
    run_python(Path(__file__).with_name("lightning_resuming.py").read_text("utf-8"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and CUDA_VISIBLE_DEVICES=0")
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_on_a_gpu_outlast_the_memory_that_they_came_through(workers):
    torch.ones(1, device="cuda")  # workers must start after CUDA has
    options = {"transform": lambda batch, rng: batch, "workers": workers} if workers else {}
    with numbered(1_000_000).to_disk().loader(20_000, rng=0, **options) as loader:
        kept = [batch for _ in range(3) for batch in loader.torch("cuda")]
    assert all(tensor.is_cuda for batch in kept for tensor in batch.values())
    expected = numbered(1_000_000).loader(20_000, rng=0)
    found = [DSS({name: tensor.cpu().numpy() for name, tensor in b.items()}) for b in kept]
    assert found == [batch for _ in range(3) for batch in expected]


class Squeezing(torch.nn.Module):
    def forward(self, x):
        return {"logit": (2 * x).squeeze(), "attentions": None}


def test_a_module_may_squeeze_a_last_row_and_leave_outputs_empty():
    scored = DSS(x=[[1.0], [2.0], [3.0]]).predict(Squeezing(), "x", batch_size=2)
    assert scored["score"] == DSS(logit=np.float32([2, 4, 6]))


@pytest.mark.parametrize("form", [list, Ragged.from_rows])
def test_a_failure_on_ragged_rows_points_to_pad(form):
    data = DSS(ids=form([np.arange(2), np.arange(3)]))
    with pytest.raises(TypeError, match="{'ids'} is ragged.*pad="):
        data.predict(torch.nn.Embedding(3, 2), "ids")


def test_profile_takes_the_batches_that_a_module_trains_on():
    loader = DSS(a=np.ones((8, 2)), x=np.ones((8, 3))).loader(4)
    assert profile(loader.torch(x="a"), torch.nn.Linear(2, 1), steps=1).stages["model"] > 0
    assert profile(loader.torch(), torch.nn.Linear(3, 1), steps=1).stages["model"] > 0
    assert loader.global_step == 0
