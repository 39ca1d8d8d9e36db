"""One image file to the pixels that a viewer would show, at the size that the model takes."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bench.errors import UsageError, require
from bench.resolution import is_small

CENTRE_SHARE = 224 / 256
DARKEST = 2**14
"""A 16-bit image that stays below this may well come from a sensor with fewer bits."""
CROP_TRIES = 10
CROP_DRAWS = 2 * CROP_TRIES + 2


def decode(file: Path, channels: int, bits: int | None = None) -> Image.Image:
    try:
        with Image.open(file) as stored:
            # Of 16-bit colour, Pillow keeps the upper eight bits alone.
            is_cut = not stored.mode.startswith("I") and any(
                ";16" in str(tile[3]) for tile in stored.tile if stored.format != "BMP"
            )
            picture = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(f"{file} cannot be read as an image ({error}); remove or replace it") from error
    if picture.mode.startswith("I"):
        picture = Image.fromarray(_in_eight_bits(np.asarray(picture), bits, file))
    elif is_cut and bits != 16:
        require(
            bits is None and np.asarray(picture.convert("RGB")).max() >= DARKEST >> 8,
            f"{file} has 16-bit colour and uses only the lower bits, which cannot be read; save it with 8 bits, or add "
            "dataset.bits=16 if it is meant to be dark",
        )
    if picture.mode == "F":
        raise UsageError(f"{file} holds floats, whose range is unknown; save it with 8 or 16 bits")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if channels == 1 else "RGB")


def _in_eight_bits(values: np.ndarray, bits: int | None, file: Path) -> np.ndarray:
    """Pillow's own conversion clips at 255. A file does not say how many of its bits are in use."""
    highest, white = int(values.max()), 2 ** (bits or 16) - 1
    likely = max(8, highest.bit_length() + highest.bit_length() % 2)
    require(
        values.min() >= 0 and highest <= white,
        f"{file} has values from {values.min()} to {highest}, but {bits or 16} bits end at {white}; see dataset.bits",
    )
    require(
        bits or not 0 < highest < DARKEST,
        f"{file} has 16 bits, but no value above {highest}; say how many are in use, as in "
        f"dataset.bits={likely}, or dataset.bits=16 if it is meant to be dark",
    )
    return (values * (255 / white)).round().astype(np.uint8)


def centre_crop(picture: Image.Image, height: int, width: int) -> np.ndarray:
    """For large sizes, as in ImageNet's evaluation: the shorter side to 256, then the central 224."""
    if picture.size != (width, height):
        share = 1.0 if is_small((height, width)) else CENTRE_SHARE
        scale = max(width / picture.width, height / picture.height) / share
        scaled_width, scaled_height = (int(side * scale + 1e-6) for side in picture.size)
        left, top = round((scaled_width - width) / 2), round((scaled_height - height) / 2)
        scaled = picture.resize((scaled_width, scaled_height), Image.Resampling.BILINEAR)
        picture = scaled.crop((left, top, left + width, top + height))
    return _planes(picture)


def random_crop(picture: Image.Image, height: int, width: int, uniform: np.ndarray) -> np.ndarray:
    """ImageNet's random resized crop: 8% to 100% of the area, at an aspect ratio from 3:4 to 4:3."""
    for area, aspect in uniform[2:].reshape(CROP_TRIES, 2):
        pixels, ratio = (0.08 + 0.92 * area) * picture.width * picture.height, (4 / 3) ** (2 * aspect - 1)
        across, down = math.sqrt(pixels * ratio), math.sqrt(pixels / ratio)
        if across <= picture.width and down <= picture.height:
            left, top = uniform[0] * (picture.width - across), uniform[1] * (picture.height - down)
            box = (left, top, min(left + across, picture.width), min(top + down, picture.height))
            return _planes(picture.resize((width, height), Image.Resampling.BILINEAR, box))
    return centre_crop(picture, height, width)


def _planes(picture: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
