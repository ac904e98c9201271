"""Masks, random crops, tiles, folders of classes, and pictures as cameras and tools save them."""

import io
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from helpers import each_kind
from PIL import Image, ImageOps

from skds import DSS, DecodeImage, ProcessingError, RandomCrop


def encoded(image, format="PNG", **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


@pytest.mark.parametrize("mode", ["P", "L", "I;16", "1"])
def test_a_mask_is_its_stored_numbers(mode):
    top = {"I;16": 60_000, "1": 2}.get(mode, 3)
    values = (
        np.random.default_rng(0)
        .integers(top, size=(30, 20))
        .astype({"I;16": "u2", "1": bool}.get(mode, "u1"))
    )
    image = Image.fromarray(values)
    if mode == "P":
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    assert (DecodeImage(labels=True)(encoded(image))[..., 0] == values).all()
    resized = np.asarray(image.resize((8, 12), Image.Resampling.NEAREST))
    assert (DecodeImage((12, 8), labels=True)(encoded(image))[..., 0] == resized).all()


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_and_masks_are_turned_upright_alike(orientation, format):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype="u1"))
    (exif := Image.Exif())[0x0112] = orientation
    content = encoded(image, format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))), int)
    for labels in (False, True):
        assert np.abs(DecodeImage(labels=labels)(content) - expected).max() <= 1


@pytest.mark.parametrize("format", ["PNG", "WEBP", "JPEG"])
def test_broken_metadata_do_no_harm(format):
    def tag(number, kind, value):
        return struct.pack("<HHI4s", number, kind, 2 if kind == 2 else 1, value)

    tags = tag(0x011A, 2, b"7") + tag(0x0128, 3, b"\2")  # The resolution is text.
    for exif in (b"junk" * 4, b"II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)):
        content = encoded(Image.new("RGB", (4, 3), "white"), format, exif=b"Exif\0\0" + exif)
        assert DecodeImage()(content).tolist() == np.full((3, 4, 3), 255).tolist()


def test_deep_pictures_are_right_or_refused():
    deep = Image.fromarray(np.array([[0, 65535, 256]], "u2"))
    assert DecodeImage(channels=1)(encoded(deep, "TIFF")).ravel().tolist() == [0, 255, 1]
    assert DecodeImage(channels=4)(encoded(deep, transparency=256))[0, :, 3].tolist() == [
        255,
        255,
        0,
    ]
    with pytest.raises(ValueError, match="int32 of unknown range"):
        DecodeImage()(encoded(Image.fromarray(np.array([[7]], "i4")), "TIFF"))


def test_the_message_of_a_broken_picture_shows_a_line_that_leaves_it_out():
    content = encoded(Image.effect_noise((64, 64), 50).convert("RGB"), "JPEG")
    Path("good.jpg").write_bytes(content)
    Path("bad.jpg").write_bytes(content[:900])
    data = DSS.from_folder(".")
    assert list(data.pretty) == ["path"]
    with pytest.raises(ProcessingError, match="bad.jpg") as caught:
        list(data.loader(2, process={"path": DecodeImage(8)}))
    line = re.search(r"data\.filter.*\)", str(caught.value))[0]
    assert eval(line)["path"].tolist() == [str(Path("good.jpg").absolute())]


def test_a_folder_that_lacks_a_class_shifts_no_label():
    for folder in ("train/cat", "train/dog", "valid/dog"):
        Path(folder).mkdir(parents=True)
        Path(folder, "a.png").touch()
    train, valid = map(DSS.from_folder, ["train", "valid"])
    assert DSS(train=train, valid=valid)["valid", "y"].tolist() == [1]
    assert DSS.concatenate(train, valid)["y"].tolist() == [0, 1, 1]
    assert DSS.from_folder("valid", classes=["eel", "cat", "dog"])["y"].tolist() == [2]
    with pytest.raises(ValueError, match="'cat', which are not among"):
        DSS.from_folder("train", classes=["dog"])


def test_random_crops_of_mixed_sizes_are_alike_fresh_and_reach_every_place():
    pictures = [np.arange(h * w).reshape(h, w) for h, w in [(5, 4), (4, 7)]]
    data = DSS(
        image=[np.dstack([p] * 3) for p in pictures], mask=[-p for p in pictures], row=[0, 1]
    )
    loader = data.loader(2, rng=0, transform=RandomCrop("image", "mask", size=(4, 3)))
    corners = set()
    for batch in (batch for _ in range(60) for batch in loader):
        for image, mask, row in zip(batch["image"], batch["mask"], batch["row"], strict=True):
            top, left = divmod(image[0, 0, 0], pictures[row].shape[1])
            assert (image[..., 2] == -mask).all()
            assert (-mask == pictures[row][top : top + 4, left : left + 3]).all()
            corners.add((row, top, left))
    assert len(corners) == 2 * 2 + 5
    with pytest.raises(ProcessingError, match=r"\(4, 7\) in {'mask'}"):
        list(data.loader(2, transform=RandomCrop("mask", size=(5, 2))))


@each_kind
@pytest.mark.parametrize(("size", "stride"), [(4, None), ((3, 5), 2), ((10, 7), 3)])
def test_tiles_cover_a_picture_and_know_their_place(kind, size, stride):
    pictures = np.random.default_rng(0).random((3, 10, 7, 1))
    tiles = kind(DSS(x=pictures)).patches("x", size, stride, cover=True, origin=True).load()
    stitched = np.zeros_like(pictures)
    for tile, row, (top, left) in zip(tiles["x"], tiles["row"], tiles["corner"], strict=True):
        stitched[row, top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    assert (stitched == pictures).all()
    assert len(np.unique(tiles["corner"], axis=0)) == tiles.blen // 3


@pytest.mark.heavy
def test_a_keras_layer_as_a_transform_and_sparse_targets():
    import keras

    data = DSS(x=np.ones((4, 2, 2, 1), "f4"), y=scipy.sparse.csr_array(np.eye(4)))
    with pytest.raises(TypeError, match=r"RandomFlip does not take.*lambda batch, rng"):
        data.loader(2, transform=keras.layers.RandomFlip())
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(4)])
    model.compile("sgd", "mse")
    feed = data.kfeed("x", "y", shuffle=False, verbose=0)
    assert (next(iter(feed["x"]))[1].numpy() == np.eye(4)).all()
    assert model.fit(**feed).history["loss"][0] > 0
