import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from skds import DSS, DecodeImage, ProcessingError

RED = Image.new("RGB", (6, 4), (200, 40, 0))


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("a.JPG", RED, (200, 40, 0)),
        ("cmyk.jpg", RED.convert("CMYK"), (200, 40, 0)),
        ("grün 猫.png", RED.quantize(), (200, 40, 0)),
        ("alpha.png", RED.convert("RGBA"), (200, 40, 0)),
        ("a.gif", RED, (200, 40, 0)),
        ("grey.png", Image.new("LA", (6, 4), (90, 255)), (90, 90, 90)),
        ("deep.png", Image.fromarray(np.full((4, 6), 128 * 257, np.uint16)), (128, 128, 128)),
    ],
)
def test_any_picture_gives_its_colours_from_a_path_and_from_bytes(name, image, colour):
    image.save(name)
    for source in (name, Path(name).read_bytes()):
        pixels = DecodeImage()(source)
        assert (pixels.shape, pixels.dtype) == ((4, 6, 3), np.uint8)
        np.testing.assert_allclose(pixels[1, 1].astype(int), colour, atol=3)
    assert [DecodeImage((3, 5), n)(name).shape for n in (1, 4)] == [(3, 5, 1), (3, 5, 4)]


def test_a_photo_is_turned_upright_and_resized_as_keras_does():
    import keras

    pixels, exif = (
        np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype="u1"),
        Image.Exif(),
    )
    exif[0x0112] = 6
    Image.fromarray(pixels).save("a.png", exif=exif)
    upright = np.rot90(pixels, -1)
    np.testing.assert_array_equal(DecodeImage()("a.png"), upright)
    expected = keras.ops.image.resize(upright.astype("f4"), (9, 13))
    np.testing.assert_allclose(DecodeImage((9, 13))("a.png"), expected, atol=1)


def test_a_broken_or_huge_picture_is_named():
    Image.effect_noise((64, 64), 50).save("cut.jpg")
    Path("cut.jpg").write_bytes(Path("cut.jpg").read_bytes()[:900])
    Path("text.png").write_text("not found")
    Path("huge.pgm").write_bytes(b"P5 60000 60000 255 ")
    for name in ("cut.jpg", "text.png", "huge.pgm", "absent.png"):
        with pytest.raises(ProcessingError, match=f"row 0 .*{name}"):
            list(DSS(path=[name]).loader(1, process={"path": DecodeImage(8)}))


def folder():
    for name in ("dog/b.PNG", "dog/puppies/a.jpg", "chat é/a.png", "dog/.ipynb_checkpoints/b.png"):
        Path("pets", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (len(name), 4), "white" if "dog" in name else "black").save(f"pets/{name}")
    for name in (".DS_Store", "dog/.DS_Store", "dog/._b.PNG", "dog/Thumbs.db", "dog/notes.txt"):
        Path("pets", name).touch()
    return DSS.from_folder("pets")


def test_a_folder_gives_its_pictures_and_no_stray_files():
    data = folder()
    assert [Path(path).name for path in data["path"]] == ["a.png", "b.PNG", "a.jpg"]
    assert (data["y"].tolist(), data.attrs["classes"]) == ([0, 1, 1], ["chat é", "dog"])
    assert DSS.from_folder("pets", "*.png").blen == 2
    with pytest.raises(FileNotFoundError, match="one folder for each class"):
        DSS.from_folder("pets", "*.wav")
    assert DSS.from_folder("pets/chat é") == data.only("path").take([0])


def test_rows_that_differ_in_shape_are_reported_with_both_shapes():
    message = r"Row 1 of {'path'} has the shape \(4, 9, 3\), but row 0 has \(4, 12, 3\)"
    data = folder()
    with pytest.raises(ValueError, match=message):
        list(data.loader(2, shuffle=False, process={"path": DecodeImage()}))
    with pytest.raises(ValueError, match=message):
        data.dataset(2, shuffle=False, process={"path": lambda path: DecodeImage()(path)})


def test_a_model_trains_on_pictures_from_parquet():
    import keras

    data = folder().define(
        "jpeg", lambda paths: [Path(path).read_bytes() for path in paths], "path"
    )
    data.to_parquet("pets.parquet")
    model = keras.Sequential(
        [keras.layers.Rescaling(1 / 128, -1), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    model.compile(keras.optimizers.SGD(0.1), keras.losses.BinaryCrossentropy(from_logits=True))
    feed = DSS.open("pets.parquet").kfeed("jpeg", "y", process={"jpeg": DecodeImage(4)}, threads=2)
    assert model.fit(**feed, epochs=10, verbose=0).history["loss"][-1] < 0.1


@pytest.mark.parametrize("has_transform", [False, True])
def test_pictures_are_decoded_ahead_unless_a_transform_follows(has_transform, monkeypatch):
    Image.new("L", (4, 4)).save("a.png")
    threads, call = [], DecodeImage.__call__
    monkeypatch.setattr(
        DecodeImage, "__call__", lambda *a: threads.append(threading.current_thread()) or call(*a)
    )
    transform = (lambda batch, rng: batch) if has_transform else None
    loader = DSS(x=["a.png"] * 6).loader(1, process={"x": DecodeImage()}, transform=transform)
    assert [batch["x"].shape for batch in loader] == [(1, 4, 4, 3)] * 6
    assert {thread is threading.current_thread() for thread in threads} == {has_transform}
