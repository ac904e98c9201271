import numpy as np
import pytest
from helpers import each_kind, numbered

from skds import DSS, Ragged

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
