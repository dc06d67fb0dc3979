"""Pictures of signals, side by side. They are drawn with Pillow, which starts in no time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dawnsi import memory

_TITLE, _GAP, _SCALE = 22, 8, 18  # pixels
_HEAT = np.array([(0, 0, 4), (80, 18, 123), (182, 54, 121), (251, 136, 97), (252, 253, 191)])
_LINES = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728")


class Panel(NamedTuple):
    title: str
    signal: np.ndarray
    """(C, *spatial). A volume shows its middle slice."""
    span: tuple[float, float] | None = None
    """The values for black and white. The default is the signal's own."""
    heat: bool = False
    """Show magnitudes, such as a std, on a colour scale."""


def span_of(signal: np.ndarray) -> tuple[float, float]:
    """In a large picture, a few extreme pixels do not count."""
    shown = _shown(signal, 512)
    tail = 1e-3 * (shown.size > 2**14)
    low, high = (
        np.nanquantile(shown, [tail, 1 - tail]).tolist() if np.isfinite(shown).any() else (0, 1)
    )
    return low, high


def gallery(rows: Sequence[Sequence[Panel]], size: int = 256) -> Image.Image:
    width = size + _GAP
    height = size + _TITLE + _SCALE
    sheet = Image.new("RGB", (max(map(len, rows)) * width + _GAP, len(rows) * height), "white")
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(14 if size > 200 else 11)
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            left = _GAP + column * width
            top = row * height + _TITLE
            draw.text((left + size / 2, top - 4), panel.title, "black", font, "md")
            signal = _shown(panel.signal, 2 * size)
            if signal.ndim == 2:
                picture = _plotted(signal, size)
                (low, high) = span_of(signal)
            elif panel.heat:
                magnitude = np.sqrt(np.square(signal).mean(0))
                low = 0
                high = panel.span[1] if panel.span else span_of(magnitude[None])[1]
                picture = _fitted(_heated(magnitude / (high or 1)), size)
                bar = _heated(np.linspace(0, 1, size // 2)[None].repeat(8, 0))
                sheet.paste(Image.fromarray(bar), (left + size // 4, top + size + 4))
            else:
                low, high = panel.span or span_of(signal)
                shades = np.nan_to_num((signal - low) / ((high - low) or 1)).clip(0, 1)
                shades = np.moveaxis(shades, 0, -1) if len(shades) == 3 else shades.mean(0)
                picture = _fitted((255 * shades).round().astype(np.uint8), size)
            sheet.paste(
                picture, (left + (size - picture.width) // 2, top + (size - picture.height) // 2)
            )
            if panel.heat and signal.ndim > 2:
                draw.text((left + size // 4 - 3, top + size), "0", "black", font, "ra")
                draw.text(
                    (left + 3 * size // 4 + 3, top + size), f"{high:.3g}", "black", font, "la"
                )
            elif signal.ndim == 2:
                draw.text(
                    (left + size / 2, top + size), f"{low:.3g} to {high:.3g}", "black", font, "ma"
                )
    return sheet


def save_png(figure: Any, target: Any) -> None:
    """A gallery, or a Matplotlib figure."""
    if isinstance(figure, Image.Image):
        figure.save(target, "png")
    else:
        figure.savefig(target, format="png", dpi=100)


def _shown(signal: np.ndarray, side: int) -> np.ndarray:
    whole = signal
    while signal.ndim > 3:
        signal = signal[:, signal.shape[1] // 2]
    step = -(-max(signal.shape[1:]) // (side if signal.ndim > 2 else 32 * side))
    shown = signal[(slice(None), *[slice(None, None, step)] * (signal.ndim - 1))].astype(float)
    memory.release(whole)
    return shown


def _heated(shares: np.ndarray) -> np.ndarray:
    stops = np.linspace(0, 1, len(_HEAT))
    colours = [np.interp(np.nan_to_num(shares), stops, channel) for channel in _HEAT.T]
    return np.stack(colours, -1).astype(np.uint8)


def _fitted(pixels: np.ndarray, size: int) -> Image.Image:
    """A picture over twice as long as it is wide, such as a sinogram, is stretched to the
    square."""
    picture = Image.fromarray(pixels)
    longest = max(pixels.shape[:2])
    slim = longest > 2 * min(pixels.shape[:2])
    sides = [size if slim else max(round(side * size / longest), 1) for side in picture.size]
    return picture.resize(
        sides, Image.Resampling.NEAREST if longest < size else Image.Resampling.BOX
    )


def _plotted(signal: np.ndarray, size: int) -> Image.Image:
    (low, high) = span_of(signal)
    fine = 2 * size
    draw = ImageDraw.Draw(picture := Image.new("RGB", (fine, fine), "white"))
    draw.rectangle((0, 0, fine - 1, fine - 1), outline="grey", width=2)
    across = (np.arange(signal.shape[1]) + 0.5) * fine / signal.shape[1]
    for values, colour in zip(signal, _LINES, strict=False):
        known = np.isfinite(values)
        points = np.c_[across, fine * (0.95 - 0.9 * (values - low) / ((high - low) or 1))][known]
        draw.line(np.repeat(points, 1 + (len(points) == 1), 0).ravel().tolist(), colour, 3)
    return picture.reduce(2)
