"""One reader a format. Each returns the array and, if the file tells, its axes."""

import math
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dawnsi.errors import InputError, format_shape
from dawnsi.layout import MAX_PIXELS, MAX_VALUES

Contents = tuple[np.ndarray, str | None]
Reader = Callable[[Path, str | None, str | None], Contents]
PICTURE = "picture"
"""In place of axes: grey or colour, perhaps with an opacity, for `as_shown` to settle."""


def check_size(name: object, shape: tuple[int, ...], limit: int = MAX_VALUES) -> None:
    if math.prod(shape) > limit:
        raise InputError(
            f"{name} holds {format_shape(shape)} values, past the limit of {limit:,}. "
            "Use a part of it."
        )


def _npy(path: Path, key: str | None, split: str | None) -> Contents:
    mapped = np.lib.format.open_memmap(path, mode="r")
    check_size(path, mapped.shape)
    return np.array(mapped), None


def _npz(path: Path, key: str | None, split: str | None) -> Contents:
    with zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        key = key or (keys[0] if len(keys) == 1 else split)
        if key not in keys:
            raise InputError(f"Pick an array of {path}, as {path}:KEY. It has: {', '.join(keys)}.")
        check_size(path, (archive.getinfo(f"{key}.npy").file_size // 8,))
        with archive.open(f"{key}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False), None


def _picture(path: Path, key: str | None, split: str | None) -> Contents:
    from PIL import Image, ImageOps

    with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
        check_size(path, image.size, MAX_PIXELS)
        if image.format == "PNG" and "16B" in str(image.tile[0].args):
            import imagecodecs  # Pillow would cut 16-bit colour to 8 bits

            return imagecodecs.png_decode(path.read_bytes()), PICTURE
        upright = ImageOps.exif_transpose(image)
        mode = "RGBA" if upright.has_transparency_data else "L" if upright.mode in "1L" else "RGB"
        return np.array(upright.convert(mode)), PICTURE


def as_shown(pixels: np.ndarray, backdrop: float) -> Contents:
    """Lay a picture over black (0) or white (1), and read three equal colours as grey."""
    if pixels.ndim == 3 and pixels.shape[-1] in (2, 4):
        white = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
        opacity = pixels[..., -1:] / np.float32(white)
        flat = pixels[..., :-1] * opacity + backdrop * white * (1 - opacity)
        pixels = (flat.round() if white > 1 else flat).astype(pixels.dtype)
    if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    return pixels, "YX" if pixels.ndim == 2 else "YXC"


def _tiff(path: Path, key: str | None, split: str | None) -> Contents:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        stack = [other for other in file.series if other.shape == series.shape]
        if others := [
            s for s in file.series if s.shape != series.shape and not s.keyframe.is_reduced
        ]:
            raise InputError(
                f"{path} holds images of {format_shape(series.shape)} and "
                f"{format_shape(others[0].shape)}. Save each size in a file of its own."
            )
        check_size(path, (len(stack), *series.shape))
        pixels = np.stack([part.asarray() for part in stack]) if stack[1:] else series.asarray()
        axes = "I" * bool(stack[1:]) + series.axes
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            assert page.colormap is not None
            pixels, axes = (page.colormap.T[pixels] >> 8).astype(np.uint8), axes + "S"
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "bu":
            pixels = ~pixels
        # tifffile labels any plain array of 3 or 4 planes as colour, and of others as unknown.
        if file.is_shaped and (axes[0] in "SQ" or "Q" in axes):
            return pixels, None
        if axes == "YXS" and (pixels.shape[-1] == 3 or any(page.extrasamples)):
            return pixels, PICTURE
    named = "".join({"Y": "Y", "X": "X", "S": "C", "C": "C"}.get(axis, "S") for axis in axes)
    return pixels, named if len(set(named)) == len(named) else None


READERS: dict[str, Reader] = {
    ".npy": _npy,
    ".npz": _npz,
    ".png": _picture,
    ".jpg": _picture,
    ".jpeg": _picture,
    ".tif": _tiff,
    ".tiff": _tiff,
}
