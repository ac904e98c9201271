"""The function for ``process=`` that decodes and resizes pictures."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from skds.arguments import PathLike, optional_module, whole_number
from skds.formats.pictures import Picture
from skds.pickling import public
from skds.values import Array

_LONGEST_SIDE = 13_000
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@public
@dataclass(frozen=True)
class DecodeImage:
    """A function for ``process=``: from a path or encoded bytes to a uint8 picture.

    The result is height by width by channels, and upright by its EXIF orientation. 16-bit values
    are scaled down, and transparency is dropped unless there are 4 channels. A file of several
    pages or frames is an error. A loader runs it on all cores. Needs the ``image`` extra.

    Parameters
    ----------
    size : int or (height, width), optional
        Resize bilinearly, as Keras does.
    channels : {1, 3, 4}
    labels : bool
        For masks: give the stored numbers, such as palette indices or 16-bit values, in as many
        channels as are stored. Resizing then takes the nearest pixel.
    antialias : bool
        When shrinking, give each pixel the mean of the area that it covers, which is a little
        sharper than Pillow's bilinear filter. Large JPEGs are then far faster, since they are
        scaled as they are decoded, at the cost of some accuracy.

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
    antialias: bool = False

    def __post_init__(self) -> None:
        if self.channels not in _MODES:
            raise ValueError(f"channels must be 1, 3 or 4, got {self.channels!r}.")
        if self.labels and self.antialias:
            raise ValueError("The average of two labels is no label. Leave antialias=True out.")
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
        content = source if isinstance(source, bytes) else _content_of(source)
        size = self.size if isinstance(self.size, tuple) else None
        try:
            picture = Picture(content)
            if self.labels:
                pixels = picture.stored_numbers()
            else:
                pixels = picture.colours(_MODES[self.channels], size if self.antialias else None)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # Each of Pillow's formats fails in its own way.
            raise _undecodable(source, error) from error
        if size is not None:
            pixels = self._resized(pixels, size)
        return np.require(pixels.reshape(*pixels.shape[:2], -1), requirements=["W", "C"])

    def _resized(self, pixels: Array, size: tuple[int, int]) -> Array:
        sides = list(zip(size, pixels.shape, strict=False))
        if self.labels:
            down, across = ((2 * np.arange(new) + 1) * old // (2 * new) for new, old in sides)
            return pixels[down][:, across]
        cv2 = optional_module("cv2", "image")
        if self.antialias:  # OpenCV averages only if neither side grows.
            height, width = map(min, sides)
            pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
        return cv2.resize(pixels, size[::-1])


def _content_of(path: PathLike) -> bytes:
    with Path(path).expanduser().open("rb", buffering=0) as file:  # A buffer doubles the time.
        return file.readall()


def _undecodable(source: PathLike | bytes, error: Exception) -> ValueError:
    if isinstance(source, bytes):
        return ValueError(
            f"Cannot decode the picture of {len(source):,} bytes: {error}. To leave its row out, "
            "use data.take(np.arange(data.blen) != row)."
        )
    path = str(source)
    return ValueError(
        f"Cannot decode the picture {path}: {error}. To leave it out, use "
        f'data.filter(lambda paths: paths != {path!r}, "path") with the name of its column.'
    )
