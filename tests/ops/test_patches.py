from itertools import product

import h5py
import numpy as np
import pytest
import zarr
from helpers import peak_megabytes

from skds import DSS

IMAGES = np.arange(4 * 6 * 7 * 2).reshape(4, 6, 7, 2)
ARRAYS = dict(image=IMAGES, mask=IMAGES[..., 0] % 5, y=np.arange(4))


def opened(format):
    if format == "zarr":
        group = zarr.open_group("a.zarr")
        for name, values in ARRAYS.items():
            group.create_array(name, data=values, chunks=(1, 3, 3, 2)[: values.ndim])
    elif format == "h5":
        with h5py.File("a.h5", "w") as file:
            file.create_dataset("image", data=IMAGES, chunks=(1, 3, 3, 2))
            file["mask"], file["y"] = ARRAYS["mask"], ARRAYS["y"]
    else:
        getattr(DSS(ARRAYS), f"to_{format}")(f"a.{format}")
    return DSS.open(f"a.{format}")


@pytest.mark.parametrize("format", ["npy", "zarr", "h5", "parquet"])
def test_crops_of_images_and_masks_match_slices_in_any_source(format):
    data = opened(format)
    order = [3, 0, 6, 1]
    cut = type(data).concatenate(data, data).take(order).patches(["image", "mask"], (4, 3), (2, 4))
    places = list(product(np.mod(order, 4), (0, 2), (0, 4)))
    expected = {
        n: [ARRAYS[n][r, i : i + 4, j : j + 3] for r, i, j in places] for n in ("image", "mask")
    }
    assert cut.load() == DSS(expected, y=[r for r, _, _ in places])
    for batch in cut.loader(5):
        np.testing.assert_array_equal(batch["image"][:, 0, 0, 0] // IMAGES[0].size, batch["y"])


def test_one_size_stands_for_the_axes_that_are_not_channels():
    assert DSS(ARRAYS).patches("image", 2)["image"].shape == (48, 2, 2, 2)
    assert DSS(v=np.zeros((1, 8, 8, 8))).patches("v", 4)["v"].shape == (8, 4, 4, 4)
    with pytest.raises(ValueError, match=r"\(6, 7, 2\) in {'image'}"):
        DSS(ARRAYS).patches("image", 7)


def test_random_crops_need_no_index_and_read_only_the_crops():
    volumes = zarr.create_array(
        {}, shape=(50, 400, 400, 400), chunks=(1, 8, 8, 8), dtype="f4", fill_value=1
    )
    cut = DSS(v=volumes, y=np.arange(50)).patches("v", 4, stride=1)
    found = []
    assert peak_megabytes(lambda: found.extend(cut.loader(8, rng=0, steps_per_epoch=3))) < 10
    assert [batch["v"].sum() for batch in found] == [8 * 64] * 3
    assert len({y for batch in found for y in batch["y"]}) > 12


def test_a_model_trains_on_random_crops():
    import keras

    image = np.random.default_rng(0).normal(size=(3, 20, 20, 1))
    cut = DSS(image=image, mask=2 * image).patches(["image", "mask"], 5, stride=1)
    model = keras.Sequential([keras.layers.Conv2D(1, 1)])
    model.compile(keras.optimizers.SGD(0.2), "mse")
    feed = cut.kfeed("image", "mask", steps_per_epoch=10, epochs=2, verbose=0)
    assert model.fit(**feed).history["loss"][-1] < 0.01
