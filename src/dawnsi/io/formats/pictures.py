"""PNG and JPEG, as a viewer shows them."""

import warnings
from pathlib import Path

import numpy as np

from dawnsi.io.signal import Signal
from dawnsi.layout import check_size

PICTURE = "picture"
"""In place of axes: grey or colour, perhaps with an opacity, for `as_shown` to resolve."""
_MAX_PIXELS = 2**27  # these formats are decoded whole


def read(path: Path, key: str | None, split: str | None) -> Signal:
    from PIL import Image, ImageOps

    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        check_size(path, image.size, _MAX_PIXELS)
        if image.format == "PNG" and "16B" in str(image.tile[0].args):
            import imagecodecs  # Pillow would cut 16-bit colour to 8 bits

            return Signal(str(path), imagecodecs.png_decode(path.read_bytes()), PICTURE)
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data:
            mode = "RGBA"
        elif upright.mode in ("1", "L"):
            mode = "L"
        else:
            mode = "RGB"
        return Signal(str(path), np.array(upright.convert(mode)), PICTURE)


def as_shown(pixels: np.ndarray, backdrop: float) -> tuple[np.ndarray, str]:
    """Lay a picture over black (0) or white (1), and read three equal colours as grey."""
    if pixels.ndim == 3 and pixels.shape[-1] in (2, 4):
        pixels = _composite(pixels, backdrop)
    if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    if pixels.ndim == 2:
        return pixels, "YX"
    return pixels, "YXC"


def _composite(pixels: np.ndarray, backdrop: float) -> np.ndarray:
    """Blend the colours with the background. The last channel is the opacity."""
    white = 1
    if pixels.dtype.kind == "u":
        white = np.iinfo(pixels.dtype).max
    opacity = pixels[..., -1:] / np.float32(white)
    blended = pixels[..., :-1] * opacity + backdrop * white * (1 - opacity)
    if white > 1:
        blended = blended.round()
    return blended.astype(pixels.dtype)
