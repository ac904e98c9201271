"""Picture files, as their colours or as the numbers that they store.

Pillow reads every header, and decodes unless OpenCV does it better: plain RGB, which OpenCV gives
without a copy, and 16-bit colour, which Pillow would cut to 8 bits.
"""

import io
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from skds.arguments import optional_module
from skds.values import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_PIXELS = 170_000_000
_JPEG_START = b"\xff\xd8"
_PNG_DEPTH, _PNG_COLOUR_TYPE, _PNG_GREY_AND_ALPHA = 24, 25, 4  # two places in a file, and a value
# Tags of TIFF and EXIF.
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION = 254, 258, 262, 274
_SAMPLES_PER_PIXEL, _PLANAR, _SAMPLE_FORMAT = 277, 284, 339
# For each EXIF orientation: whether to swap the axes, and then the steps down and across.
_TURNS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}


class Picture:
    """An encoded picture of one page, to be decoded once. Its pixels come upright."""

    def __init__(self, content: bytes) -> None:
        self._content, self._image = content, _opened(content)
        width, height = self._image.size
        if width * height > _MOST_PIXELS:
            raise ValueError(f"it has {width} x {height} pixels, over {_MOST_PIXELS:,}")
        if (pages := _page_count(self._image)) != 1:
            raise ValueError(
                f"it has {pages} pages or frames of full size, and a row is one picture. Save each "
                "as a file, or give process= a reader of your own, such as tifffile.imread"
            )
        self._tags = getattr(self._image, "tag_v2", {})
        self._turn = self._orientation()

    def _orientation(self) -> tuple[int, int, int] | None:
        image = self._image
        if image.format == "TIFF":  # Both libraries turn those as they decode.
            return None
        if image.format == "PNG" and not (image.info.keys() - {"dpi"} or b"eXIf" in self._content):
            return None  # Pillow would decode it, to look for EXIF data after the pixels.
        with suppress(Exception):  # Broken EXIF data do no harm to the pixels.
            return _TURNS.get(image.getexif().get(_ORIENTATION))
        return None

    def _upright(self, pixels: Array) -> Array:
        if self._turn is None:
            return pixels
        is_swapped, down, across = self._turn
        return np.ascontiguousarray(
            (pixels.swapaxes(0, 1) if is_swapped else pixels)[::down, ::across]
        )

    def _largest_number(self) -> int | None:
        """Return the largest number that a sample can hold, if Pillow may scale the samples."""
        image = self._image
        if image.format == "PNG":
            return (1 << self._content[_PNG_DEPTH]) - 1
        if image.format == "TIFF":
            return (1 << self._tags.get(_BITS_PER_SAMPLE, [1])[0]) - 1
        if image.format == "PPM" and image.mode not in ("1", "F"):
            decoder, *_, options = image.tile[0]
            return None if decoder == "raw" else options[-1]
        return None

    def colours(self, mode: str, least_size: tuple[int, int] | None) -> Array:
        """Decode to bytes in a mode of Pillow's. A JPEG may come as small as `least_size`."""
        image, full_size = self._image, self._image.size
        if least_size is not None:
            wanted = least_size if self._turn and self._turn[0] else least_size[::-1]
            _, box = image.draft(None, wanted) or (None, None)
            # Its last row or column may be only partly the picture's.
            if box and box[2:] != image.size:
                bilinear = optional_module("PIL.Image", "image").Resampling.BILINEAR
                image = image.resize(image.size, bilinear, box)
        is_plain = image.format in ("JPEG", "PNG") and image.mode == mode == "RGB"
        if is_plain and image is self._image:
            pixels = _by_opencv(self._content, "IMREAD_COLOR_RGB", full_size[0] // image.size[0])
            if pixels is not None:  # Otherwise Pillow says what is wrong.
                return self._upright(pixels)
        if image.mode[0] in "IF":
            image = self._in_eight_bits()
        if "transparency" in image.info:
            image = image.convert("RGBA")
        return self._upright(np.asarray(image if image.mode == mode else image.convert(mode)))

    def _in_eight_bits(self) -> "Image":
        """Scale a deep grey picture down, where Pillow would clip it at 255."""
        image, values = self._image, np.asarray(self._image)
        bits = self._tags.get(_BITS_PER_SAMPLE, [16])[0]
        is_signed = image.mode == "I" and image.format not in ("PNG", "PPM")
        if values.dtype.kind == "f" or is_signed or not 8 <= bits <= 16:
            raise ValueError(
                f"it holds {values.dtype} of unknown range, which labels=True would give"
            )
        channels = [(values >> (bits - 8)).astype(np.uint8)]
        if "transparency" in image.info:
            channels.append(np.where(values == image.info["transparency"], 0, 255).astype(np.uint8))
        pixels = np.dstack(channels) if channels[1:] else channels[0]
        return optional_module("PIL.Image", "image").fromarray(pixels)

    def stored_numbers(self) -> Array:
        """Decode to the numbers in the file, undoing what Pillow does to show them."""
        image, largest = self._image, self._largest_number()
        if len(image.getbands()) > 1 and (largest or 0) > 255:
            return self._upright(self._deep_colours())
        values = np.asarray(image)
        if image.mode == "1":
            values = (values != 0).view(np.uint8)
        elif largest and image.mode != "P" and (largest < 255 or image.format == "PPM"):
            shown = 255 if values.dtype == np.uint8 else 65535
            values = np.rint(values * (largest / shown)).astype(values.dtype)
        if self._tags.get(_PHOTOMETRIC) == 0 and largest and largest <= 255:  # White is zero.
            values = largest - values
        if image.format == "TIFF" and image.mode != "F" and largest in (2**8 - 1, 2**32 - 1):
            is_signed = self._tags.get(_SAMPLE_FORMAT, [1])[0] == 2
            values = values.view(f"{'i' if is_signed else 'u'}{values.itemsize}")
        return self._upright(values.astype(values.dtype.newbyteorder("="), copy=False))

    def _deep_colours(self) -> Array:
        image = self._image
        is_read_right = image.mode in ("RGB", "RGBA") and self._tags.get(_PLANAR, 1) == 1
        values = _by_opencv(self._content, "IMREAD_UNCHANGED") if is_read_right else None
        if values is None or values.dtype != np.uint16 or values.ndim != 3:
            raise ValueError(
                "its 16-bit channels are damaged, or laid out in a way that OpenCV does not read. "
                "Give process= a reader of your own, such as tifffile.imread"
            )
        if image.format == "PNG" and self._content[_PNG_COLOUR_TYPE] == _PNG_GREY_AND_ALPHA:
            return values[..., [0, 3]]
        return values[..., [2, 1, 0, 3][: self._tags.get(_SAMPLES_PER_PIXEL, len(image.mode))]]


def _by_opencv(content: bytes, flag: str, scale: int = 1) -> Array | None:
    """Decode `scale` times smaller and without turning. Give None if OpenCV cannot read it."""
    cv2 = optional_module("cv2", "image")
    flags = getattr(cv2, flag) | cv2.IMREAD_IGNORE_ORIENTATION
    if scale > 1:  # Despite their names, these flags say only the scale.
        flags |= getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{scale}")
    return cv2.imdecode(np.frombuffer(content, np.uint8), flags)


@cache
def _pillow() -> Any:
    with suppress(ModuleNotFoundError):  # The plug-in for HEIC is the user's to install.
        optional_module("pillow_heif", "image").register_heif_opener()
    return optional_module("PIL.Image", "image")


def _opened(content: bytes) -> Any:
    pillow = _pillow()
    with suppress(pillow.UnidentifiedImageError):
        return pillow.open(io.BytesIO(content))
    if content.startswith(_JPEG_START):  # Pillow gives up on a JPEG for one odd EXIF tag.
        cv2 = optional_module("cv2", "image")
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_ANYCOLOR)
        if pixels is not None:
            return pillow.fromarray(pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    raise ValueError("it is in no format that Pillow knows. For HEIC, pip install pillow-heif")


def _page_count(image: Any) -> int:
    """Count the pictures in a file, without the previews and layers that belong to another."""
    if image.format in ("MPO", "PSD"):
        return 1
    if image.format != "TIFF":
        return getattr(image, "n_frames", 1)
    kinds = []
    for page in reversed(range(image.n_frames)):  # This ends at the first page.
        image.seek(page)
        kinds.append(image.tag_v2.get(_SUBFILE_TYPE, 0) & 0b101)  # a preview, or a mask
    # A camera's raw file starts with a preview, and that is all that Pillow would read.
    return 0 if kinds[-1] else kinds.count(0)
