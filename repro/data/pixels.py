"""From an image file's bytes to a square of RGB pixels."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps

from repro.errors import InputError
from repro.recipe.settings import Vision

MAX_PIXELS = 150_000_000
MAX_ASPECT = 500  # the short side is scaled up first, so a sliver would become huge
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides


def decode_image(raw: bytes, name: object, upright: bool) -> Image.Image:
    """RGB, whatever the file's mode and suffix. Transparency is dropped, as in the 2017 code."""
    try:
        image: Image.Image = Image.open(io.BytesIO(raw), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_ASPECT * min(image.size):
            raise InputError(
                f"{name}: {image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels, "
                f"or of {MAX_ASPECT} to 1"
            )
        if upright:
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # 16 bits, which convert() would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{name}: not an image of a known kind ({', '.join(FORMATS)})") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name}: {error}") from error


def square(image: Image.Image, size: int, resize: str) -> Image.Image:
    if resize == "bilinear-squash":
        return image.resize((size, size), Image.Resampling.BILINEAR)
    width, height = (size * side // min(image.size) for side in image.size)
    left, top = (width - size) // 2, (height - size) // 2
    return image.resize((width, height), Image.Resampling.NEAREST).crop((left, top, left + size, top + size))


def load_pixels(raw: bytes, name: object, vision: Vision) -> np.ndarray:
    """(size, size, 3) bytes."""
    return np.asarray(square(decode_image(raw, name, vision.exif == "apply"), vision.size, vision.resize))
