"""Pictures give what pypng and tifffile read in them, or a refusal."""

import io
import threading
from pathlib import Path

import numpy as np
import pillow_heif
import png
import pytest
import tifffile
from PIL import Image, ImageOps

from skds import DSS, DecodeImage, ProcessingError, StorageError
from skds.engine import processing

LABELS = DecodeImage(labels=True)


def numbers(largest, channels=1, dtype=None):
    values = np.random.default_rng(0).integers(largest, size=(7, 9, channels), endpoint=True)
    values[0, :2] = [[0], [largest]]
    return values.astype(dtype or np.min_scalar_type(largest))


def saved(image, format, **options):
    image.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


PNG_MODES = [
    *((bits, 1, {}) for bits in (1, 2, 4, 8, 16)),
    *((bits, 1, {"palette": [(i, 0, 9) for i in range(2**bits)]}) for bits in (1, 2, 4, 8)),
    *((bits, channels, {}) for bits in (8, 16) for channels in (2, 3, 4)),
    (4, 1, {"transparent": 1}),
    (16, 3, {"transparent": (0, 0, 0)}),
]


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize(("bits", "channels", "options"), PNG_MODES)
def test_png_labels_are_the_stored_numbers(bits, channels, options, interlace):
    is_grey = channels < 3 and "palette" not in options
    layout = dict(bitdepth=bits, greyscale=is_grey, alpha=channels in (2, 4), interlace=interlace)
    rows = numbers(2**bits - 1, channels).reshape(7, -1).tolist()
    png.Writer(9, 7, **layout, **options).write(file := io.BytesIO(), rows)
    stored = np.array(list(png.Reader(bytes=file.getvalue()).read()[2])).reshape(7, 9, channels)
    assert LABELS(file.getvalue()).tolist() == stored.tolist()
    if "palette" not in options:
        shown = stored[..., : 1 if is_grey else 3] * 255.0 / (2**bits - 1)
        assert abs(DecodeImage()(file.getvalue()) - shown).max() <= 1


TIFF_MODES = [
    *((dtype, 1, "minisblack") for dtype in ("?", "u1", "i1", "u2", "i2", "u4", "i4", "f4")),
    *((dtype, 1, "miniswhite") for dtype in ("?", "u1", "u2")),
    *((dtype, channels, "rgb") for dtype in ("u1", "u2") for channels in (3, 4)),
]


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
@pytest.mark.parametrize(("dtype", "channels", "photometric"), TIFF_MODES)
def test_tiff_labels_are_the_stored_numbers(dtype, channels, photometric, options):
    values = numbers(1 if dtype == "?" else 256 ** int(dtype[1]) - 1, channels, dtype)
    tifffile.imwrite("a.tif", values.squeeze(), photometric=photometric, **options)
    assert LABELS("a.tif").tolist() == tifffile.imread("a.tif").reshape(7, 9, -1).tolist()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_deep_big_endian_tiffs_are_turned_once(channels, orientation):
    values = numbers(65535, channels)
    tags = [(274, "H", 1, orientation, True)]
    tifffile.imwrite("a.tif", values.squeeze(), byteorder=">", extratags=tags)
    assert LABELS("a.tif").tolist() == np.rot90(values, {1: 0, 3: 2, 6: -1}[orientation]).tolist()
    assert LABELS("a.tif").dtype == np.uint16


@pytest.mark.parametrize("bits", [2, 4])
def test_packed_tiff_labels_are_the_stored_numbers(bits):
    values = numbers(2**bits - 1)[:, :8, 0]
    packed = np.packbits(np.unpackbits(values[..., None], axis=-1)[..., -bits:].reshape(7, -1), 1)
    tifffile.imwrite("a.tif", packed, metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
        file.pages[0].tags["ImageWidth"].overwrite(8)
    assert LABELS("a.tif")[..., 0].tolist() == values.tolist()


@pytest.mark.parametrize("largest", [1, 20, 255, 1000, 65535])
@pytest.mark.parametrize(("magic", "channels"), [("P5", 1), ("P6", 3)])
def test_netpbm_labels_are_the_stored_numbers(magic, channels, largest):
    values = numbers(largest, channels, ">u2" if largest > 255 else "u1")
    content = f"{magic} 9 7 {largest}\n".encode() + values.tobytes()
    assert LABELS(content).tolist() == values.tolist()


def test_deep_channels_in_planes_are_refused():
    tifffile.imwrite("a.tif", numbers(65535, 3).T, photometric="rgb", planarconfig="separate")
    with pytest.raises(ValueError, match="a.tif: its 16-bit channels"):
        LABELS("a.tif")


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_no_page_is_dropped(format):
    first, *others = (Image.new("RGB", (8, 8), (9 * i, 0, 0)) for i in range(27))
    content = saved(first, format, save_all=True, append_images=others)
    for decode in (LABELS, DecodeImage()):
        with pytest.raises(ValueError, match="27 pages or frames"):
            decode(content)


def test_a_preview_is_no_page():
    values = numbers(255, 3)
    with tifffile.TiffWriter("pyramid.tif") as file:
        file.write(values)
        file.write(values[::2, ::2], subfiletype=1)
    assert DecodeImage()("pyramid.tif").tolist() == values.tolist()
    tifffile.imwrite("raw.dng", values[::2, ::2], subfiletype=1)
    with pytest.raises(ValueError, match="0 pages or frames of full size"):
        DecodeImage()("raw.dng")
    photo, depth = Image.new("RGB", (8, 6), "white"), Image.new("RGB", (4, 3))
    assert (DecodeImage()(saved(photo, "MPO", save_all=True, append_images=[depth])) == 255).all()


def test_rarer_pictures_in_a_class_folder_are_read_or_refused():
    Path("pets/cat").mkdir(parents=True)
    red = Image.new("RGB", (64, 64), (200, 40, 0))
    for name in ("a.jpg", "b.jpg"):
        red.save(f"pets/cat/{name}")
    pillow_heif.from_pillow(red).save("pets/cat/c.HEIC")
    Path("pets/cat/d.cr3").write_bytes(b"raw")
    pets = DSS.from_folder("pets")
    batches = iter(pets.loader(3, shuffle=False, process={"path": DecodeImage(8)}))
    assert abs(next(batches)["path"] - np.array([200, 40, 0])).max() < 6
    with pytest.raises(ProcessingError, match="d.cr3: it is in no format"):
        next(batches)


@pytest.mark.parametrize("name", ["t12:00.npy", "y.NPY"])
def test_an_array_with_an_odd_name_is_not_left_out(name):
    DSS(x=[1, 2]).to_npy("set")
    Path("set", name).write_bytes(Path("set/x.npy").read_bytes())
    if not any(path.name == name for path in Path("set").iterdir()):
        pytest.skip("Windows takes the colon for a stream.")
    for load in (DSS.from_npy, DSS.open):
        with pytest.raises(StorageError, match=f"{name} in .* cannot be an entry"):
            load("set")


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("size", [(40, 16), (16, 40), (10, 1280)])
def test_antialias_averages(format, orientation, size):
    down, across = np.mgrid[:320, :640]
    stripes = 100 * (across % 3 == 0) + down // 4 + across // 16
    (exif := Image.Exif())[274] = orientation
    content = saved(Image.fromarray(stripes.astype("u1")).convert("RGB"), format, exif=exif)
    full = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))[..., 0]
    rows = full.reshape(size[0], -1, full.shape[1]).mean(axis=1)
    pixels = DecodeImage(size, antialias=True)(content)
    assert pixels.shape == (*size, 3)
    if size[1] < full.shape[1]:
        assert abs(pixels[..., 0] - rows.reshape(*size, -1).mean(axis=2)).max() < 6
    else:
        assert abs(pixels[..., 0].mean(axis=1) - rows.mean(axis=1)).max() < 1


@pytest.mark.parametrize("side", [320, 321, 327])
def test_a_jpeg_that_is_scaled_as_it_is_decoded_keeps_things_in_place(side):
    places = (np.arange(side) + 0.5) / side
    waves = np.tile(128 + 100 * np.sin(30 * places), (side, 1))
    content = saved(Image.fromarray(waves.astype("u1")), "JPEG", quality=95)
    pixels = DecodeImage(40, 1, antialias=True)(content)[20, :, 0]
    expected = np.asarray(Image.open(io.BytesIO(content)).resize((40, 40), Image.BILINEAR))[20]
    assert abs(pixels.astype(int) - expected).max() < 12


def test_labels_are_not_averaged():
    with pytest.raises(ValueError, match="Leave antialias=True out"):
        DecodeImage(8, labels=True, antialias=True)


def test_decoding_spreads_over_the_cores_and_other_functions_do_not(monkeypatch):
    pictures = [saved(Image.new("L", (4, 4), i), "PNG") for i in range(12)]
    data, decode = DSS(a=np.array(pictures, object), n=np.arange(12)), DecodeImage.__call__
    decoders, others, three_at_once = set(), set(), threading.Barrier(3, timeout=20)

    def meeting(self, source):
        decoders.add(threading.get_ident())
        three_at_once.wait()
        return decode(self, source)

    process = {"a": DecodeImage(), "n": lambda n: others.add(threading.get_ident()) or n}
    monkeypatch.setattr(processing, "cores", lambda: 3)
    monkeypatch.setattr(DecodeImage, "__call__", meeting)
    batches = list(data.loader(6, rng=0, process=process))
    assert others == {threading.get_ident()}
    assert all((batch["a"][:, 0, 0, 0] == batch["n"]).all() for batch in batches)
    decoders.clear()
    three_at_once = threading.Barrier(1)
    assert list(data.loader(6, rng=0, process=process, threads=1)) == batches
    assert len(decoders) == 1
