"""Decoding pictures. Pillow reads them, and OpenCV resizes them, which it does far faster."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from skds.arguments import PathLike, optional_module, whole_number
from skds.moved import public
from skds.values import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_PIXELS = 170_000_000
_LONGEST_SIDE = 13_000
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION = 0x0112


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

    Examples
    --------
    >>> from PIL import Image
    >>> Image.new("L", (40, 30)).save("dark.png")
    >>> DecodeImage((8, 6))("dark.png").shape
    (8, 6, 3)
    """

    size: int | tuple[int, int] | None = None
    channels: Literal[1, 3, 4] = 3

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
        pillow, cv2 = optional_module("PIL.Image", "image"), optional_module("cv2", "image")
        content = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
        try:
            pixels = self._pixels(pillow.open(io.BytesIO(content)), content)
        except Exception as error:  # each of Pillow's formats fails in its own way
            name = f"of {len(content):,} bytes" if isinstance(source, bytes) else os.fspath(source)
            cause = "it is in no known format" if "identify" in str(error) else str(error)
            raise ValueError(f"Cannot decode the picture {name}: {cause}. Leave it out.") from error
        if isinstance(self.size, tuple):
            pixels = cv2.resize(pixels, self.size[::-1])
        return np.require(pixels.reshape(*pixels.shape[:2], -1), requirements="W")

    def _pixels(self, image: "Image", content: bytes) -> Array:
        if image.width * image.height > _MOST_PIXELS:
            raise ValueError(f"it has {image.width} x {image.height} pixels, over {_MOST_PIXELS:,}")
        if image.getexif().get(_ORIENTATION, 1) != 1:
            image = optional_module("PIL.ImageOps", "image").exif_transpose(image)
        elif (image.format, image.mode, self.channels) == ("JPEG", "RGB", 3):
            cv2 = optional_module("cv2", "image")  # which spares the usual photo a copy
            pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
            if pixels is not None:  # else Pillow says what is wrong
                return pixels
        if image.mode[0] in "IF":
            image = optional_module("PIL.Image", "image").fromarray(_eight_bits(np.asarray(image)))
        if "transparency" in image.info:
            image = image.convert("RGBA")
        mode = _MODES[self.channels]
        return np.asarray(image if image.mode == mode else image.convert(mode))


def _eight_bits(values: Array) -> Array:
    """Pillow would clip them at 255."""
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >> 16:
        raise ValueError(f"it holds {values.dtype}, whose range is unknown")
    return (values >> 8).astype(np.uint8)
