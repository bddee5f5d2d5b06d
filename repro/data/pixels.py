"""From an image file's bytes to a square of RGB pixels."""

import io
import re
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from repro.errors import InputError
from repro.settings import Vision

MAX_PIXELS = 150_000_000
MAX_ASPECT = 500  # the short side is scaled up first, so a sliver would become huge
FEWEST_LEVELS = 16  # of 256; the values of a 12-bit picture, read as 16 bits, span fewer
OUTSIDE_PILLOW = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG")  # these need another program
USUAL_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
SAVE_AS_8_BITS = "Save it with 8 bits for each colour"
LITTLE_RANGE = f"its values fill so little of their range that it becomes nearly flat. {SAVE_AS_8_BITS}"

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # of damaged EXIF


@cache
def _formats() -> list[str]:
    """Return the formats that Pillow reads without another program."""
    Image.preinit()  # so that the usual ones are tried first
    Image.init()
    return [name for name in Image.ID if name not in OUTSIDE_PILLOW]


def _levels(image: Image.Image) -> float:
    """Return the widest range of values that a channel has. It is 0 for one flat colour."""
    return float(np.ptp(np.asarray(image), axis=(0, 1)).max())


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Convert integers from a range of 16 bits, which convert() would clip, and floats from 0 to 255."""
    values = np.asarray(image)
    end = 256 if image.mode == "F" else 65_536
    if not 0 <= values.min() <= values.max() < end:
        raise ValueError(f"its values lie outside the range from 0 to {end - 1:,}. {SAVE_AS_8_BITS}")
    grey = (values / (end // 256)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    if np.ptp(values) and np.ptp(grey) < FEWEST_LEVELS:
        raise ValueError(LITTLE_RANGE)
    return Image.fromarray(grey).convert("RGB")


def _on_white(image: Image.Image) -> Image.Image:
    rgba = image.convert("RGBA")
    rgb = Image.alpha_composite(Image.new("RGBA", image.size, "white"), rgba).convert("RGB")
    if _levels(rgba) and not _levels(rgb):
        raise ValueError("on white, it becomes one flat colour. Save it without transparency")
    return rgb


def _load_rgb(image: Any, upright: bool) -> Image.Image:
    """Decode an opened file. Raise ValueError if the conversion to 8-bit RGB would lose its picture."""
    has_16_bits = re.search(";16[BLN]", str(image.tile))  # Pillow keeps only the high byte of such colours
    image.load()
    if upright:
        with suppress(Exception):  # it fails on odd tags, but only as it rewrites them, after the turn
            ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return _from_deep_grey(image)
    rgb = _on_white(image) if image.has_transparency_data else image.convert("RGB")
    if has_16_bits and np.asarray(rgb).max() < FEWEST_LEVELS:
        raise ValueError(LITTLE_RANGE)
    return rgb


def decode_image(raw: bytes, name: object, upright: bool) -> Image.Image:
    """Decode an image to RGB, whatever its mode and its file's suffix. Transparency is put on white."""
    try:
        image = Image.open(io.BytesIO(raw), formats=_formats())
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_ASPECT * min(image.size):
            raise ValueError(
                f"{image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels, "
                f"or of {MAX_ASPECT} to 1"
            )
        return _load_rgb(image, upright)
    except Image.UnidentifiedImageError as error:
        usual = ", ".join(each for each in USUAL_FORMATS if each in _formats())
        raise InputError(f"{name}: not an image of a known kind. Convert it to one of {usual}") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers share no narrower base
        if "MAX_TEXT_" in str(error):
            limits = "the limit of 1 MB for an entry, or 64 MB in all"
            raise InputError(f"{name}: its metadata is over {limits}. Strip the metadata") from error
        raise InputError(f"{name}: {error}") from error


def square(image: Image.Image, size: int, resize: str) -> Image.Image:
    """Squash the image to a square, or scale its short side to `size` and crop its centre."""
    if resize == "bilinear-squash":
        return image.resize((size, size), Image.Resampling.BILINEAR)
    width, height = (size * side // min(image.size) for side in image.size)
    left = (width - size) // 2
    top = (height - size) // 2
    return image.resize((width, height), Image.Resampling.NEAREST).crop((left, top, left + size, top + size))


def load_pixels(raw: bytes, name: object, vision: Vision) -> np.ndarray:
    """Decode and resize an image as the recipe says, to (size, size, 3) bytes."""
    image = decode_image(raw, name, vision.exif == "apply")
    return np.asarray(square(image, vision.size, vision.resize))
