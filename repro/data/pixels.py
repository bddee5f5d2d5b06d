"""From an image file's bytes to a square of RGB pixels."""

import io
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
from PIL import ExifTags, Image

from repro.errors import InputError
from repro.settings import Vision

MAX_PIXELS = 150_000_000
MAX_ASPECT = 500  # the short side is scaled up first, so a sliver would become huge
MANY_LEVELS = 17  # of 256; the values of a 12-bit picture, read as 16 bits, span fewer
OUTSIDE_PILLOW = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG")  # these need another program
USUAL_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
Warn = Callable[[str], object]

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # of damaged EXIF


@cache
def _formats() -> list[str]:
    Image.preinit()  # so that the usual ones are tried first
    Image.init()
    return [name for name in Image.ID if name not in OUTSIDE_PILLOW]


def _turned_upright(image: Image.Image) -> Image.Image:
    """ImageOps.exif_transpose also writes the metadata anew, and fails on any odd tag."""
    with suppress(Exception):  # the pixels are loaded, so it can only be the metadata
        return image.transpose(UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    return image


def _as_rgb(image: Image.Image, name: object, warn: Warn) -> Image.Image:
    source = image.convert("RGBA") if image.mode == "P" else image
    if source.mode.startswith("I"):  # 16 bits, which convert() would clip to white
        rgb = Image.fromarray((np.asarray(source) >> 8).astype(np.uint8)).convert("RGB")
    else:
        rgb = source.convert("RGB")
    deep = source.mode.startswith(("I", "F"))
    if deep or source.has_transparency_data:
        levels = 1 + np.ptp(np.asarray(rgb), axis=(0, 1)).astype(int).max()
        if levels < (MANY_LEVELS if deep else 2) and np.ptp(np.asarray(source), axis=(0, 1)).any():
            cause = (
                "its values fill little of their range" if deep else "only its transparency shows anything"
            )
            warn(f"{name} becomes {'nearly ' * bool(levels > 1)}one flat colour: {cause}")
    return rgb


def decode_image(raw: bytes, name: object, upright: bool, warn: Warn = str) -> Image.Image:
    """RGB, whatever the file's mode and suffix. Transparency is dropped, as in the 2017 code."""
    try:
        image: Image.Image = Image.open(io.BytesIO(raw), formats=_formats())
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_ASPECT * min(image.size):
            raise InputError(
                f"{name}: {image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels, "
                f"or of {MAX_ASPECT} to 1"
            )
        image.load()
        return _as_rgb(_turned_upright(image) if upright else image, name, warn)
    except Image.UnidentifiedImageError as error:
        usual = ", ".join(each for each in USUAL_FORMATS if each in _formats())
        raise InputError(f"{name}: not an image of a known kind. Convert it to one of {usual}") from error
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's readers share no narrower base
        if "MAX_TEXT_" in str(error):
            limits = "the limit of 1 MB for an entry, or 64 MB in all"
            raise InputError(f"{name}: its metadata is over {limits}. Strip the metadata") from error
        raise InputError(f"{name}: {error}") from error


def square(image: Image.Image, size: int, resize: str) -> Image.Image:
    if resize == "bilinear-squash":
        return image.resize((size, size), Image.Resampling.BILINEAR)
    width, height = (size * side // min(image.size) for side in image.size)
    left, top = (width - size) // 2, (height - size) // 2
    return image.resize((width, height), Image.Resampling.NEAREST).crop((left, top, left + size, top + size))


def load_pixels(raw: bytes, name: object, vision: Vision, warn: Warn = str) -> np.ndarray:
    """(size, size, 3) bytes."""
    image = decode_image(raw, name, vision.exif == "apply", warn)
    return np.asarray(square(image, vision.size, vision.resize))
