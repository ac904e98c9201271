from itertools import product

import h5py
import numpy as np
import pytest
import zarr
from helpers import peak_megabytes

from skds import DSS, budgets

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


FRAMES = np.arange(20 * 6 * 8).reshape(20, 6, 8)


def samples(data):
    return sorted((x.tolist(), y.tolist()) for x, y in zip(data["x"][:], data["y"][:], strict=True))


def by_hand(times):
    """Three steps and the next of each place, within these times."""
    boxes = [np.s_[i : i + 3, j : j + 4] for i in (0, 3) for j in (0, 4)]
    starts = [t for t in times if {t + 1, t + 2, t + 3} <= set(times)]
    return sorted(
        (FRAMES[t : t + 3][:, *box].tolist(), FRAMES[t + 3][box].tolist())
        for t in starts
        for box in boxes
    )


@pytest.mark.parametrize("time", [None, "t"])
@pytest.mark.parametrize("held_bytes", [0, 10**6])
def test_windows_and_patches_give_the_same_samples_in_either_order(time, held_bytes, monkeypatch):
    monkeypatch.setattr(budgets, "CROPPED_CHUNK_BYTES", held_bytes)
    group = zarr.open_group("a.zarr")
    group.create_array("x", data=FRAMES, chunks=(4, 6, 8))
    group.create_array("t", data=np.arange(20))
    data = DSS.open("a.zarr").filter(lambda t: t != 5, "t")
    cut = dict(length=3, horizon={"y": ("x", 1)}) | ({"time": time, "step": 1} if time else {})
    at = dict(time="t", at={"valid": 14})
    for parts in (
        data.split(**at).windows(**cut).patches(["x", "y"], (3, 4)),
        data.patches("x", (3, 4)).split(**at).windows(**cut),
    ):
        assert samples(parts["train"]) == by_hand([t for t in range(14) if t != 5])
        assert samples(parts["valid"]) == by_hand(range(14, 20))
        (batch,) = parts["train"].loader(100, rng=0)
        assert samples(batch) == samples(parts["train"])


@pytest.mark.parametrize("patches_first", [False, True])
def test_no_frame_reaches_two_parts_of_samples_in_space_and_time(patches_first):
    data, cut = DSS(x=FRAMES, t=np.arange(20)), dict(length=3, horizon={"y": ("x", 1)})
    if patches_first:
        data = data.patches("x", (3, 4)).windows(**cut)
    else:
        data = data.windows(**cut).patches(["x", "y"], (3, 4))
    with pytest.raises(ValueError, match="overlap"):
        data.split({"train": 0.6, "valid": 0.4})
    parts = data.split({"train": 0.6, "valid": 0.4}, time="t")
    train, valid = (np.append(parts[p, "x"][:], parts[p, "y"][:]) // 48 for p in ("train", "valid"))
    assert train.max() < valid.min()


def test_windows_of_chosen_patches_need_their_corners():
    cut = DSS(x=FRAMES, t=np.arange(20)).patches("x", (3, 4), origin=True)
    cut = cut.filter(lambda corner: corner[:, 0] == 0, "corner")
    with pytest.raises(ValueError, match='series="corner"'):
        cut.windows(3)
    windows = cut.windows(3, series="corner", time="t", horizon={"y": ("x", 1)})
    assert samples(windows) == [s for s in by_hand(range(20)) if s[1][0][0] % 48 < 24]


def test_a_size_may_still_cut_the_steps_of_windows():
    windows = DSS(x=FRAMES[:, :, :6], v=np.arange(20)).windows(4)
    assert windows.patches("x", 3, origin=True).load()["corner"][3].tolist() == [3, 3]
    np.testing.assert_array_equal(windows.patches("x", (2, 6, 6))["x"][1], FRAMES[2:4, :, :6])
    assert windows.patches("v", 2)["v"][1].tolist() == [2, 3]


def test_stacked_fields_are_still_windows_or_patches():
    data, fields = DSS(a=FRAMES, b=-FRAMES), ["a", "b"]
    for cut in (
        data.windows(3).stack(fields, axis=-1).patches("x", (3, 4)),
        data.patches(fields, (3, 4)).stack(fields, axis=-1).windows(3),
    ):
        np.testing.assert_array_equal(cut["x"][0][..., 0], FRAMES[:3, :3, :4])
