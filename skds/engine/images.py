"""Decoding pictures. Pillow reads them, and OpenCV resizes them, which it does far faster."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from skds.arguments import PathLike, optional_module, whole_number
from skds.pickling import public
from skds.values import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_PIXELS = 170_000_000
_LONGEST_SIDE = 13_000
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102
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


@public
@dataclass(frozen=True)
class DecodeImage:
    """A function for ``process=``: from a path or encoded bytes to a uint8 picture.

    The result is height by width by channels, and upright by its EXIF orientation. 16-bit values
    are scaled down, and transparency is dropped unless there are 4 channels. Needs the ``image``
    extra.

    Parameters
    ----------
    size : int or (height, width), optional
        Resize bilinearly, as Keras does.
    channels : {1, 3, 4}
    labels : bool
        For masks: give the stored numbers, such as palette indices or 16-bit values, in as many
        channels as are stored. Resizing then takes the nearest pixel.

    Examples
    --------
    >>> from PIL import Image
    >>> Image.new("L", (40, 30)).save("dark.png")
    >>> DecodeImage((8, 6))("dark.png").shape
    (8, 6, 3)
    """

    size: int | tuple[int, int] | None = None
    channels: Literal[1, 3, 4] = 3
    labels: bool = False

    def __post_init__(self) -> None:
        if self.channels not in _MODES:
            raise ValueError(f"channels must be 1, 3 or 4, got {self.channels!r}.")
        if self.size is not None:
            sides = self.size if isinstance(self.size, tuple | list) else (self.size,) * 2
            if len(sides) != 2:
                raise ValueError(f"size must be a number or (height, width), got {self.size}.")
            checked = tuple(whole_number("size", side, 1, _LONGEST_SIDE) for side in sides)
            object.__setattr__(self, "size", checked)

    def __call__(self, source: PathLike | bytes) -> Array:
        """Decode one picture."""
        if not isinstance(source, str | bytes | os.PathLike):
            raise TypeError(f"A picture is given as a path or as bytes, not as {source!r:.40}.")
        cv2 = optional_module("cv2", "image")
        content = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
        try:
            image = _opened(content)
            pixels = _upright(self._pixels(image, content), image, content)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # each of Pillow's formats fails in its own way
            raise _undecodable(source, error) from error
        if isinstance(self.size, tuple) and self.labels:
            down, across = (
                (2 * np.arange(n) + 1) * own // (2 * n)
                for n, own in zip(self.size, pixels.shape, strict=False)
            )
            pixels = pixels[down][:, across]
        elif isinstance(self.size, tuple):
            pixels = cv2.resize(pixels, self.size[::-1])
        return np.require(pixels.reshape(*pixels.shape[:2], -1), requirements=["W", "C"])

    def _pixels(self, image: "Image", content: bytes) -> Array:
        if image.width * image.height > _MOST_PIXELS:
            raise ValueError(f"it has {image.width} x {image.height} pixels, over {_MOST_PIXELS:,}")
        if self.labels:
            stored = np.asarray(image)
            return (stored != 0).view(np.uint8) if image.mode == "1" else stored
        is_usual = image.format in ("JPEG", "PNG") and not getattr(image, "is_animated", False)
        if is_usual and (image.mode, self.channels) == ("RGB", 3):
            cv2 = optional_module("cv2", "image")  # which spares the usual photo a copy
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
            pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
            if pixels is not None:  # else Pillow says what is wrong
                return pixels
        if image.mode[0] in "IF":
            image = _in_eight_bits(image)
        if "transparency" in image.info:
            image = image.convert("RGBA")
        mode = _MODES[self.channels]
        return np.asarray(image if image.mode == mode else image.convert(mode))


def _opened(content: bytes) -> "Image":
    pillow = optional_module("PIL.Image", "image")
    try:
        return pillow.open(io.BytesIO(content))
    except pillow.UnidentifiedImageError:  # It gives up on a JPEG for one odd EXIF tag.
        before, mark, rest = content.partition(b"Exif\0\0")
        image = pillow.open(io.BytesIO(before + bytes(len(mark)) + rest))
        image.info["exif"] = mark + rest
        return image


def _upright(pixels: Array, image: "Image", content: bytes) -> Array:
    if image.format == "PNG" and not (image.info.keys() - {"dpi"} or b"eXIf" in content):
        return pixels  # Pillow would decode it again to look for EXIF data after the pixels.
    turn = None
    with suppress(Exception):  # Broken EXIF data do no harm to the pixels.
        turn = _TURNS.get(image.getexif().get(_ORIENTATION))
    if turn is None:
        return pixels
    is_swapped, down, across = turn
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if is_swapped else pixels)[::down, ::across])


def _in_eight_bits(image: "Image") -> "Image":
    """Pillow would clip the values at 255."""
    values = np.asarray(image)
    bits = image.tag_v2[_BITS_PER_SAMPLE][0] if image.format == "TIFF" else 16
    is_signed = image.mode == "I" and image.format not in ("PNG", "PPM")
    if values.dtype.kind == "f" or is_signed or not 8 <= bits <= 16:
        raise ValueError(f"it holds {values.dtype} of unknown range, which labels=True would give")
    channels = [(values >> (bits - 8)).astype(np.uint8)]
    if "transparency" in image.info:
        channels.append(np.where(values == image.info["transparency"], 0, 255).astype(np.uint8))
    pixels = np.dstack(channels) if channels[1:] else channels[0]
    return optional_module("PIL.Image", "image").fromarray(pixels)


def _undecodable(source: PathLike | bytes, error: Exception) -> ValueError:
    cause = "it is in no known format" if "identify" in str(error) else str(error)
    if isinstance(source, bytes):
        return ValueError(
            f"Cannot decode the picture of {len(source):,} bytes: {cause}. To leave its row out, "
            "use data.take(np.arange(data.blen) != row)."
        )
    path = str(source)
    return ValueError(
        f"Cannot decode the picture {path}: {cause}. To leave it out, use "
        f'data.filter(lambda paths: paths != {path!r}, "path").'
    )
