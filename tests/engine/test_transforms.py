"""The ready-made transforms treat a picture and its mask alike."""

import numpy as np
import pytest

from skds import DSS, ProcessingError, RandomCrop, RandomFlip


def transformed(transform, image, mask):
    data = DSS(image=np.zeros((2, *image)), mask=np.zeros((2, *mask)))
    return next(iter(data.loader(2, rng=0, transform=transform)))


@pytest.mark.parametrize(
    ("image", "mask"),
    [((3, 8, 6), (8, 6)), ((3, 8, 8), (8, 8)), ((1, 8, 8), (4, 4)), ((3, 8, 6), (8, 6, 1))],
)
def test_channels_first_beside_a_flat_mask_is_refused(image, mask):
    for names in (["image", "mask"], ["mask", "image"]):
        with pytest.raises(ProcessingError, match="Axis 1 is another side.*axis=2"):
            transformed(RandomFlip(*names), image, mask)
        with pytest.raises(ProcessingError, match="put any channels last"):
            transformed(RandomCrop(*names, size=1), image, mask)


@pytest.mark.parametrize(
    ("image", "mask", "axis"),
    [
        ((8, 6, 3), (8, 6), 1),
        ((3, 3, 3), (3, 3), 1),
        ((8, 8, 3), (4, 4), 0),
        ((9, 5, 3), (4, 4), 1),
        ((3, 8, 6), (1, 8, 6), 2),
        ((3, 8, 8), (8, 8, 8), 2),
        ((8, 6, 3), (8,), 0),
    ],
)
def test_entries_whose_axes_agree_are_flipped(image, mask, axis):
    rng = np.random.default_rng(0)
    data = DSS(image=rng.random((2, *image)), mask=rng.random((2, *mask)))
    flipped = RandomFlip("image", "mask", axis=axis, probability=1)(data, rng)
    assert flipped == data.map(lambda rows: np.flip(rows, axis + 1))


def test_outside_training_a_row_is_cropped_at_one_place():
    data, crop = DSS(x=np.tile(np.arange(400).reshape(20, 20), (30, 1, 1))), RandomCrop("x", size=2)

    def corners(size, **options):
        return data.predict(lambda x: x[:, 0, 0], "x", batch_size=size, transform=crop, **options)

    expected = corners(30)["score"].tolist()
    assert len(set(expected)) > 20
    assert corners(7)["score"].tolist() == corners(1, threads=2)["score"].tolist() == expected
    batches = data.loader(4, rng=0, training=False, transform=crop)
    assert [corner for batch in batches for corner in batch["x"][:, 0, 0]] == expected


def test_a_seed_gives_the_crops_in_training_that_it_gave():
    data = DSS(x=np.tile(np.arange(400).reshape(20, 20), (4, 1, 1)))
    batches = data.loader(2, rng=0, transform=RandomCrop("x", size=2))
    assert [batch["x"][:, 0, 0].tolist() for batch in batches] == [[353, 11], [103, 277]]


def forecasts(length, channels=()):
    """Make windows in which each step, and then the target, is the one before plus 1000."""
    grid = np.random.default_rng(0).permutation(36 * np.prod(channels, dtype=int))
    series = np.add.outer(1000 * np.arange(12), grid.reshape(6, 6, *channels))
    return DSS(v=series).windows(length, horizon={"next": ("v", 1)})


def whole_batch(data, transform, **options):
    return next(iter(data.loader(data.blen, shuffle=False, transform=transform, **options)))


@pytest.mark.parametrize("channels", [(), (1,), (6,)])
@pytest.mark.parametrize("length", [3, 6])
def test_a_window_and_its_target_are_flipped_along_one_side(length, channels):
    data = forecasts(length, channels)
    for axis, side in [(None, 2), (1, 1), (2, 2)]:
        batch = whole_batch(data, RandomFlip("next", "v", axis=axis, probability=1))
        np.testing.assert_array_equal(batch["v"], np.flip(data["v"][:], side + 1))
        np.testing.assert_array_equal(batch["next"], np.flip(data["next"][:], side))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("channels", [(), (2,)])
@pytest.mark.parametrize("length", [3, 6])
def test_a_crop_leaves_the_steps_of_a_window_whole(length, channels, training):
    def negated(batch, rng):
        return {"v": -batch["v"], "next": -batch["next"], "copy": -batch["v"]}

    transforms = [negated, RandomFlip("v", "next", "copy"), RandomCrop("v", "next", "copy", size=4)]
    batch = whole_batch(forecasts(length, channels), transforms, training=training)
    assert batch["v"].shape[1:] == (length, 4, 4, *channels)
    np.testing.assert_array_equal(batch["next"], batch["v"][:, -1] - 1000)
    np.testing.assert_array_equal(batch["copy"], batch["v"])


def test_steps_are_cropped_or_flipped_only_on_request():
    data = forecasts(6)
    for size, shape in [(4, (6, 4, 4)), ((2,), (2, 6, 6)), ((2, 3, 4), (2, 3, 4))]:
        assert whole_batch(data, RandomCrop("v", size=size))["v"].shape[1:] == shape
    backwards = whole_batch(data, RandomFlip("v", axis=0, probability=1))
    np.testing.assert_array_equal(backwards["v"], data["v"][:][:, ::-1])
    for transform in (RandomFlip("v", "next", axis=0), RandomCrop("v", "next", size=(2,))):
        with pytest.raises(ProcessingError, match="steps of a window, which {'next'} does not"):
            whole_batch(data, transform)


@pytest.mark.parametrize("options", [{}, {"cache": True}, {"threads": 1}])
@pytest.mark.parametrize("kind", [np.zeros, lambda size: [0.0] * size])
def test_process_may_fill_one_buffer_for_every_row(kind, options):
    buffer = kind(1)

    def doubled(value):
        buffer[0] = 2 * value
        return buffer

    loader = DSS(x=np.arange(8.0)).loader(4, shuffle=False, process={"x": doubled}, **options)
    assert [batch["x"].ravel().tolist() for batch in loader] == [[0, 2, 4, 6], [8, 10, 12, 14]]


def test_a_transform_on_a_thread_may_fill_one_buffer_for_every_batch():
    buffer = np.zeros(2)

    def doubled(batch, rng):
        return batch | {"twice": np.multiply(batch["x"], 2, out=buffer)}

    batches = list(DSS(x=np.arange(20.0)).loader(2, rng=0, transform=doubled, threads=1))
    assert all((batch["twice"] == 2 * batch["x"]).all() for batch in batches)
