"""Reading photos, and finding them in a folder."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from lazulite.core.extras import require
from lazulite.data.deep_images import DeepImage

# By Pillow's names. Naming them keeps out the formats that it reads by running another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm",
    ".pbm", ".avif", ".heic", ".heif",
)  # fmt: skip
MAX_PIXELS = 120_000_000
_ORIENTATION = 0x0112  # the EXIF tag
_WHITE = 65535  # in 16 bits
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

Transform = Callable[[Any], Any]


def read_image(source: str | os.PathLike[str] | IO[bytes] | Image.Image | DeepImage) -> Any:
    """A file or Pillow image as an upright RGB image. What is transparent becomes white.

    That is a Pillow image, or a `DeepImage` if the source has 16-bit or floating-point levels.
    A file that is damaged, too large or not an image raises a `ValueError` that names it.
    """
    if isinstance(source, DeepImage):
        return source
    if isinstance(source, Image.Image):
        return _upright_rgb(source)
    if isinstance(source, (str, os.PathLike)):
        with open(source, "rb") as file:
            return read_image(file)
    name = getattr(source, "name", "the image")
    formats = (*_FORMATS, *_plugins(str(name)))
    try:
        image = Image.open(source, formats=formats)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
        if deep := _deep_colour(image):
            return deep
        image.load()
        return _upright_rgb(image)
    except Image.UnidentifiedImageError:
        raise ValueError(f"{name}: not an image in one of {', '.join(formats)}.") from None
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file
        raise ValueError(f"{name}: cannot read the image: {error}") from None


def _plugins(name: str) -> list[str]:
    """HEIF, as iPhones save photos, if the name calls for it or its plug-in is already in use."""
    if "HEIF" not in Image.OPEN and name.lower().endswith((".heic", ".heif")):
        require("pillow_heif", "heif").register_heif_opener()
    return ["HEIF"] * ("HEIF" in Image.OPEN)


def _upright(image: Image.Image) -> Image.Image:
    turned = image.getexif().get(_ORIENTATION, 1) != 1  # asked first, as the call always copies
    return ImageOps.exif_transpose(image) if turned else image


def _deep_colour(image: Any) -> DeepImage | None:
    """An unread image with several 16-bit channels, of which Pillow would keep the high bytes.

    Told that the byte order is the opposite, it keeps the low ones, so the file is decoded twice.
    """
    if image.mode not in ("RGB", "RGBA") or not image.tile:
        return None
    tiles = [_as_raw(tile) for tile in image.tile]
    swapped = [_swapped(tile) for tile in tiles]
    if None in swapped:
        return None
    image.fp.seek(0)
    contents, halves = image.fp.read(), []
    for each in (tiles, swapped):
        half = Image.open(io.BytesIO(contents), formats=[image.format])
        half.tile = each
        halves.append(np.asarray(_upright(half), np.float32).transpose(2, 0, 1))
    high, low = halves
    if tiles[0].args == "LA;16B":
        low = low[[1, 1, 1, 3]]
    levels = (high * 256 + low) / _WHITE
    return DeepImage.of(levels if len(levels) == 3 else 1 - (1 - levels[:3]) * levels[3])


def _as_raw(tile: Any) -> Any:
    """Pillow has a decoder of its own for 16-bit PPM, which scales to 8 bits."""
    is_ppm = tile.codec_name == "ppm" and tile.args[-1] == _WHITE
    return tile._replace(codec_name="raw", args="RGB;16B") if is_ppm else tile


def _swapped(tile: Any) -> Any:
    """A tile of 16-bit levels with the other byte order, or else None."""
    layout, *others = tile.args if isinstance(tile.args, tuple) else [tile.args]
    bands, _, order = str(layout).partition(";16")
    if order not in _OTHER_ORDER or bands == "RGBa":  # Pillow divides that by its alpha
        return None
    # Grey with alpha has no unpacker for the other order, but its four bytes pass for RGBA.
    layout = "RGBA" if bands == "LA" else f"{bands};16{_OTHER_ORDER[order]}"
    return tile._replace(args=(layout, *others))


def _upright_rgb(image: Image.Image) -> Image.Image | DeepImage:
    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        levels = np.asarray(image, np.float32)
        white = _WHITE if image.mode != "F" else 1
        if not 0 <= levels.min() <= levels.max() <= white:
            raise ValueError(f"its pixels are not all between 0 and {white}")
        if "transparency" in image.info:
            levels = np.where(levels == image.info["transparency"], white, levels)
        return DeepImage.of(levels[None] / white)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def find_images(folder: str | os.PathLike[str]) -> list[str]:
    """The sorted paths of the images in a folder and below it, except hidden ones."""
    return [path for path in files_in(Path(folder)) if path.lower().endswith(IMAGE_SUFFIXES)]


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without what operating systems and notebooks hide in it."""
    with os.scandir(folder) as found:
        shown = [e for e in found if not e.name.startswith((".", "__MACOSX", "@eaDir"))]
    return sorted(shown, key=lambda entry: entry.name)


def files_in(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # a link back up
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from files_in(Path(entry), above | {real})
        else:
            yield entry.path
